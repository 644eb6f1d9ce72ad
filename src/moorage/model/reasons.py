"""Why a pod waits or is evicted, as data."""

from enum import StrEnum

from moorage.model.value import Value


class Reason(StrEnum):
    """Why a pod is pending. The first that applies is given."""

    INVALID_REQUEST = "InvalidRequest"
    UNSUPPORTED = "Unsupported"
    GATED = "Gated"
    GROUP_MISSING = "GroupMissing"
    CLAIM_MISSING = "ClaimMissing"
    GANG_INCOMPLETE = "GangIncomplete"
    QUEUE_UNAVAILABLE = "QueueUnavailable"
    QUEUE_LIMIT = "QueueLimit"
    NO_MATCHING_NODE = "NoMatchingNode"
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    NUMA_MISALIGNED = "NumaMisaligned"
    TOPOLOGY_UNSATISFIED = "TopologyUnsatisfied"
    RESERVED = "Reserved"

    @property
    def more_nodes_help(self) -> bool:
        return self in _CURED_BY_NODES

    @property
    def fits_no_node(self) -> bool:
        return self in (Reason.NO_MATCHING_NODE, Reason.INSUFFICIENT_RESOURCES)


_CURED_BY_NODES = frozenset(
    {
        Reason.NO_MATCHING_NODE,
        Reason.INSUFFICIENT_RESOURCES,
        Reason.NUMA_MISALIGNED,
        Reason.TOPOLOGY_UNSATISFIED,
        Reason.RESERVED,
    }
)


class EvictionReason(StrEnum):
    PREEMPTED = "Preempted"
    RECLAIMED = "Reclaimed"
    ZONE_CLOSED = "ZoneClosed"
    RESERVED = "Reserved"
    STALE = "Stale"
    MOVED = "Moved"


class Rule(StrEnum):
    """A filter that can reject a node. Each value completes "3 nodes: ..."."""

    OTHER_SHARD = "not managed by this scheduler"
    NOT_READY = "not ready"
    CORDONED = "cordoned"
    TAINT = "untolerated taint"
    NODE_SELECTOR = "node selector not matched"
    NODE_AFFINITY = "node affinity not matched"
    NODE_FEATURES = "a needed feature is not declared"
    NODE_POOL = "in another node pool"
    NODE_GROUP = "not in a node group of its queue"
    REVOCABLE_ZONE = "time-shared, and closed to this pod"
    RECENT_FAILURE = "a bind there just failed"
    HOST_PORT = "host port in use"
    POD_AFFINITY = "pod affinity not met"
    POD_ANTI_AFFINITY = "pod anti-affinity not met"
    OTHERS_ANTI_AFFINITY = "another pod's anti-affinity"
    SPREAD = "topology spread not met"
    CLAIM_UNUSABLE = "a volume claim is unusable"
    CLAIM_IN_USE = "a ReadWriteOncePod claim is in use"
    VOLUME_AFFINITY = "a volume is elsewhere"
    NO_VOLUME = "no volume to bind or provision"
    ATTACH_LIMIT = "volume attach limit reached"
    SELECTOR_FAILED = "a device selector fails"
    CLAIM_ELSEWHERE = "a claim's devices are elsewhere"
    NO_DEVICE = "no matching device"
    CLIQUE = "outside its gang's NVLink clique"
    NUMA_POLICY = "another NUMA policy"
    TOO_FEW_DEVICES = "too few matching devices"
    DEVICE_CONSTRAINT = "no devices meet the constraint"
    DEVICES_TAKEN = "too few devices free"
    ROOM = "too little free"
    NUMA = "NUMA zones do not align"
    OTHER_MODEL = "not of the GPU model that it waits for"
    MODEL_LIMIT = "of a GPU model of which its queue may use no more"
    MAINTENANCE = "kept free for maintenance"
    HELD = "held for another job"


class Refusal(Value, frozen=True):
    rule: Rule
    nodes: int  # how many nodes the rule rejected, of those that passed the earlier rules
    detail: str = ""  # such as the resource that is short

    def __str__(self) -> str:
        return f"{self.nodes} {self.rule}" + (f" ({self.detail})" if self.detail else "")


class PendingStatus(Value, frozen=True):
    """Why a pod waits."""

    reason: Reason
    message: str
    refusals: tuple[Refusal, ...] = ()
    estimated_start: float | None = None
    never_fits: bool = False  # would not fit even after every pod that can end has ended
    withheld: bool = False  # limited by other queues' guarantees, which do not grow with the cluster
    held_under_limit: bool = False  # the room that it waits for is a queue's, not a node's
    beyond_limit: bool = False  # given more nodes, the jobs ahead of it would use up its queue's limit

    @property
    def more_nodes_help(self) -> bool:
        unusable_claim = any(
            refusal.rule in (Rule.CLAIM_UNUSABLE, Rule.SELECTOR_FAILED) for refusal in self.refusals
        )
        return (self.reason.more_nodes_help or self.withheld) and not (
            unusable_claim or self.held_under_limit or self.beyond_limit
        )


class ObjectWarning(Value, frozen=True):
    """A warning about an object that is unusable in whole or part."""

    object: str  # Kind/name
    message: str
    namespace: str = ""

    @classmethod
    def about(cls, kind: str, key: str, message: str) -> "ObjectWarning":
        """`key` is a name, or namespace/name."""
        namespace, _, name = key.rpartition("/")
        return cls(f"{kind}/{name}", f"{message} ({key})" if namespace else message, namespace)
