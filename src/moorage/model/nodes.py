"""Nodes and namespaces."""

from enum import StrEnum

from moorage.model.gpus import MODEL_LABEL, CardSet, model_resource
from moorage.model.selectors import Labels
from moorage.model.value import Key, Value
from moorage.resources import Resources

HOSTNAME = "kubernetes.io/hostname"


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(Key, frozen=True):
    key: str
    effect: Effect
    value: str = ""


CORDON = Taint("node.kubernetes.io/unschedulable", Effect.NO_SCHEDULE)


class MaintenanceWindow(Key, frozen=True):
    start: float
    end: float


class Node(Value, frozen=True):
    key: str  # its name
    allocatable: Resources  # with no `pods`, there is no pod limit
    labels: Labels = {}
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool = True
    cards: CardSet | None = None
    revocable_zone: str | None = None
    pool: str | None = None  # KAI's node pool
    group: str | None = None  # Volcano's node group
    features: frozenset[str] = frozenset()  # that its kubelet declares
    managed: bool = True  # False: in another shard or outside the node selector; counted, never chosen
    maintenance: MaintenanceWindow | None = None

    @property
    def gpu_model(self) -> str:
        """The resource that stands for the model of its GPUs, or "" if it states none."""
        model = self.labels.get(MODEL_LABEL)
        return model_resource(model) if model else ""


class Namespace(Value, frozen=True):
    key: str  # its name
    labels: Labels = {}
