"""The ways to divide a job's pods among GPU models, for pods that may use several.

What a job may reclaim, and whose holds it may pass, depends on the model, so each way is tried by itself.
"""

from collections.abc import Callable, Iterator, Sequence

from moorage.engine.placement.model_filter import Choice, ModelFilter
from moorage.engine.queues.model_quotas import models_in, models_with_quota
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.records import PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import total

Room = Callable[[str], Amount | float]


class ModelChoices:
    """For one set of a job's pods, in one state of the cluster."""

    def __init__(self, models: ModelFilter, pods: Sequence[PodInfo]) -> None:
        self._models = models
        self._queue = pods[0].job.queue
        self.pods = [pod for pod in pods if models.is_undecided(pod)] if self._queue else []
        self._taken = total(pod.demand for pod in pods if self.pods and model_in(pod.demand))
        self._usable = [models.usable(shape).keys() for shape in {pod.shape for pod in self.pods}]

    def to_search(self) -> Iterator[tuple[Choice, frozenset[str]]]:
        """Yield the arguments of `ModelFilter.choosing` under which the job might evict.

        These are its quotas, each model that has an owner or a bound in the way, and the remaining models.
        """
        assert self._queue is not None
        own, owned = frozenset(models_with_quota(self._queue)), self._queue.path[-1].quota
        choices = self.within_quota()
        for model in self._common():
            is_wanted = model in owned or model in own or self._excess(self._all_on(model), self._room) > 0
            if is_wanted and self._all_on(model) not in choices:
                choices.append(self._all_on(model))
        yield from ((choice, own) for choice in choices)
        if all(usable - own for usable in self._usable):
            yield {}, own

    def within_quota(self) -> list[Choice]:
        """Return choices that stay within the quotas by model of the job's queue, or of an ancestor."""
        assert self._queue is not None
        own, found = models_with_quota(self._queue), list[Choice]()
        for level in self._queue.path[:-1]:
            room = _room_in_quota(level)
            whole = [each for each in map(self._all_on, self._common()) if not self._excess(each, room)]
            for choice in (*whole, *self._divided(room)):
                left_out = (pod for pod in self.pods if pod not in choice)
                if (
                    choice
                    and choice not in found
                    and all(self._models.usable(pod.shape).keys() - own for pod in left_out)
                ):
                    found.append(choice)
        return found

    def are_all_closed(self) -> bool:
        """True if the bounds of the job's queue leave too little, on all models together."""
        return len(self._fill(self._room)) < len(self.pods)

    def nearest(self) -> Choice:
        """Return the choice that passes the queue's bounds by the least, or none if none passes them."""

        def room_if_empty(model: str) -> Amount | float:
            return self._models.room(self.pods[0], model, if_empty=True)

        closed = [each for each in map(self._all_on, self._common()) if self._excess(each, self._room)]
        if possible := [each for each in closed if not self._excess(each, room_if_empty)]:
            return min(possible, key=lambda each: self._excess(each, self._room))
        if not self.are_all_closed():
            return {}
        fitting = self._fill(room_if_empty)
        return {pod: fitting.get(pod, next(iter(self._models.usable(pod.shape)))) for pod in self.pods}

    def _room(self, model: str) -> Amount | float:
        return self._models.room(self.pods[0], model)

    def _common(self) -> list[str]:
        return [name for name in self._usable[0] if name and all(name in each for each in self._usable)]

    def _all_on(self, model: str) -> Choice:
        return dict.fromkeys(self.pods, model)

    def _excess(self, choice: Choice, room: Room) -> Amount | float:
        asked = total(((model, self._models.gpus(pod, model)),) for pod, model in choice.items())
        return sum(max(gpus + self._taken.get(model, 0) - room(model), 0) for model, gpus in asked.items())

    def _divided(self, room: Room) -> Iterator[Choice]:
        """Yield ways to divide a gang that use free GPUs first, each with another model to make room on."""
        if len(self.pods) > 1:
            free = self._fill(lambda model: min(room(model), self._models.free(self.pods[0], model)))
            yield from (self._fill(room, free, first=model) for model in self._names() if room(model) > 0)

    def _names(self) -> list[str]:
        return sorted({name for usable in self._usable for name in usable})

    def _fill(self, room: Room, begun: Choice | None = None, first: str | None = None) -> Choice:
        """Give each pod a model that has room left: `first`, or the roomiest. Leave out the other pods."""
        choice = dict(begun or {})
        left = {name: room(name) - self._taken.get(name, 0) for name in self._names()}
        for pod, name in choice.items():
            left[name] -= self._models.gpus(pod, name)
        names = sorted(left, key=lambda name: (name != first, -left[name]))
        for pod in self.pods:
            for name in filter(self._models.usable(pod.shape).__contains__, () if pod in choice else names):
                if (gpus := self._models.gpus(pod, name)) <= left[name]:
                    choice[pod] = name
                    left[name] -= gpus
                    break
        return choice


def _room_in_quota(queue: QueueInfo) -> Room:
    quotas, used = models_in(queue.quota), queue.staying()
    return lambda model: quotas[model] - used.get(model, 0) if model in quotas else -1
