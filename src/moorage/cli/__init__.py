"""The command line: arguments only."""


def main() -> None:
    from moorage.cli.app import run_command

    raise SystemExit(run_command())
