"""The command line: it reads arguments, and joins a driver to a view."""

import io
import os
import signal
import sys


def main() -> None:
    try:
        from moorage.cli.app import run_command
    except KeyboardInterrupt:
        raise SystemExit(128 + signal.SIGINT) from None

    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may be outside the locale's encoding. Lines go out at once, so that a full disk or a closed
        # pipe fails the command itself.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    status = run_command()
    if status:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python retries a failed write as it exits
    raise SystemExit(status)
