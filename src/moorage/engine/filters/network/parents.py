"""Finds the domains that list a node, or a lower domain, as a member."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from moorage.model.network import Domain
from moorage.model.selectors import Labels, Operator, Selector

_PATTERN_MEMORY = 32 << 20
# A pattern's limit in RE2 instructions, which follows its length: `x{200}` is short, and compiles to 200.
_MOST_INSTRUCTIONS, _MOST_PER_CHARACTER = 1000, 4
_BYTES_PER_INSTRUCTION = 64  # ample, but RE2 gives up on a far larger pattern before it has compiled it
_INVALID, _TOO_LARGE = "is not valid RE2", "is too large once its repetitions are written out"


class ParentIndex:
    """Indexes HyperNodes by member name, pattern and label, so that a lookup need not test them all."""

    def __init__(self, domains: Iterable[Domain], *, of_nodes: bool) -> None:
        self.bad_patterns: list[tuple[str, str, str]] = []  # (domain, pattern, what is wrong with it)
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._by_label: dict[tuple[str, str] | None, list[tuple[str, Selector]]] = defaultdict(list)
        patterns = []
        for domain in domains:
            for member in domain.members:
                if member.is_node != of_nodes:
                    continue
                if member.name is not None:
                    self._by_name[member.name].append(domain.key)
                elif member.pattern is not None and (fault := _fault_of(member.pattern)):
                    self.bad_patterns.append((domain.key, member.pattern, fault))
                elif member.pattern is not None:
                    patterns.append((domain.key, member.pattern))
                elif member.selector is not None:
                    for label in _required_labels(member.selector):
                        self._by_label[label].append((domain.key, member.selector))
        self._matchers = list(self._compile(patterns)) if patterns else []

    def of(self, name: str, labels: Labels) -> frozenset[str]:
        found = set(self._by_name.get(name, ()))
        for matcher, parents in self._matchers:
            found.update(parents[i] for i in matcher.Match(name.encode(errors="replace")) or ())
        if self._by_label:
            for label in (None, *labels.items()):
                selectors = self._by_label.get(label, ())
                found.update(key for key, selector in selectors if selector.matches(labels))
        return frozenset(found)

    def names(self, parent: str, name: str) -> bool:
        """True if `parent` lists this member by its exact name."""
        return parent in self._by_name.get(name, ())

    def _compile(self, patterns: list[tuple[str, str]]) -> Iterator[tuple[Any, list[str]]]:
        """Compile RE2 sets, which match in linear time. A set that is too large is halved."""
        import re2

        matcher = re2.Set.SearchSet(_options(_PATTERN_MEMORY))
        try:
            for _, pattern in patterns:
                matcher.Add(_in_latin1(pattern))
            matcher.Compile()
        except re2.error:
            if half := len(patterns) // 2:
                yield from self._compile(patterns[:half])
                yield from self._compile(patterns[half:])
            else:
                self.bad_patterns.append((*patterns[0], _TOO_LARGE))
        else:
            yield matcher, [parent for parent, _ in patterns]


@lru_cache(maxsize=16_384)
def _fault_of(pattern: str) -> str | None:
    import re2

    most = _MOST_INSTRUCTIONS + _MOST_PER_CHARACTER * len(pattern)
    try:
        size = re2.compile(_in_latin1(pattern), _options(most * _BYTES_PER_INSTRUCTION)).programsize
    except re2.error as error:
        return _TOO_LARGE if "too large" in str(error) else _INVALID
    return _TOO_LARGE if size > most else None


def _options(memory: int) -> Any:
    """Return RE2's options, with Latin-1 as the encoding.

    Names are ASCII. As Latin-1, a class such as `\\pL` takes a few instructions and not a thousand.
    """
    import re2

    options = re2.Options()
    options.log_errors, options.max_mem, options.encoding = False, memory, re2.Options.Encoding.LATIN1
    return options


def _in_latin1(pattern: str) -> bytes:
    """Encode the pattern. A character beyond Latin-1 becomes 0xFF, which is in no name either."""
    return bytes(min(ord(character), 0xFF) for character in pattern)


def _required_labels(selector: Selector) -> list[tuple[str, str] | None]:
    """Return labels of which every match of the selector has one, or `[None]` if there are none."""
    for requirement in selector.requirements:
        if requirement.operator is Operator.IN:
            return [(requirement.key, value) for value in requirement.values]
    return [None]
