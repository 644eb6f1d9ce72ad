"""The engine's input. An object is its own event: it is added, or replaces the one with the same key."""

from collections.abc import Callable

from moorage.model.dra import DeviceObject
from moorage.model.groups import Group
from moorage.model.moves import RecentMoves
from moorage.model.network import Domain, TopologyLevels
from moorage.model.nodes import Namespace, Node
from moorage.model.numa import NodeZones
from moorage.model.queues import NamespaceQuota, Pdb, Queue
from moorage.model.reservations import Reservation
from moorage.model.settings import Settings
from moorage.model.storage import Storage
from moorage.model.tasks import Task
from moorage.model.usage import PastUsage
from moorage.model.value import Value

_Workload = Task | Group | Pdb | Reservation
_Policy = Queue | Namespace | NamespaceQuota | PastUsage | RecentMoves
_Infrastructure = Node | NodeZones | Domain | TopologyLevels | Storage | DeviceObject
Object = _Workload | _Policy | _Infrastructure


class Gone(Value, frozen=True):
    kind: type[Object]
    key: str


class BindFailed(Value, frozen=True):
    """The pod is known not to be bound. An assumed pod keeps its room until this, or seen bound or gone."""

    key: str
    uid: str
    node_at_fault: bool = False  # avoid that node for this pod for a while
    retry_after: float = 0.0  # backoff before the pod's job is tried again


class BindRefused(Value, frozen=True):
    """A policy refused the pod's bind, or a dry run of it. Its job evicts nobody until `BindAllowed`."""

    key: str
    uid: str
    job: str
    node: str
    cause: str


class BindAllowed(Value, frozen=True):
    """The job's `BindRefused` no longer stands: a dry run on `node` passed, or the pod waits no more."""

    key: str  # of the group, or of a pod that has none
    node: str | None = None


class EvictionRefused(Value, frozen=True):
    key: str
    uid: str
    at_fault: bool = True  # False: not attempted, because a bind or another victim's eviction was refused


Event = Object | Gone | BindFailed | BindRefused | BindAllowed | EvictionRefused | Settings
EventSink = Callable[[list[Event]], None]
