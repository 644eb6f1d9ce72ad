"""Why some pods could not be seated together."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.engine.jobs import Member


class Stuck(NamedTuple):
    """Where counting showed that they cannot fit, the numbers are the most that could have been seated."""

    member: Member  # it found no seat
    placed: int  # how many were seated before it
    placed_alike: int  # how many of those have its shape
    detail: str = ""  # what a network limit lacked
    part: str = ""  # the sub-gang whose own network limit it was

    def after(self, earlier: Sequence[Member]) -> "Stuck":
        alike = sum(member.shape is self.member.shape for member in earlier)
        return self._replace(placed=self.placed + len(earlier), placed_alike=self.placed_alike + alike)
