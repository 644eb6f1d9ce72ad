"""The engine's output: the binds, evictions and nominations that a driver should carry out."""

from moorage.model.dra import ClaimChoice
from moorage.model.numa import ZoneAmounts
from moorage.model.reasons import EvictionReason
from moorage.model.storage import VolumeChoice
from moorage.model.tasks import BoundAs, Task
from moorage.model.value import Value


class Placement(Value, frozen=True):
    task: Task
    node: str
    cards: tuple[str, ...] = ()
    zones: ZoneAmounts | None = None
    volumes: tuple[VolumeChoice, ...] = ()
    promised_end: float | None = None
    ordered: bool = False  # bind after earlier placements on the node, for its kubelet or device plugin
    in_turn: bool = False  # see `Task.in_turn`
    bound_as: BoundAs | None = None
    claims: tuple[ClaimChoice, ...] = ()  # one for each of `task.claims`, then any for extended resources

    @property
    def devices(self) -> list[str]:
        """The devices of its claims, as sorted driver/pool/device."""
        return sorted({"/".join(each.device) for claim in self.claims for each in claim.allocation.results})


class Start(Value, frozen=True):
    """Bind a gang's minimum, extra pods of a gang, or a single pod. None binds until all pass PreBind."""

    job: str
    placements: tuple[Placement, ...]


class Evict(Value, frozen=True):
    task: Task
    reason: EvictionReason
    beneficiary: str | None = None  # the key of a pod, group or reservation
    to: str | None = None  # for a move, the node that is kept for the pod's replacement

    @property
    def purpose(self) -> str:
        """Completes "evicted ..."."""
        if self.beneficiary:
            return f"for {self.beneficiary}"
        if self.reason is EvictionReason.MOVED:
            return "to empty its node"
        if self.reason is EvictionReason.STALE:
            return "as its gang stayed below its minimum"
        return "as its time there is over"


class Nominate(Value, frozen=True):
    """Keep room on `node` for the pod while other pods terminate. None clears the nomination."""

    task: Task
    node: str | None


Decision = Start | Evict | Nominate
