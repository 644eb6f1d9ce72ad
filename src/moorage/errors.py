"""The two ways in which a command fails. The command line prints the message and no traceback."""

import os
import re


class InputError(Exception):
    """Arguments or input that cannot be used. The message names the place and the cause."""


class Failure(Exception):
    """The input was fine, but the command could not do its job."""


def cause_of(error: BaseException) -> str:
    """Return what went wrong in words, without the number that Python puts before a system call's error."""
    text = str(error)
    if isinstance(error, OSError) and (error.errno or 0) > 0 and "SSL" not in text:  # TLS has its own numbers
        return os.strerror(error.errno or 0)
    return re.sub(r"\[Errno -?\d+\] ", "", text)
