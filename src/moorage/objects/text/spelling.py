"""Keys that were probably meant to be other keys."""

from collections.abc import Iterable

_SHORTEST_WITH_TYPOS = 8  # shorter keys are often one letter from another real key: hostIP, hostIPC


def intended(key: str, known: Iterable[str]) -> str | None:
    """The known key that differs from `key` only by case, punctuation, a plural or one slip."""
    plain = _plain(key)
    for candidate in known:
        wanted = _plain(candidate)
        if plain == wanted or (len(wanted) >= _SHORTEST_WITH_TYPOS and _one_slip(plain, wanted)):
            return candidate
    return None


def _plain(key: str) -> str:
    return "".join(filter(str.isalnum, key.lower())).removesuffix("s")


def _one_slip(left: str, right: str) -> bool:
    """One letter added, dropped or changed, or two neighbours swapped."""
    if abs(len(left) - len(right)) > 1:
        return False
    same = next((i for i, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), len(left))
    left, right = left[same:], right[same:]
    swapped = left[:2] == right[1::-1] and left[2:] == right[2:]
    return left[1:] == right[1:] or left[1:] == right or left == right[1:] or swapped
