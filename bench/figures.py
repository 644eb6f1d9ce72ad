"""What a benchmark is given, and what it reports."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    trace: Path | None = None  # the folder of Alibaba's "openb" trace
    scale: float = 1.0  # below 1 shrinks the runs, for profiling; targets then mean little
    kills: int | None = None  # how often the chaos run kills the leader, whatever the scale


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        """A value that could not be measured is NaN, and meets no target."""
        too_low = self.at_least is not None and not self.value >= self.at_least
        return too_low or (self.at_most is not None and not self.value <= self.at_most)

    def __str__(self) -> str:
        targets = [
            f"{word} {bound:,g}"
            for word, bound in (("at least", self.at_least), ("at most", self.at_most))
            if bound is not None
        ]
        target_note = f"  [{', '.join(targets)}: {'MISSED' if self.missed else 'met'}]" if targets else ""
        return f"{self.name}: {self.value:,.2f} {self.unit}".rstrip() + target_note
