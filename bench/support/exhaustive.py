"""The eviction rules over plain data, by trying every set of victims and every placement."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from bench.support.puzzles import NOW, Pod, Puzzle, has_room
from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Nominate, Start
from moorage.model.gpus import GPU
from moorage.model.settings import Settings


@dataclass
class Answer:
    """What the engine did with a puzzle."""

    victims: list[Pod]
    nodes: dict[str, str]  # of the waiting pods, placed or nominated
    referee: "Referee"


def ask_engine(puzzle: Puzzle) -> Answer:
    engine = Engine(Settings(holds=False))
    engine.step(puzzle.events(), NOW, limit=0)
    shares = {
        status.queue.key: {
            name: float(status.fair_share.amount(name).fraction) for name in (GPU, "cpu", "pods")
        }
        for status in engine.report().queues
    }
    answer = Answer([], {}, Referee(puzzle, shares))
    for decision in engine.step([], NOW):
        if isinstance(decision, Evict):
            answer.victims += (pod for pod in puzzle.running if pod.key == decision.task.key)
        elif isinstance(decision, Start):
            answer.nodes.update((each.task.key, each.node) for each in decision.placements)
        elif isinstance(decision, Nominate) and decision.node:
            answer.nodes[decision.task.key] = decision.node
    engine.validate()
    return answer


def cost(victims: Sequence[Pod]) -> tuple[int, int, float]:
    """The top priority, the number of pods, and the earliest start negated."""
    top = max((pod.priority for pod in victims), default=-1)
    return top, len(victims), -min((pod.started for pod in victims), default=0)


class Referee:
    def __init__(self, puzzle: Puzzle, shares: dict[str, dict[str, float]]) -> None:
        self._puzzle = puzzle
        self._shares = shares
        self._job = puzzle.waiting[0]
        self._staying = [pod for pod in puzzle.running if not pod.leaving]

    def best(self) -> tuple[Pod, ...] | None:
        open_ = [pod for pod in self._staying if self._is_open(pod)]
        if next(self._placements(self._without(open_), self._puzzle.waiting, None), None) is None:
            return None
        sets = (some for count in range(len(open_) + 1) for some in combinations(open_, count))
        return next(filter(self.works, sorted(sets, key=cost)), None)

    def works(self, victims: Sequence[Pod], nodes: dict[str, str] | None = None) -> bool:
        """With `nodes`, only if the job fits on those."""
        left, waiting = self._without(victims), self._puzzle.waiting
        limit = self._puzzle.queues[self._job.queue].limit
        limited = GPU in limit and any(pod.gpus for pod in waiting)
        if limited and _used([*left, *waiting], self._job.queue, GPU) > limit[GPU].fraction:
            return False
        if not (all(map(self._is_open, victims)) and self._can_be_borne(victims, left)):
            return False
        others = {pod.queue for pod in victims} - {self._job.queue}
        if others and not self._is_within_share([*left, *waiting]):
            return False
        if not all(self._stayed_above_share(queue, victims, left, {GPU, "cpu"}) for queue in others):
            return False
        return any(self._is_fair(victims, left, placed) for placed in self._placements(left, waiting, nodes))

    def _without(self, victims: Sequence[Pod]) -> list[Pod]:
        names = {pod.name for pod in victims}
        return [pod for pod in self._staying if pod.name not in names]

    def _is_open(self, pod: Pod) -> bool:
        if pod.queue == self._job.queue:
            return pod.preemptible and pod.priority < self._job.priority
        return pod.preemptible and self._puzzle.queues[pod.queue].reclaimable

    def _can_be_borne(self, victims: Sequence[Pod], left: list[Pod]) -> bool:
        charged, kept = Counter(pod.budget for pod in victims), Counter(pod.team for pod in left)
        return all(charged[name] <= allowed for name, allowed in self._puzzle.budgets.items()) and not any(
            pod.team and 0 < kept[pod.team] < pod.team.minimum for pod in victims
        )

    def _placements(
        self, seated: list[Pod], waiting: list[Pod], nodes: dict[str, str] | None
    ) -> Iterator[list[Pod]]:
        if not waiting:
            yield seated[-len(self._puzzle.waiting) :]
            return
        pod = waiting[0]
        for host in self._puzzle.hosts:
            racks = {other.host.rack for other in seated if other.host and other.team == pod.team}
            noisy = any(other.noisy and other.host and other.host.rack == host.rack for other in seated)
            if (nodes and nodes[pod.key] != host.name) or (pod.shy and noisy):
                continue
            if pod.team and pod.team.one_rack and racks - {host.rack}:
                continue
            there = [other for other in seated if other.host is host]
            cards = [*{other.card for other in there if other.card}, pod.name] if 0 < pod.gpus < 1 else [None]
            for card in cards:
                placed = replace(pod, host=host, card=card)
                if has_room(host, [*there, placed]):
                    yield from self._placements([*seated, placed], waiting[1:], nodes)

    def _is_fair(self, victims: Sequence[Pod], left: list[Pod], placed: list[Pod]) -> bool:
        own = self._job.queue
        others = {pod.queue for pod in victims} - {own}
        if not others:
            return True
        # Its own queue's victims count towards its share only if they were in its way.
        hosts = {pod.host for pod in placed}
        in_way = {pod.team or pod for pod in victims if pod.host in hosts}
        after = [*left, *placed, *(pod for pod in victims if (pod.team or pod) not in in_way)]
        if not self._is_within_share(after):
            return False
        lacked = self._lacked(placed)
        return all(self._stayed_above_share(queue, victims, left, lacked) for queue in others)

    def _is_within_share(self, pods: list[Pod]) -> bool:
        own, asked = self._job.queue, {name for pod in self._puzzle.waiting for name in pod.amounts}
        return all(_used(pods, own, name) <= self._shares[own][name] for name in asked)

    def _lacked(self, placed: list[Pod]) -> set[str]:
        lacked = set()
        for host in {pod.host for pod in placed if pod.host}:
            before = [pod for pod in self._puzzle.running if pod.host is host]
            new = [pod for pod in placed if pod.host is host]
            if sum(pod.cpus for pod in (*before, *new)) > host.cpus:
                lacked.add("cpu")
            cards = len({pod.card for pod in before if pod.card}) + sum(p.gpus for p in before if not p.card)
            if cards + sum(1 if pod.card else pod.gpus for pod in new) > host.gpus:
                lacked.add(GPU)
        limit = self._puzzle.queues[self._job.queue].limit
        if GPU in limit and _used([*self._staying, *placed], self._job.queue, GPU) > limit[GPU].fraction:
            lacked |= {GPU} & {name for pod in placed for name in pod.amounts}
        return lacked

    def _stayed_above_share(
        self, queue: str, victims: Sequence[Pod], left: list[Pod], lacked: set[str]
    ) -> bool:
        """Until the last pod, or whole gang, was taken."""
        surviving = {pod.team for pod in left} | {None}
        lasts = [
            [pod] if pod.team in surviving else [other for other in victims if other.team == pod.team]
            for pod in victims
            if pod.queue == queue
        ]
        return any(
            _used([*left, *last], queue, name) > self._shares[queue][name]
            for last in lasts
            for name in lacked
        )


def _used(pods: list[Pod], queue: str, resource: str) -> float:
    return sum(pod.amounts.get(resource, 0) for pod in pods if pod.queue == queue)


@dataclass
class Score:
    """Over the puzzles that evictions can solve."""

    solvable: int = 0
    missed: int = 0
    higher_priority: int = 0  # solved, but with a higher top priority than was needed
    fewest: int = 0  # victims, in the puzzles that were solved
    taken: int = 0

    def add(self, answer: Answer, best: Sequence[Pod] | None) -> None:
        if best:
            self.solvable += 1
            self.missed += not answer.nodes
            if answer.nodes:
                self.higher_priority += cost(answer.victims)[0] > cost(best)[0]
                self.fewest += len(best)
                self.taken += max(len(answer.victims), len(best))
