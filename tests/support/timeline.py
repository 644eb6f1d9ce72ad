"""Drives a Catalog and an Engine with the manifests of `manifests.py`, one change at a time."""

from typing import NamedTuple

from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Start
from moorage.model.settings import Settings
from moorage.objects.scalars import parse_time
from tests.support.catalogs import Model
from tests.support.manifests import NOW, flat


class Decided(NamedTuple):
    placed: dict[str, str]  # pod to node
    evicted: dict[str, str]  # pod to reason


class Timeline:
    """Each method returns what the engine then decided. Nobody carries the decisions out."""

    def __init__(self, *manifests, **settings):
        self.model, self.engine, self.now = Model(), Engine(Settings(**settings)), parse_time(NOW)
        self.first = self.put(*manifests)

    def put(self, *manifests):
        return self._settle([event for each in flat(manifests) for event in self.model.put(each)])

    def remove(self, *manifests):
        return self._settle([event for each in flat(manifests) for event in self.model.remove(each)])

    def wait(self, seconds):
        """Let time pass, with a step only where the engine asks to be woken."""
        decided, end = Decided({}, {}), self.now + seconds
        while (wake_at := self.engine.wake_at) is not None and wake_at <= end:
            assert wake_at > self.now
            self.now = wake_at
            placed, evicted = self._settle([])
            decided = Decided(decided.placed | placed, decided.evicted | evicted)
        self.now = end
        return decided

    def _settle(self, events):
        decisions = list(self.engine.step(events, self.now))
        while self.engine.busy:
            decisions += self.engine.step([], self.now)
        self.engine.validate()
        placements = [each for start in decisions if isinstance(start, Start) for each in start.placements]
        return Decided(
            {each.task.name: each.node for each in placements},
            {each.task.name: each.reason for each in decisions if isinstance(each, Evict)},
        )
