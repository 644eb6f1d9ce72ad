"""Lists the sets of units whose gains cover a need, the cheapest first."""

from collections.abc import Iterator, Sequence

_STEPS = 20_000
_DEEPEST = 200


class Covers:
    """Fewer pods come first. Among equals, a set comes earlier if its last unit does."""

    def __init__(self, sizes: Sequence[int], gains: Sequence[Sequence[float]], need: Sequence[float]) -> None:
        self._sizes = sizes
        self._gains = gains
        self._need = need
        self._steps = _STEPS
        # Of the units before each one: their whole gain, the best gain per pod, and their possible sizes.
        self._reach = [[0.0] * len(need)]
        self._rate = [[0.0] * len(need)]
        self._sums = [1]
        for size, gain in zip(sizes, gains, strict=True):
            self._reach.append([a + b for a, b in zip(self._reach[-1], gain, strict=True)])
            self._rate.append([max(a, b / size) for a, b in zip(self._rate[-1], gain, strict=True)])
            self._sums.append(self._sums[-1] | self._sums[-1] << size)

    @property
    def cut_short(self) -> bool:
        return self._steps < 0

    def up_to(self, most: float) -> Iterator[list[int]]:
        end = len(self._sizes)
        for pods in range(int(min(most, sum(self._sizes))) + 1):
            if self._may_cover(end, pods, self._need):
                yield from self._extend([], end, pods, self._need)
            if self.cut_short:
                return

    def _extend(self, chosen: list[int], end: int, pods: int, need: Sequence[float]) -> Iterator[list[int]]:
        if not pods:
            yield chosen
            return
        self._steps -= end if len(chosen) < _DEEPEST else _STEPS
        for index in range(end):
            if self._steps < 0:
                return
            if (left := pods - self._sizes[index]) >= 0 and self._sums[index] >> left & 1:
                rest = [a - b for a, b in zip(need, self._gains[index], strict=True)]
                if self._may_cover(index, left, rest):
                    yield from self._extend([*chosen, index], index, left, rest)

    def _may_cover(self, end: int, pods: int, need: Sequence[float]) -> bool:
        bounds = zip(need, self._reach[end], self._rate[end], strict=True)
        return bool(self._sums[end] >> pods & 1) and all(
            lack <= reach and lack <= rate * pods for lack, reach, rate in bounds
        )
