"""The packing policies, said plainly: exact fractions, one node at a time, nothing cached.

It holds while the mix is too small to be rounded, and for fewer sharers than the linear program needs.
"""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations

from moorage.model.settings import Policy


@dataclass(frozen=True)
class Ask:
    cpu: int  # cores
    memory: int  # GiB
    gpus: int
    part: Fraction  # of each
    model: str | None = None


@dataclass
class Machine:
    cpu: int
    memory: int
    cards: list  # what is left of each
    model: str
    size: tuple = field(default=())

    def after(self, ask, taken):
        cards = [left - ask.part * (index in taken) for index, left in enumerate(self.cards)]
        return replace(self, cpu=self.cpu - ask.cpu, memory=self.memory - ask.memory, cards=cards)

    def ways(self, ask):
        """Every set of cards that the pod could take."""
        if ask.cpu > self.cpu or ask.memory > self.memory or ask.model not in (None, self.model):
            return []
        return list(
            combinations([index for index, left in enumerate(self.cards) if left >= ask.part], ask.gpus)
        )


def cost(policy, before, after, present, machines):
    if policy is Policy.BEST_FIT:
        return sum(after.cards) + after.cpu / 16
    if policy is Policy.SPREAD:
        return -(sum(after.cards) / len(after.cards) if after.cards else 1) - after.cpu / after.size[0]
    expected = [*present, Ask(0, 0, 1, Fraction(1))]
    if policy is Policy.FGD:
        change = _fragments(after, expected) - _fragments(before, expected)
        return -math.floor(100 / (1 + math.exp(round(change, 6))))
    expected = [ask for ask in expected if ask.gpus]
    return _badness(after, expected, machines) - _badness(before, expected, machines)


def _fragments(machine, expected):
    def unusable(ask):
        fits = ask.gpus and machine.ways(replace(ask, memory=0))
        return sum(left for left in machine.cards if not fits or left < ask.part)

    return sum(map(unusable, expected)) / len(expected)


def _badness(machine, expected, machines):
    if not machine.cards:
        return 0
    gpus, whole = float(sum(machine.cards)), machine.cards.count(1)
    asked = sum(ask.gpus * ask.part for ask in expected[:-1]) or 1
    fed_by_cpu = machine.cpu * 1000 / _rough(sum(ask.cpu for ask in expected) * 1000 / asked)
    fed_by_memory = machine.memory * 2**30 / _rough(sum(ask.memory for ask in expected) * 2**30 / asked)
    scarcity = 1 + 200 / sum(1 for each in machines if each.cards)
    wholeness = 0.004 * (whole / 8) ** 2 + 1e-6 * machine.cpu
    if whole == len(machine.cards):
        wholeness += 0.006 + 0.0003 * (whole / 8) ** 2 * machine.cpu
    return (
        sum(0.01 * scarcity + 0.5 + 0.2 * left * (1 - left) for left in machine.cards if 0 < left < 1)
        + 0.1 * gpus * sum(not machine.ways(ask) for ask in expected) / len(expected)
        + 0.4 * max(gpus - 1.33 * fed_by_cpu, 0)
        + 0.2 * max(gpus - 1.33 * fed_by_memory, 0)
        + 0.025 * gpus**2 / (fed_by_cpu + 1.5)
        - 0.05 * gpus * _demand(machine, expected, machines)
        - scarcity * wholeness
    )


def _demand(machine, expected, machines):
    supply = sum(len(each.cards) for each in machines if each.model == machine.model)
    supply /= sum(len(each.cards) for each in machines)
    limited = [ask for ask in expected if ask.model == machine.model]
    return sum(min(limited.count(ask) / len(expected) / supply, 1) * (1 - supply) for ask in set(limited))


def _rough(number):
    dropped = max(int(number).bit_length() - 4, 0)
    return max(int(number) >> dropped << dropped, 1)
