"""Charges pods for the model of their GPUs, and steers a pod with a choice to where its queue has room.

A pending pod whose nodes all have one model asks for that model in its demand, like any other resource. A pod
that has a choice asks for none, unless a choice is made for it: for one try, or while it has a hold.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import reduce
from operator import or_

import numpy as np

from moorage.engine.cache.cluster import Cluster
from moorage.engine.queues.limits import LimitKind, Margin, QueueRequest, is_bounded, margins
from moorage.engine.state.gpu_models import OTHER_MODELS, charged_on, model_in, model_on, without_model
from moorage.engine.state.node_table import GPU_COLUMN, FilterResult, Mask
from moorage.engine.state.protocols import Filter
from moorage.engine.state.records import JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount, Charge, Shape, ShapeCache
from moorage.model.gpus import GPU, MODEL_LABEL, model_name, model_resource
from moorage.model.reasons import Rule
from moorage.model.selectors import Operator
from moorage.resources import NANO

Choice = Mapping[PodInfo, str]  # the model that each pod is to use; `OTHER_MODELS` leaves it open


class ModelFilter(Filter):
    """Adds the model to a charge for GPUs, so it must come after the filters that make that charge."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._node_table = cluster, cluster.node_table
        self.active = False  # some queue names a model
        self.stale = False  # devices have changed since `refresh`
        self._rows: dict[str, Mask] = {}
        self._rows_at: object = None
        self._usable = ShapeCache(self._find_usable)
        self._usable_at = -1
        self._awaited: dict[JobInfo, Choice] = {}  # see `wait_for`
        self._excluded: frozenset[str] = frozenset()

    def set_named_models(self, models: frozenset[str]) -> bool:
        """Set the models that queues name. Return True if they have changed, and with them pods' charges."""
        if models == self._node_table.named_models:
            return False
        self._node_table.named_models, self.active = models, bool(models)
        self._usable.clear()
        self.chain.clear()
        return True

    def refresh(self) -> set[Shape]:
        """Return the shapes whose usable models have changed with the nodes or devices."""
        if not self.stale and self._usable_at == self._node_table.layout:
            return set()
        self.stale, self._usable_at = False, self._node_table.layout
        before, self._usable = self._usable, ShapeCache(self._find_usable)
        return {shape for shape, models in before.items() if shape.users and self.usable(shape) != models}

    def rows_of(self, model: str) -> Mask:
        table = self._node_table
        if self._rows_at != (key := (table.layout, table.named_models)):
            by_row = np.array([model_on(table, row) for row in range(table.size)])
            self._rows_at, self._rows = key, {name: by_row == name for name in (OTHER_MODELS, *key[1])}
        return self._rows[model]

    def usable(self, shape: Shape) -> Mapping[str, Amount | None]:
        """Return the models of the nodes that the shape could use, each with a share's cost on its cards."""
        return self._usable[shape]

    def has_choice(self, pod: PodInfo) -> bool:
        return len(self.usable(pod.shape)) > 1

    def gpus(self, pod: PodInfo, model: str) -> Amount:
        """Return what the pod would be charged on that model, at least."""
        return self.usable(pod.shape).get(model) or dict(pod.demand).get(GPU, 0)

    def free(self, pod: PodInfo, model: str) -> Amount:
        """Return how much of the model is free in pieces that pods like this one could use."""
        rows = self.rows_of(model) & self._cluster.packer.room(pod.shape)
        gpus = self.gpus(pod, model)
        cards = -(-gpus // NANO)
        return gpus * int(np.maximum(self._node_table.free[rows, GPU_COLUMN] // cards, 1).sum())

    def room(self, pod: PodInfo, model: str, *, if_empty: bool = False) -> Amount | float:
        """Return how much of the model the bounds of the pod's queue leave for pods like it."""
        job, queues = pod.job, self._cluster.queues
        if not (model and is_bounded(queues, job)):
            return math.inf
        ask = QueueRequest({model: 1}, {} if pod.preemptible else {model: 1}, {}, {})
        bounds = (each for each in margins(queues, job, ask, later=False) if each.bound.resource == model)
        return min((_size_of(each) if if_empty else each.left for each in bounds), default=math.inf)

    @contextmanager
    def choosing(self, choice: Choice, excluded: frozenset[str] = frozenset()) -> Iterator[None]:
        """Meanwhile, confine these pods to their models, and keep those left open off the `excluded`."""
        before = {pod: pod.demand for pod in choice}
        excluded, self._excluded = self._excluded, excluded
        try:
            for pod, model in choice.items():
                self._set_demand(pod, self._asking(pod, pod.demand, model))
            yield
        finally:
            self._excluded = excluded
            for pod, demand in before.items():
                self._set_demand(pod, demand)

    def any_model(self, job: JobInfo) -> AbstractContextManager[None]:
        """Meanwhile, let a job that waits for a model use any."""
        pods = (pod for pod in self._awaited.get(job, ()) if pod.is_pending and self.has_choice(pod))
        return self.choosing(dict.fromkeys(pods, OTHER_MODELS))

    def wait_for(self, job: JobInfo, choice: Choice) -> None:
        """Have the job's pods ask for these models until further notice. An empty choice ends that."""
        before = self._awaited.pop(job, {})
        if choice:
            self._awaited[job] = choice
        for pod in {**before, **choice} if before != choice else ():
            if pod.is_pending:
                self._set_demand(pod, self.chain.charge(pod, None))

    def each_model(self, pod: PodInfo) -> Iterator[Mask]:
        """Yield the rows of each model that is open to the pod's choice, while the pod asks for that model.

        Its queue's demand is left as it is, so that the shares need not be divided anew.
        """
        demand = pod.demand
        try:
            for model in self.usable(pod.shape):
                pod.demand = self._asking(pod, demand, model)
                yield self.rows_of(model)
        finally:
            pod.demand = demand

    def is_undecided(self, pod: PodInfo) -> bool:
        """True if the pod has yet to be placed, and asks for GPUs of any of several models."""
        is_open = self.active and pod.allocation is None and not model_in(pod.demand)
        return is_open and self.has_choice(pod) and GPU in dict(pod.demand)

    def preferred(self, pod: PodInfo, candidates: Mask) -> Mask:
        """Return the candidates of the models that are least likely to be reclaimed from the pod's queue."""
        queue, by_rank = pod.job.queue, dict[int, Mask]()
        for model in self.usable(pod.shape):
            if queue and (rows := candidates & self.rows_of(model)).any():
                rank = _rank(queue, model, self.gpus(pod, model))
                by_rank[rank] = rows | by_rank[rank] if rank in by_rank else rows
        return by_rank[min(by_rank)] if by_rank else candidates

    def rows_within_quota(self, pods: Sequence[PodInfo]) -> Mask | None:
        """Return the rows of the models whose quota has room for these deallocated pods of one job.

        Return None unless the model on which they ran is among those.
        """
        queue, table = pods[0].job.queue, self._node_table
        pods = [pod for pod in pods if self.has_choice(pod)]
        if not (queue and pods):
            return None
        rows = (table.rows.get(pod.task.node or "") for pod in pods)
        ran_on = {model_on(table, row) for row in rows if row is not None}
        asked = {model: sum(self.gpus(pod, model) for pod in pods) for model in table.named_models}
        own = {model for model, gpus in asked.items() if _rank(queue, model, gpus) < len(queue.path) - 1}
        if own.isdisjoint(ran_on):
            return None
        no_gpus = (table.capacity[:, GPU_COLUMN] == 0) & self.rows_of(OTHER_MODELS)  # for a gang's launcher
        rows_within: Mask = reduce(or_, map(self.rows_of, own), no_gpus)
        return rows_within

    def applies_to(self, shape: Shape) -> bool:
        return self.active and bool(GPU in shape.request or shape.share or shape.requirements.claims)

    def charge(self, pod: PodInfo, row: int | None, charge: Charge) -> Charge:
        if row is not None:
            return charged_on(self._node_table, row, charge)
        usable = self.usable(pod.shape)
        model = next(iter(usable)) if len(usable) == 1 else self._awaited.get(pod.job, {}).get(pod)
        return self._asking(pod, charge, model) if model is not None and model in usable else charge

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        if not self.has_choice(pod):
            return ()
        own = model_in(pod.demand)
        if own and pod.is_pending:
            return [FilterResult(Rule.OTHER_MODEL, self.rows_of(own), model_name(own))]
        others = [model for model in self.usable(pod.shape) if model and model != own]
        return [
            FilterResult(Rule.MODEL_LIMIT, ~self.rows_of(model), model_name(model))
            for model in others
            if model in self._excluded or self.gpus(pod, model) > max(self._room_at_start(pod, model), 0)
        ]

    def _room_at_start(self, pod: PodInfo, model: str) -> Amount | float:
        """Return `room` as it will be when the pod starts.

        A booking is charged only from its start, so until then only its own placeholders count.
        """
        job = pod.job
        if job.reservation is None or (job.reservation.start or 0) <= self._cluster.now:
            return self.room(pod, model)
        placed = sum(dict(alloc.charge).get(model, 0) for alloc in job.allocations.values())
        return self.room(pod, model, if_empty=True) - placed

    def _asking(self, pod: PodInfo, demand: Charge, model: str) -> Charge:
        demand = without_model(demand)
        gpus = dict(demand).get(GPU)
        return (*demand, (model, self.usable(pod.shape).get(model) or gpus)) if model and gpus else demand

    def _set_demand(self, pod: PodInfo, demand: Charge) -> None:
        if demand != pod.demand:
            queues, wanted = self._cluster.queues, pod.wanted
            queues.set_demand(pod, False)
            pod.demand = demand
            queues.set_demand(pod, wanted)

    def _find_usable(self, shape: Shape) -> dict[str, Amount | None]:
        if not self.applies_to(shape):
            return {}
        cluster, table, share = self._cluster, self._node_table, shape.share
        rows = cluster.fits_if_empty(shape) & cluster.dra.suitable(shape)
        if share:
            rows &= np.array([bool(kind.need(share)) for kind in cluster.cards.kinds])[cluster.cards.kind]
        elif not shape.requirements.claims:
            rows &= table.capacity[:, GPU_COLUMN] > 0
        found: dict[str, Amount | None] = {}
        for model in (*sorted(table.named_models), OTHER_MODELS):
            if (some := rows & self.rows_of(model)).any():
                found[model] = (
                    dict(cluster.cards.charge(shape, int(some.argmax()))).get(GPU) if share else None
                )
        return found or dict.fromkeys(table.named_models.intersection(_selected_model(shape)))


def _selected_model(shape: Shape) -> list[str]:
    """Return the model in the node selector. Its bounds hold before an autoscaler has made a node for it."""
    selector = shape.requirements.node.selector.requirements
    named = [each.values for each in selector if each.key == MODEL_LABEL and each.operator is Operator.IN]
    return [model_resource(values[0]) for values in named if len(values) == 1]


def _size_of(margin: Margin) -> Amount:
    kind, queue, resource = margin.bound
    return (queue.spec.limit if kind is LimitKind.LIMIT else queue.spec.quota).nanos[resource]


def _rank(queue: QueueInfo, model: str, gpus: Amount) -> int:
    """Lowest within the queue's own quota, then within its ancestors', then where nobody has a quota."""
    *levels, root = queue.path
    for rank, level in enumerate(levels):
        if model in level.quota and level.staying().get(model, 0) + gpus <= level.quota[model]:
            return rank
    return len(levels) + (model in root.quota)
