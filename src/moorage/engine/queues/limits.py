"""Checks a request against queue limits, quotas for non-preemptible work, and other queues' guarantees."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from moorage.engine.queues.minimums import Usage, has_minimum
from moorage.engine.queues.tree import QueueTree
from moorage.engine.state.format import amount_of
from moorage.engine.state.records import Allocation, JobInfo, PodInfo, QueueInfo
from moorage.engine.state.shapes import Amount
from moorage.engine.state.totals import Totals, add, less, total
from moorage.model.gpus import GPU, is_model
from moorage.model.settings import Borrowing
from moorage.resources.names import CPU, MEMORY


class LimitKind(Enum):
    LIMIT = auto()
    QUOTA = auto()  # on work that is not preemptible
    GUARANTEES = auto()  # of other queues below `queue`


class Bound(NamedTuple):
    """One resource of a queue's limit, of its quota for unevictable work, or of the pool less guarantees."""

    kind: LimitKind
    queue: QueueInfo
    resource: str  # as the queue counts it; see `QueueInfo.counted`

    def __str__(self) -> str:
        return {
            LimitKind.LIMIT: f"under the limit of queue {self.queue.name}",
            LimitKind.QUOTA: f"in the quota of queue {self.queue.name} for work that is not preemptible",
            LimitKind.GUARANTEES: "outside other queues' guarantees",
        }[self.kind]

    def part_of(self, usage: Usage) -> Amount:
        """Return how much of that usage, in the bound's queue or below, counts against the bound."""
        amounts = usage.non_preemptible if self.kind is LimitKind.QUOTA else usage.amounts
        return self.queue.counted(amounts).get(self.resource, 0)


class Margin(NamedTuple):
    """What a request asks of a bound, and what is left of the bound before the request."""

    bound: Bound
    asked: Amount
    left: Amount


class LimitViolation(NamedTuple):
    kind: LimitKind
    queue: QueueInfo
    resource: str  # as the queue counts it; see `QueueInfo.counted`
    asked: Amount
    left: Amount  # before the request; negative if the queue is already over the limit

    def __str__(self) -> str:
        asked, left = (amount_of(self.resource, amount) for amount in (self.asked, max(self.left, 0)))
        where = Bound(self.kind, self.queue, self.resource)
        return f"needs {asked} {self.resource}, and {left} is left {where}"


class QueueRequest(NamedTuple):
    amounts: Totals
    non_preemptible: Totals  # the part that is not preemptible
    charged: Totals  # to subtract from the queue's usage first, such as the part already allocated
    charged_non_preemptible: Totals


def is_bounded(queues: QueueTree, job: JobInfo) -> bool:
    """True if any limit, quota or guarantee could forbid the job."""
    return job.queue is not None and (job.queue.restricted or bool(queues.root.guarantee))


def violation(
    queues: QueueTree, job: JobInfo, pods: Sequence[PodInfo], *, later: bool = False
) -> LimitViolation | None:
    """Return the first limit that these pods exceed, whether or not they are allocated yet.

    With `later`, terminating pods count as already gone.
    """
    if not is_bounded(queues, job):
        return None
    return next(violations(queues, job, request_of(pods), later=later), None)


def request_of(pods: Sequence[PodInfo]) -> QueueRequest:
    charges = [(pod, pod.allocation.charge if pod.allocation else pod.demand) for pod in pods]
    return QueueRequest(
        total(charge for _, charge in charges),
        total(charge for pod, charge in charges if not pod.preemptible),
        total(charge for pod, charge in charges if pod.allocation),
        total(charge for pod, charge in charges if pod.allocation and not pod.preemptible),
    )


def violations(
    queues: QueueTree, job: JobInfo, ask: QueueRequest, *, later: bool
) -> Iterator[LimitViolation]:
    assert job.queue is not None
    exceeded = []
    for bound, asked, left in margins(queues, job, ask, later=later):
        if asked > left:
            exceeded.append(bound)
            yield LimitViolation(*bound, asked, left)
    # Pods within `minResources` add nothing, but may not pass a limit.
    if job.allocations and has_minimum(job):
        for bound, asked, left in _margins(queues, job.queue, ask, later, with_minimums=False):
            if asked > left and bound not in exceeded:
                yield LimitViolation(*bound, asked, left)
    for resource in ask.amounts:
        if queues.withholds(resource):
            yield from _withheld(queues, job.queue, ask, resource, later)


def margins(queues: QueueTree, job: JobInfo, ask: QueueRequest, *, later: bool) -> Iterator[Margin]:
    """Yield each bound on the job's path that the request counts against.

    A group that has started, or that starts with this request, counts as at least its `minResources`.
    """
    assert job.queue is not None
    widened = _with_minimum(queues, job, ask) if has_minimum(job) else ask
    return _margins(queues, job.queue, widened, later, with_minimums=True)


def margins_to_hold(queues: QueueTree, job: JobInfo, ask: QueueRequest) -> Iterator[Margin]:
    """Yield `margins` once terminating pods are gone, and those of the pool beside unused guarantees.

    What is left of the pool is the same for every queue, so a job asks only for what its own guarantees lack.
    """
    yield from margins(queues, job, ask, later=True)
    assert job.queue is not None
    root, path = queues.root, job.queue.path
    for name in sorted(filter(queues.withholds, ask.amounts)):
        unused = _unused(root, name, True)
        others = sum(_unused(each, name, True) for up in path for each in up.children if each not in path)
        if others and (asked := ask.amounts[name] - (unused - others)) > 0:
            free = (_ceiling(queues, root, name, True) or 0) - _used(root, ask, True).get(name, 0)
            yield Margin(Bound(LimitKind.GUARANTEES, root, name), asked, free - unused)


def exceeds_outright(queues: QueueTree, queue: QueueInfo, usage: Usage) -> bool:
    """True if this much work exceeds the queue's limit or quota even when it is empty."""
    limit = _margins_of(LimitKind.LIMIT, queue, queue.spec.limit.nanos, {}, usage.amounts)
    quota = _margins_of(
        LimitKind.QUOTA, queue, _non_preemptible_quota(queues, queue), {}, usage.non_preemptible
    )
    return any(asked > left for _, asked, left in (*limit, *quota))


def guaranteed_under(queues: QueueTree, bound: Bound, queue: QueueInfo) -> tuple[Amount, Amount]:
    """Return how much of a limit is guaranteed to queues off this one's path, and its unused part."""
    name = bound.resource
    if bound.kind is not LimitKind.LIMIT or not queues.withholds(name):
        return 0, 0
    levels = queue.path[: queue.path.index(bound.queue) + 1]
    others = [child for level in levels for child in level.children if child not in levels]
    return sum(each.guarantee.get(name, 0) for each in others), sum(
        _unused(each, name, True) for each in others
    )


def fits_beside_guarantees(
    queues: QueueTree, job: JobInfo, pods: Sequence[PodInfo], lasting: Iterable[Allocation]
) -> bool:
    """True if the pods fit beside other queues' guarantees and `lasting`, the allocations that never end."""
    asked = {name: amount for name, amount in total(p.demand for p in pods).items() if queues.withholds(name)}
    if not asked or job.queue is None:
        return True
    kept: dict[QueueInfo, Totals] = {}
    for alloc in lasting:
        for level in alloc.pod.job.queue.path if alloc.pod.job.queue else ():
            add(kept.setdefault(level, {}), alloc.charge)
    return all(amount <= _most_beside(queues, job.queue, name, kept) for name, amount in asked.items())


def crowded_out(queues: QueueTree, queue: QueueInfo, amounts: Totals) -> LimitViolation | None:
    """Return the violation that these amounts would meet even on an empty cluster, for others' guarantees."""
    for name in sorted(filter(queues.withholds, amounts)):
        if (left := _most_beside(queues, queue, name, {})) < amounts[name] <= queues.pool.get(name, 0):
            return LimitViolation(LimitKind.GUARANTEES, queues.root, name, amounts[name], left)
    return None


def _most_beside(queues: QueueTree, queue: QueueInfo, name: str, kept: Mapping[QueueInfo, Totals]) -> Amount:
    """Return the most that guarantees let the queue take while only `kept` is in use, as `_withheld` does."""

    def unused(each: QueueInfo) -> Amount:
        return each.guarantee.get(name, 0) - kept.get(each, {}).get(name, 0)

    own: Amount = 0
    others: Amount = 0
    for level in queue.path:
        others += sum(max(unused(child), 0) for child in level.children if child not in queue.path)
        if level is not queues.root:
            own = max(own, unused(level) - others)
    return max(own, queues.pool.get(name, 0) - kept.get(queues.root, {}).get(name, 0) - others)


def _used(queue: QueueInfo, ask: QueueRequest, later: bool) -> Mapping[str, Amount]:
    used = less(queue.allocated, ask.charged)
    if later:
        add(used, queue.terminating.items(), -1)
    return queue.counted(used)


def _with_minimum(queues: QueueTree, job: JobInfo, ask: QueueRequest) -> QueueRequest:
    """Return the request with the change that it makes to the unused part of the job's `minResources`."""
    minimums = queues.minimums
    before = less(minimums.used_by(job), ask.charged) if job.allocations else {}
    unused_before = minimums.unused_beside(job, before) if before else Usage()
    asked = Usage(dict(ask.amounts), dict(ask.non_preemptible))
    asked.add(minimums.unused_beside(job, total((before.items(), ask.amounts.items()))))
    asked.add(unused_before, -1)
    charged = Usage(dict(ask.charged), dict(ask.charged_non_preemptible))
    charged.add(minimums.unused_by(job))
    charged.add(unused_before, -1)
    non_preemptible = {name: amount for name, amount in asked.non_preemptible.items() if amount > 0}
    return QueueRequest(asked.amounts, non_preemptible, charged.amounts, charged.non_preemptible)


def _margins(
    queues: QueueTree, queue: QueueInfo, ask: QueueRequest, later: bool, *, with_minimums: bool
) -> Iterator[Margin]:
    for level in queue.path:
        unused = queues.minimums.unused_under(level) if with_minimums else None
        if level.spec.limit:
            used = _used(level, ask, later)
            if unused:
                used = total((used.items(), level.counted(unused.amounts).items()))
            yield from _margins_of(LimitKind.LIMIT, level, level.spec.limit.nanos, used, ask.amounts)
        if ask.non_preemptible and (quota := _non_preemptible_quota(queues, level)):
            staying = less(level.allocated, level.terminating)
            kept = less(less(staying, level.preemptible), ask.charged_non_preemptible)
            if unused:
                add(kept, unused.non_preemptible.items())
            yield from _margins_of(LimitKind.QUOTA, level, quota, level.counted(kept), ask.non_preemptible)


def _margins_of(
    kind: LimitKind, queue: QueueInfo, most: Mapping[str, Amount], used: Mapping[str, Amount], amounts: Totals
) -> Iterator[Margin]:
    for resource, asked in sorted(queue.counted(amounts).items()):
        if resource in most:
            yield Margin(Bound(kind, queue, resource), asked, most[resource] - used.get(resource, 0))


def _non_preemptible_quota(queues: QueueTree, queue: QueueInfo) -> Mapping[str, Amount]:
    spec = queue.spec
    if queue.is_kai:
        names: Sequence[str] = (GPU, CPU, MEMORY, *filter(is_model, spec.quota))
    elif queue.has_rival and queues.settings.borrowing is Borrowing.PREEMPTIBLE:
        names = [*spec.quota.nanos, *spec.guarantee.nanos]
    else:
        return {}
    quota, guarantee, unlimited = spec.quota.nanos, spec.guarantee.nanos, spec.unlimited_quota
    return {name: max(quota.get(name, 0), guarantee.get(name, 0)) for name in names if name not in unlimited}


def _withheld(
    queues: QueueTree, queue: QueueInfo, ask: QueueRequest, resource: str, later: bool
) -> Iterator[LimitViolation]:
    """Yield a violation at each level where the request needs capacity that is guaranteed to other queues.

    Guarantees on the job's own path are used first; the rest of the request must fit beside the others'.
    """
    asked = ask.amounts[resource]
    own_guarantee: Amount = 0
    others: Amount = 0
    for level in queue.path:
        used = _used(level, ask, later).get(resource, 0)
        others += sum(_unused(child, resource, later) for child in level.children if child not in queue.path)
        if others and (ceiling := _ceiling(queues, level, resource, later)) is not None:
            left = ceiling - used - others
            # A request above the ceiling itself is refused by the limit or the nodes, not by guarantees.
            # But nodes may have room while a nominated pod and its victims are both counted.
            overlap = 0 if later or level is not queues.root else level.terminating.get(resource, 0)
            if max(own_guarantee, left) < asked <= ceiling - used + overlap:
                yield LimitViolation(LimitKind.GUARANTEES, level, resource, asked, left)
        own_guarantee = max(own_guarantee, level.guarantee.get(resource, 0) - used - others)


def _ceiling(queues: QueueTree, level: QueueInfo, resource: str, later: bool) -> Amount | None:
    """Return the queue's limit, or for the root at most the pool. A pod on a cordoned node frees nothing."""
    limit = level.spec.limit.nanos.get(resource)
    if level is not queues.root:
        return limit
    pool = queues.pool.get(resource, 0) - (queues.leaving_pool.get(resource, 0) if later else 0)
    return pool if limit is None else min(pool, limit)


def _unused(queue: QueueInfo, resource: str, later: bool) -> Amount:
    """Return how much of the guarantees in the queue's subtree is not in use, and so is kept free."""
    if resource not in queue.guarantee:
        return 0
    used = queue.allocated.get(resource, 0) - (queue.terminating.get(resource, 0) if later else 0)
    below = sum(_unused(child, resource, later) for child in queue.children)
    return max(queue.guarantee[resource] - used, below)
