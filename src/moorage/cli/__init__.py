"""The command line: each command parses its arguments, runs a driver and prints a view."""

import io
import os
import signal
import sys


def main() -> None:
    try:
        from moorage.cli.app import run_command
        from moorage.cli.background_compiling import compile_in_background
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the locale's encoding
    if sys.stderr is None:  # it is closed, and `print` would fall back on standard output
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    compile_in_background()
    status = run_command()
    if status:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python retries a failed write as it exits
    raise SystemExit(status)
