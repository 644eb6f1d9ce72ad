"""Lets `moorage run` take the command line of Volcano's scheduler."""

from collections.abc import Sequence

from moorage.errors import InputError
from moorage.objects.scalars import parse_bool
from moorage.views.text import notice

# Each switch, and the flags that turn it off.
_SWITCHES = {"--leader-elect": ["--no-leader-elect"], "--dry-run": [], "--cdi": ["--no-cdi"]}
# These flags tune machinery that Moorage does not have, or turn on what is always on.
_IGNORED_SWITCHES = ("--enable-healthz", "--enable-metrics", "--logtostderr", "--cache-dumper")
_IGNORED_OPTIONS = (
    *("-v", "--v", "--schedule-period", "--resync-period", "--node-worker-threads", "--cache-dump-dir"),
    *("--minimum-feasible-nodes", "--minimum-percentage-nodes-to-find", "--percentage-nodes-to-find"),
)


def translate_volcano_flags(arguments: Sequence[str]) -> list[str]:
    """Reads Go's `--switch=false`, and leaves out the flags that have no effect."""
    kept: list[str] = []
    words = iter(arguments)
    for word in words:
        flag, equals, value = word.partition("=")
        if flag in _IGNORED_SWITCHES or flag in _IGNORED_OPTIONS:
            notice(f"warning: {flag} has no effect")
            if flag in _IGNORED_OPTIONS and not equals:
                next(words, None)
        elif flag in _SWITCHES and equals:
            try:
                kept += [flag] if parse_bool(value) else _SWITCHES[flag]
            except ValueError as error:
                raise InputError(f"{flag}: {error}") from None
        elif word != "2>&1":  # Volcano's chart passes it, with no shell to read it
            kept.append(word)
    return kept
