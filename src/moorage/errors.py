"""The two ways in which a command fails. The command line prints the message and no traceback."""


class InputError(Exception):
    """Arguments or input that cannot be used. The message names the place and the cause."""


class Failure(Exception):
    """The input was fine, but the command could not do its job."""
