"""Keeps the pods of a gang that share a ComputeDomain in one NVLink clique, which is a label of the node."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

from moorage.engine.state.counts import add_count
from moorage.engine.state.node_table import ClearedBy, FilterResult, Ints
from moorage.engine.state.protocols import Filter, Ledger
from moorage.engine.state.records import TERMINATING, Allocation, JobInfo, PodInfo
from moorage.engine.state.shapes import Shape
from moorage.model.dra import CLIQUE, COMPUTE_DOMAIN_DRIVER, ClaimSpec
from moorage.model.reasons import Rule


class Cliques(Ledger, Filter):
    """Nodes without the label count as one clique. A row is a node's index in the node table."""

    def __init__(self, label_ids: Callable[[str], Ints]) -> None:
        self._label_ids = label_ids
        # By gang and ComputeDomain, how many of its pods are on each row.
        self._rows: dict[tuple[JobInfo, Hashable], dict[int, int]] = {}

    def domain_of(self, pod: PodInfo) -> Hashable | None:
        """Return a value that is equal for the pods of a gang that must be in one clique, or None.

        A gang whose sub-gangs have network limits of their own has said how it is to be divided.
        """
        group = pod.job.group
        if group is None or any(each.network for each in group.sub_gangs):
            return None
        if any(each.network for each in group.sub_gang_policies):
            return None
        return next((spec.config for spec in pod.shape.requirements.claims if _has_channel(spec)), None)

    def applies_to(self, shape: Shape) -> bool:
        return any(map(_has_channel, shape.requirements.claims))

    def apply(self, alloc: Allocation, sign: int) -> None:
        if alloc.devices is not None:
            self._count(self._rows, alloc, sign)

    def masks(self, pod: PodInfo) -> Sequence[FilterResult]:
        rows = self._rows.get((pod.job, self.domain_of(pod)))
        if not rows:
            return ()
        ids = self._label_ids(CLIQUE)
        # The highest, so that a node which is gone or has lost its label does not decide.
        allowed = ids == max(ids[list(rows)].tolist())
        return [FilterResult(Rule.CLIQUE, allowed, CLIQUE, ClearedBy.NOTHING)]

    def validate(self, allocs: Sequence[Allocation]) -> None:
        recounted: dict[tuple[JobInfo, Hashable], dict[int, int]] = {}
        for alloc in allocs:
            if alloc.devices is not None:
                self._count(recounted, alloc, 1)
        assert recounted == self._rows, "the nodes of ComputeDomains differ from a recount"

    def _count(
        self, rows: dict[tuple[JobInfo, Hashable], dict[int, int]], alloc: Allocation, sign: int
    ) -> None:
        if alloc.status is not TERMINATING and (domain := self.domain_of(alloc.pod)) is not None:
            key = alloc.pod.job, domain
            add_count(rows.setdefault(key, {}), alloc.row, sign)
            if not rows[key]:
                del rows[key]


@lru_cache(maxsize=1024)
def _has_channel(spec: ClaimSpec) -> bool:
    """True if the claim's class selects NVIDIA's ComputeDomain driver."""
    classes = (request.device_class for alternatives in spec.requests for request in alternatives)
    return any(COMPUTE_DOMAIN_DRIVER in expression for each in classes for expression in each.selectors)
