"""What the engine wants done."""

from moorage.model.numa import ZoneAmounts
from moorage.model.reasons import EvictionReason
from moorage.model.storage import VolumeChoice
from moorage.model.tasks import Task
from moorage.model.value import Value


class Placement(Value, frozen=True):
    task: Task
    node: str
    cards: tuple[str, ...] = ()
    zones: ZoneAmounts | None = None
    volumes: tuple[VolumeChoice, ...] = ()
    promised_end: float | None = None
    ordered: bool = False  # the kubelet or device plugin must see it after the earlier placements on its node


class Start(Value, frozen=True):
    """Bind these: a gang's minimum, or pods above it, or a lone pod. None binds until all are prepared."""

    job: str
    placements: tuple[Placement, ...]


class Evict(Value, frozen=True):
    task: Task
    reason: EvictionReason
    beneficiary: str | None = None  # the key of a pod, group or reservation


class Nominate(Value, frozen=True):
    """Room on this node is kept for the pod while others leave; with None, it no longer is."""

    task: Task
    node: str | None


Decision = Start | Evict | Nominate
