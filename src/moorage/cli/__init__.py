"""The command line: arguments only."""

import io
import sys


def main() -> None:
    from moorage.cli.app import run_command

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be outside the locale's encoding
    raise SystemExit(run_command())
