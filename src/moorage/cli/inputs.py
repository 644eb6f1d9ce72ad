"""From the shared options to the values that drivers take."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from moorage.errors import InputError
from moorage.model.reasons import Problem
from moorage.model.settings import Settings
from moorage.objects.scalars import parse_time
from moorage.offline.inventory import Inventory
from moorage.offline.sources import MANIFEST_SUFFIXES, read_bytes
from moorage.views.text import counted, printable


def load_settings(path: Path | None) -> tuple[Settings, list[Problem]]:
    if path is None:
        return Settings(), []
    from moorage.objects.settings import parse_settings

    return parse_settings(read_bytes(path), str(path))


def present_time(text: str | None) -> float:
    try:
        return float(int(time.time())) if text is None else parse_time(text)
    except ValueError as error:
        raise InputError(f"--now: {error}") from None


def read_files(paths: Sequence[str]) -> Inventory:
    inventory = Inventory()
    inventory.read(paths)
    for name in inventory.empty_files:
        notice(f"{name} holds no Kubernetes object")
    if inventory.skipped:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(inventory.skipped.items()))
        notice(
            f"skipped {counted(inventory.skipped.total(), 'document')} of kinds that are not read: {kinds}"
        )
    return inventory


def check_output(flag: str, path: Path, inputs: Sequence[str | Path | None]) -> None:
    """Before the work, which may be long, rather than after it."""
    if path.is_file() and any(_is_read(path, Path(each)) for each in inputs if each):
        raise InputError(f"{flag}: {path} is one of the input files")
    try:
        path.open("a").close()
    except OSError as error:
        raise InputError(f"{flag}: {path} cannot be written: {error.strerror}") from None


def _is_read(path: Path, source: Path) -> bool:
    if source.is_dir():
        return path.suffix.lower() in MANIFEST_SUFFIXES and path.resolve().is_relative_to(source.resolve())
    return source.exists() and path.samefile(source)


def notice(message: str) -> None:
    """Standard output holds only the result."""
    print(f"moorage: {printable(message)}", file=sys.stderr)
