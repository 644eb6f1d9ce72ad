"""Replays the events that an export lacks on top of it, in every order that the kubelet may have seen."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from moorage.engine.devices.numa.late_exports.pods import TrackedPod
from moorage.engine.devices.numa.late_exports.races import free_after
from moorage.engine.devices.numa.layout import Layout
from moorage.engine.devices.numa.topology_manager import MEM_SETS, MEM_USERS
from moorage.engine.state.node_table import Ints

_MOST_STATES = 24


class Step(NamedTuple):
    pod: TrackedPod
    arrives: bool  # False: the pod leaves
    racing: tuple[TrackedPod, ...] = ()  # pods that may have left just before this step
    any_may_leave: bool = False  # any other pod may have left too


class PossibleState(NamedTuple):
    """One possible state of a node's zones."""

    free: Ints
    early: frozenset[TrackedPod] = frozenset()  # pods that have left ahead of their step


class _Checkpoint(NamedTuple):
    step: Step | None
    states: list[PossibleState]
    pod_count: int
    usages: list[Ints]  # the possible zone usage of the step's pod
    unshown: frozenset[TrackedPod] = frozenset()  # arrived or left, but not both, since the export


class Replay:
    """Keeps a checkpoint after each step, so that adding or undoing the last steps replays only those."""

    def __init__(self, layout: Layout, frees: list[Ints], pod_count: int) -> None:
        self._layout = layout
        self._checkpoints = [_Checkpoint(None, list(map(PossibleState, frees)), pod_count, [])]
        self.usages: dict[TrackedPod, list[Ints]] = {}  # of the arrivals played

    def play(self, steps: Sequence[Step]) -> list[PossibleState]:
        saved, same = self._checkpoints, 0
        while same < len(steps) and same + 1 < len(saved) and saved[same + 1].step == steps[same]:
            same += 1
        while len(saved) > same + 1:
            undone = saved.pop().step
            if undone and undone.arrives:
                del self.usages[undone.pod]
        for step in steps[same:]:
            saved.append(self._arrive(saved[-1], step) if step.arrives else self._leave(saved[-1], step))
            if step.arrives:
                self.usages[step.pod] = saved[-1].usages
        return saved[-1].states

    def with_departures(self, states: list[PossibleState], pods: Iterable[TrackedPod]) -> list[PossibleState]:
        """Return `states`, plus the states in which any of these terminating pods have already left."""
        for pod in pods:
            sooner = [PossibleState(free, early | {pod}) for free, early in states if pod not in early]
            states = _distinct(states + self._freed(sooner, pod))
        return states

    def _arrive(self, before: _Checkpoint, step: Step) -> _Checkpoint:
        layout, pod = self._layout, step.pod
        states, usages = [], []
        for free, early in self.with_departures(before.states, step.racing):
            # The annotation is only a prediction; ignore it if it exceeds what the zones have free.
            here = [usage for usage in pod.usages if pod.recorded and (usage <= free).all()]
            here += layout.usages(free, pod.request)
            usages += here
            states += [PossibleState(free - usage, early) for usage in here]
            if step.any_may_leave:
                states += [PossibleState(rest, early) for rest in free_after(layout, free, pod.request)[0]]
        unshown = before.unshown | {pod}
        return _Checkpoint(step, _distinct(states), before.pod_count + 1, distinct(usages), unshown)

    def _leave(self, before: _Checkpoint, step: Step) -> _Checkpoint:
        pod, unshown = step.pod, before.unshown ^ {step.pod}
        if before.pod_count == 1:
            return _Checkpoint(step, [PossibleState(self._layout.empty)], 0, [], unshown)
        if not unshown:  # every arrival since the export has left, so the export is exact again
            return self._checkpoints[0]._replace(step=step)
        done = [PossibleState(free, early - {pod}) for free, early in before.states if pod in early]
        due = [state for state in before.states if pod not in state.early]
        return _Checkpoint(step, _distinct(self._freed(due, pod) + done), before.pod_count - 1, [], unshown)

    def _freed(self, states: list[PossibleState], pod: TrackedPod) -> list[PossibleState]:
        """Release a pod's usage. If that is unknown, each zone gains nothing or the pod's whole request."""
        usages = self.usages.get(pod) or pod.usages or [0 * pod.request.peak, pod.request.peak]
        clamp = self._layout.clamp
        return [PossibleState(clamp(free + usage), early) for usage in usages for free, early in states]


def distinct(matrices: list[Ints]) -> list[Ints]:
    return list({matrix.tobytes(): matrix for matrix in matrices}.values()) if len(matrices) > 1 else matrices


def extremes(frees: list[Ints]) -> list[Ints]:
    """Return the least and the most free amounts, as bounds that replace too many alternatives."""
    stacked = np.array(frees)
    least, most = stacked.min(axis=0), stacked.max(axis=0)
    locks = [MEM_USERS, MEM_SETS]
    least[:, locks], most[:, locks] = most[:, locks], least[:, locks]
    # A zone that may serve memory for either of two zone sets is closed to all.
    agree = stacked[..., MEM_SETS] * least[:, MEM_USERS] == stacked[..., MEM_USERS] * least[:, MEM_SETS]
    least[:, MEM_SETS] *= agree.all(axis=0)
    return [least, most]


def _distinct(states: list[PossibleState]) -> list[PossibleState]:
    if len(states) > 1:
        states = list({(state.free.tobytes(), state.early): state for state in states}.values())
    if len(states) > _MOST_STATES:
        least, most = extremes([state.free for state in states])
        early = frozenset().union(*(state.early for state in states))
        return [PossibleState(least, early), PossibleState(most)]
    return states
