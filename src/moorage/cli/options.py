"""Options that several commands share."""

import os
from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import typer

_FILE_FLAGS = ("-f", "--filename")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


Files = Annotated[
    list[str] | None,
    typer.Option(
        *_FILE_FLAGS,
        metavar="PATH...",
        help="Manifests: files, folders, or - for standard input. A later object replaces an earlier one.",
    ),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Moorage's settings, or a Volcano scheduler configuration."
    ),
]
Now = Annotated[
    str | None,
    typer.Option("--now", metavar="TIME", help="The present time, such as 2026-01-01T12:00:00Z."),
]
SchedulerNames = Annotated[
    list[str] | None,
    typer.Option(
        "--scheduler-name", metavar="NAME", help="Place only pods that name this scheduler. Repeatable."
    ),
]
Output = Annotated[
    Format, typer.Option("-o", "--output", case_sensitive=False, help="The form of the result.")
]
Html = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write the result as one web page.")
]
Kubeconfig = Annotated[
    Path | None,
    typer.Option(
        "--kubeconfig", metavar="FILE", help="Default: $KUBECONFIG, the pod's own account, or ~/.kube/config."
    ),
]
Context = Annotated[
    str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig context to use.")
]


def spread_files(arguments: Sequence[str]) -> list[str]:
    """Turns `-f a b`, which a shell's `*.yaml` gives, into `-f a -f b`."""
    subject = _subject_of_why(arguments) if arguments and arguments[0] == "why" else None
    spread, flag = list(arguments[:1]), ""
    for index, (before, word) in enumerate(pairwise(arguments), 1):
        if _is_flag(word):
            flag = word
        elif flag in _FILE_FLAGS and before != flag and index != subject:
            spread.append("-f")
        spread.append(word)
    return spread


def _subject_of_why(arguments: Sequence[str]) -> int | None:
    """Where NAME is, among words that may be files: a job can have the name of a folder."""
    loose = [
        index
        for index, (before, word) in enumerate(pairwise(arguments), 1)
        if word[:1] != "-" and (not _is_flag(before) or "=" in before)
    ]
    no_files = [index for index in loose if index == 1 or not os.path.exists(arguments[index])]
    return next(iter(no_files or loose[-1:]), None)


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
