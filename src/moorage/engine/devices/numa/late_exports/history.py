"""One node's last export, and the pods that have arrived or left since the state that it shows."""

import math
from itertools import count, takewhile

from moorage.engine.devices.numa.late_exports import amounts
from moorage.engine.devices.numa.late_exports.matching import match_export
from moorage.engine.devices.numa.late_exports.pods import ExportMatch, TrackedPod, cards_with_holders
from moorage.engine.devices.numa.late_exports.races import free_after
from moorage.engine.devices.numa.late_exports.replay import PossibleState, Replay, Step, distinct, extremes
from moorage.engine.devices.numa.layout import Layout, zone_request
from moorage.engine.devices.numa.reserved_zones import ReservedZones
from moorage.engine.devices.numa.topology_manager import FIRST_RESOURCE
from moorage.engine.devices.numa.zone_scores import MOST_OUTCOMES
from moorage.engine.state.node_table import Ints
from moorage.engine.state.records import Allocation, AllocationStatus, JobInfo
from moorage.model.gpus import GPU
from moorage.model.numa import NodeZones
from moorage.model.tasks import Phase, Task

_MOST_DEPARTED = 64  # departed pods remembered while no new export arrives


class History:
    def __init__(self, export: NodeZones, layout: Layout) -> None:
        self.export, self.layout, self._available = export, layout, layout.available(export)
        self.in_doubt = export.lags  # it is uncertain which pods the export includes
        self.is_closed = False  # the kubelet has refused a pod, so no state here can be trusted
        self._ticks = count(1)
        self._received = next(self._ticks)
        self._pods: dict[tuple[str, str], TrackedPod] = {}
        self._departed: list[TrackedPod] = []
        self._placeholders: dict[str, TrackedPod] = {}
        self._has_sharers = False
        self._matches = [ExportMatch()]
        self._replays: dict[tuple[ExportMatch, bool], Replay] = {}  # by match and `any_may_leave`
        self._outcomes: list[Ints] | None = None
        self._is_certain = False  # there is one outcome, and no known departure could add another
        self._is_matched = not export.lags

    def replace(self, export: NodeZones, layout: Layout) -> None:
        """Switch to a newer export that has the same zones and resources."""
        if self._is_matched:
            self._remember_usages()
            self._accept_common()
        self.export, self.layout, self._available = export, layout, layout.available(export)
        self._received = next(self._ticks)
        self.in_doubt, self._is_matched = export.lags, not export.lags
        shown = frozenset(pod for pod in self._all() if pod.bound and not export.lags)
        self._matches = [ExportMatch(shown, shown.intersection(self._departed))]
        self._accept_common()

    def review(self, now: float) -> float:
        """Match the export against the pods now known. Return the time at which to try again, or inf."""
        result = match_export(self.export, self.layout, self._all(), self._received, now)
        self._matches, self._is_matched = result.matches, True
        self.clear_caches()
        if len(self._matches) == 1:
            shown = [pod for pod in self._all() if pod.request.aligned and self._matches[0].shows(pod)]
            amounts.correct_usages(self.layout, shown, self.layout.empty - self._available)
        self.in_doubt = not result.proven or len(result.matches) > 1
        if not self.in_doubt:
            self._accept_common()
        return result.review_at

    def add(self, allocation: Allocation, removed: TrackedPod | None) -> None:
        """Track an allocation. `removed` is what `remove` returned for this pod, if it is being put back."""
        task = allocation.pod.task
        before, self._outcomes = self._outcomes, None
        if allocation.status in (AllocationStatus.NOMINATED, AllocationStatus.RESERVED):
            placeholder = TrackedPod(allocation, self.layout, next(self._ticks), assumed=True)
            self._placeholders[task.key] = placeholder
            return
        assumed = allocation.status is AllocationStatus.ASSUMED
        pod = self._pods.get((task.key, task.uid))
        if pod is None and removed and (removed.allocation.zones is allocation.zones or not assumed):
            pod = removed
        if pod is None:
            pod = TrackedPod(allocation, self.layout, next(self._ticks), assumed=assumed)
            if assumed and cards_with_holders(allocation, self.layout):
                pod.plan_holders(self.layout)
                self._has_sharers = True
            elif assumed and before and self._is_certain:  # the common case needs no replay
                if len(usages := self.layout.usages(before[0], pod.request)) == 1:
                    self._outcomes = [before[0] - usages[0]]
            elif not assumed and not self.export.lags:
                pod.arrived = None
                self.clear_caches()
        self._pods[task.key, task.uid] = pod
        if pod.task.phase is not task.phase and not pod.request.keeps.all():
            self.clear_caches()  # its init containers have given their memory back
        pod.allocation, pod.task, pod.left = allocation, task, None
        if not assumed:
            self._see_bound(pod)

    def remove(self, allocation: Allocation) -> TrackedPod | None:
        """Remove an allocation. A pod that was only assumed is dropped from the history, and returned."""
        task, self._outcomes = allocation.pod.task, None
        if allocation.status in (AllocationStatus.NOMINATED, AllocationStatus.RESERVED):
            del self._placeholders[task.key]
        elif self._pods[task.key, task.uid].bound:
            self._pods[task.key, task.uid].left = next(self._ticks)
        else:
            return self._pods.pop((task.key, task.uid))
        return None

    def forget(self, task: Task) -> bool:
        """Record that a bound pod is gone for good. Return whether it had zone-aligned resources."""
        pod = self._pods.pop((task.key, task.uid), None)
        if pod and not pod.released:
            pod.gone, pod.left, self._outcomes = True, next(self._ticks), None
            pod.terminating = pod.terminating or pod.left
            self._departed.append(pod)
            if len(self._departed) > _MOST_DEPARTED:
                del self._departed[0]
                self.clear_caches()
        return pod is not None and pod.request.aligned

    def was_placed_here(self, allocation: Allocation) -> bool:
        """True if this scheduler predicted that the kubelet would admit the pod."""
        pod = self._pods.get((allocation.pod.task.key, allocation.pod.task.uid))
        return bool(allocation.zones) and (pod is None or pod.assumed > 0)

    def set_closed(self, is_closed: bool) -> None:
        self.is_closed, self._outcomes = is_closed, None

    def needs_holder(self, sharer: Allocation) -> bool:
        """True if one of the sharer's cards has no holder pod yet."""
        cards = cards_with_holders(sharer, self.layout)
        return bool(cards) and not self._held_cards().issuperset(cards)

    def has_gpus_for(self, job: JobInfo) -> bool:
        """True if a pod with whole GPUs has been placed here in the job's current attempt."""
        column = FIRST_RESOURCE + self.layout.names.index(GPU)
        return any(pod.task.key in job.pending and pod.request.peak[column] for pod in self._pods.values())

    def allocations(self) -> list[Allocation]:
        return [t.allocation for t in (*self._pods.values(), *self._placeholders.values()) if t.left is None]

    def outcomes(self) -> list[Ints]:
        """Return the zones' possible free amounts when the kubelet admits the next pod, likeliest first."""
        if self._outcomes is None:
            aligned = self._aligned()
            frees = distinct([w.free for match in self._matches for w in self._states(match, aligned)])
            frees += [0 * self.layout.empty] * self.is_closed
            self._outcomes = frees if len(frees) <= MOST_OUTCOMES else extremes(frees)
            may_change = self._placeholders or any(t.terminating for t in aligned)
            self._is_certain = len(frees) == 1 and not may_change
        return self._outcomes

    def reserved_zones(self) -> ReservedZones | None:
        """Return the zones that the placeholders need, or None if no pod could get a placeholder refused."""
        if not (self._placeholders and self.layout.can_refuse and (held := self._aligned_placeholders())):
            return None
        aligned = self._aligned()
        now = [state.free for match in self._matches for state in self._current_states(match, aligned)]
        later = [state.free for match in self._matches for state in self._future_states(match, aligned, [])]
        return ReservedZones(self.layout, distinct(now), distinct(later), [pod.request for pod in held])

    def admits(self, allocation: Allocation) -> bool:
        """True if the kubelet admits this pod after those placed before it, provided that none leaves."""
        request = zone_request(allocation.pod.shape.requirements.numa, self.layout.names)
        aligned = self._aligned()
        return all(
            self.layout.admit(state.free, request) is not None
            for match in self._matches
            for state in self._replay(match, aligned).play(self._steps_before(allocation, match, aligned))
        )

    def is_admission_certain(self, allocation: Allocation) -> bool:
        """True if the kubelet admits this pod, placed yet or not, whichever others leave or never arrive."""
        request = zone_request(allocation.pod.shape.requirements.numa, self.layout.names)
        aligned = self._aligned()
        for match in self._matches:
            steps = [
                step._replace(any_may_leave=step.arrives and step.pod.started == math.inf)
                for step in self._steps_before(allocation, match, aligned)
            ]
            states = self._replay(match, aligned, any_may_leave=True).play(steps)
            if not all(free_after(self.layout, state.free, request)[1] for state in states):
                return False
        return True

    def clear_caches(self) -> None:
        """Drop the cached replays and outcomes."""
        self._replays.clear()
        self._outcomes = None

    def _steps_before(
        self, allocation: Allocation, match: ExportMatch, aligned: list[TrackedPod]
    ) -> list[Step]:
        itself = self._pods.get((allocation.pod.task.key, allocation.pod.task.uid))
        return list(takewhile(lambda step: step.pod is not itself, _steps(match, aligned)))

    def _states(self, match: ExportMatch, aligned: list[TrackedPod]) -> list[PossibleState]:
        """Return states both without and with the placeholders, since the kubelet does not know of them."""
        states, held = self._current_states(match, aligned), self._aligned_placeholders()
        return states + self._future_states(match, aligned, held) if held else states

    def _current_states(self, match: ExportMatch, aligned: list[TrackedPod]) -> list[PossibleState]:
        """Return the possible current states, in which each terminating pod may or may not be gone."""
        replay = self._replay(match, aligned)
        return replay.with_departures(replay.play(_steps(match, aligned)), _terminating(match, aligned))

    def _future_states(
        self, match: ExportMatch, aligned: list[TrackedPod], arriving: list[TrackedPod]
    ) -> list[PossibleState]:
        """Return the possible states once the terminating pods are gone and `arriving` are admitted."""
        steps = _steps(match, aligned) + [Step(pod, False) for pod in _terminating(match, aligned)]
        return self._replay(match, aligned).play(steps + [Step(pod, True) for pod in arriving])

    def _aligned(self) -> list[TrackedPod]:
        aligned = [pod for pod in self._all() if pod.request.aligned]
        return aligned + self._planned_holders() if self._has_sharers else aligned

    def _planned_holders(self) -> list[TrackedPod]:
        """Return the holder pods that are yet to be created, each arriving just before its first sharer."""
        held, planned = self._held_cards(), []
        for sharer in sorted(
            (pod for pod in self._pods.values() if not pod.bound), key=lambda t: t.arrived or 0
        ):
            for place, (card, holder) in enumerate(sharer.holders.items()):
                if card not in held and sharer.arrived:
                    held.add(card)
                    holder.arrived = sharer.arrived - 1 / (place + 2)
                    planned.append(holder)
        return planned

    def _held_cards(self) -> set[str]:
        """Return the cards that a bound pod holds or shares."""
        bound = (pod for pod in self._pods.values() if pod.bound and pod.left is None)
        return {card for pod in bound for card in (*pod.allocation.cards, pod.task.holds_card) if card}

    def _aligned_placeholders(self) -> list[TrackedPod]:
        return [pod for _, pod in sorted(self._placeholders.items()) if pod.request.aligned]

    def _all(self) -> list[TrackedPod]:
        return self._departed + [pod for pod in self._pods.values() if not pod.released]

    def _see_bound(self, pod: TrackedPod) -> None:
        task = pod.task
        if not pod.bound and pod.arrived is not None:
            # The kubelet admits pods in the order in which the scheduler sees them bound.
            unbound = (t for t in self._pods.values() if not t.bound and t.arrived and t is not pod)
            for later in (pod, *sorted(unbound, key=lambda other: other.arrived or 0)):
                later.arrived = next(self._ticks)
        pod.bound = True
        if pod.started == math.inf and (task.started is not None or task.phase is not Phase.PENDING):
            pod.started = next(self._ticks)
        if pod.initialized == math.inf and task.phase is not Phase.PENDING:
            pod.initialized = next(self._ticks)
        if pod.allocation.status is not AllocationStatus.TERMINATING:
            pod.terminating = None
        elif pod.terminating is None:
            pod.terminating, pod.evicted = next(self._ticks), task.deleted is None

    def _replay(self, match: ExportMatch, aligned: list[TrackedPod], any_may_leave: bool = False) -> Replay:
        if (match, any_may_leave) not in self._replays:
            shown = [pod for pod in aligned if match.shows(pod)]
            free = self._available.copy()
            # The first pod that the export lacks may have met init containers that have ended since.
            lacking = (pod.arrived for pod in aligned if pod.bound and pod not in match.arrivals)
            start = min(filter(None, lacking), default=math.inf)
            for pod in shown:
                amounts.drop_initial_usages(pod, self.layout, start)
                if pod.usages:  # no export says which sets of zones hold memory
                    free[:, :FIRST_RESOURCE] -= pod.usages[0][:, :FIRST_RESOURCE]
            self._replays[match, any_may_leave] = Replay(
                self.layout, self._corrected(free, shown, start), len(shown)
            )
        return self._replays[match, any_may_leave]

    def _corrected(self, free: Ints, shown: list[TrackedPod], tick: float) -> list[Ints]:
        """Return the least and the most of `free` that is left after what the export leaves out.

        A pod that arrives later may get other zones in the one state than in the other.
        """
        if not (shown and self.export.lags):
            return [free]
        layout = self.layout
        certain, possible = amounts.unlisted(layout, shown, layout.empty - self._available, tick)
        certain[:, layout.memory] = 0  # init containers give theirs back at any moment
        return distinct([layout.clamp(free - possible), layout.clamp(free - certain)])

    def _remember_usages(self) -> None:
        """Save each pod's possible zone usage, since a pod is not replayed once an export includes it."""
        self._outcomes = None
        self.outcomes()
        played = [self._replays[match, False].usages for match in self._matches]
        for pod in self._all():
            if all(pod in usages for usages in played):
                found = distinct([usage for usages in played for usage in usages[pod]])
                pod.usages = [usage for usage in found if amounts.is_whole(self.layout, pod, usage)]

    def _accept_common(self) -> None:
        """Stop tracking the arrivals and departures that every match agrees the export includes."""
        for pod in frozenset.intersection(*(match.arrivals for match in self._matches)):
            pod.arrived = None
        for pod in frozenset.intersection(*(match.departures for match in self._matches)):
            pod.released = True
        self._departed = [pod for pod in self._departed if not pod.released]
        self._matches = [ExportMatch()]
        self.clear_caches()


def _terminating(match: ExportMatch, aligned: list[TrackedPod]) -> list[TrackedPod]:
    return [t for t in aligned if t.terminating and t.left is None and t not in match.departures]


def _steps(match: ExportMatch, aligned: list[TrackedPod]) -> list[Step]:
    if match.departures:
        aligned = [pod for pod in aligned if pod not in match.departures]
    terminating = [pod for pod in aligned if pod.terminating]
    steps = {}
    for pod in aligned:
        if pod.arrived is not None and pod not in match.arrivals:
            racing = tuple(other for other in terminating if other.may_precede(pod)) if terminating else ()
            steps[pod.arrived] = Step(pod, True, racing)
        if pod.left is not None:
            steps[pod.left] = Step(pod, False)
    return [steps[tick] for tick in sorted(steps)]
