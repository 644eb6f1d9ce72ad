"""Loads the commands, and turns their exceptions into messages and exit statuses."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Annotated

import typer

from moorage.cli.options import repeat_file_flag
from moorage.cli.volcano_flags import translate_volcano_flags
from moorage.errors import Failure, InputError
from moorage.gc_tuning import collect_seldom
from moorage.views.text import printable

# Command NAME is the function, or the typer.Typer, called NAME in moorage.cli.NAME.
COMMANDS = (
    "plan",
    "run",
    "simulate",
    "record",
    "why",
    "queues",
    "usage",
    "snapshot",
    "ui",
    "sandbox",
    "webhook",
    "holder",
)


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Runs one command and returns its exit status."""
    collect_seldom()
    arguments = repeat_file_flag(sys.argv[1:] if arguments is None else arguments)
    try:
        if arguments[:1] == ["run"]:
            arguments = translate_volcano_flags(arguments)
        try:
            _app(arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS)(
                arguments, prog_name=_program(arguments)
            )
        finally:
            print(end="", flush=True)  # so that a full disk fails the command itself
    except SystemExit as ended:
        return int(ended.code or 0)
    except BrokenPipeError:
        return 1  # the pipe's reader, such as `head`, has exited
    except Exception as error:
        if os.environ.get("MOORAGE_TRACEBACK"):
            raise
        return _fail(error)
    return 0


def _program(arguments: Sequence[str]) -> str | None:
    """Return the name for usage lines, if that is not the program's own: kubectl runs `kubectl-moorage`.

    Shell completion keeps the program's own name, or its script would replace that of kubectl.
    """
    completes = "_KUBECTL_MOORAGE_COMPLETE" in os.environ or any("-completion" in each for each in arguments)
    is_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-moorage")
    return "kubectl moorage" if is_plugin and not completes else None


def _fail(error: Exception) -> int:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    cause = str(error)
    if not isinstance(error, InputError | Failure | OSError):
        cause = f"{type(error).__name__}: {cause} (a bug; MOORAGE_TRACEBACK=1 shows where)"
    print("moorage: error:", "\n".join(map(printable, cause.split("\n"))), file=sys.stderr)
    return 2 if isinstance(error, InputError) else 1


def _app(names: Iterable[str]) -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback(help=_help(_moorage))(_moorage)
    for name in names:
        command = getattr(import_module(f"moorage.cli.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, help=_help(command))(command)
    return app


def _help(command: Callable[..., None]) -> str:
    """Return the command's docstring, with its examples protected from rewrapping."""
    return (inspect.getdoc(command) or "").replace("\n\nExample", "\n\n\b\nExample")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("moorage", version("moorage"))
        raise typer.Exit


def _moorage(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """A Kubernetes scheduler for shared GPU clusters.

    Example:
      moorage plan -f cluster/ -f new-job.yaml
    """
