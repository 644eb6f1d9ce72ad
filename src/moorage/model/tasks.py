"""The parts of a pod that matter to scheduling."""

from enum import StrEnum

from moorage.model.gpus import SharingProtocol
from moorage.model.numa import ZoneAmounts
from moorage.model.reasons import PendingStatus
from moorage.model.requirements import PodRequirements
from moorage.model.selectors import Labels
from moorage.model.storage import Mount
from moorage.model.value import Value

DEFAULT_GRACE_PERIOD = 30


class Phase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


_FINISHED = frozenset((Phase.SUCCEEDED, Phase.FAILED))


class Lifecycle(Value, frozen=True):
    """A pod's or group's settings on evicting and being evicted. A None field defers to the next source."""

    preemptible: bool | None = None  # as marked for Volcano
    kai_preemptible: bool | None = None  # as marked for KAI; applies only in a KAI queue
    revocable: bool | None = None  # may use time-shared nodes
    cooldown: float | None = None
    run_time: float | None = None
    preempts: bool = True  # False for `preemptionPolicy: Never`
    critical: bool = False  # in kube-system, or of a system priority class in its own spec
    permanent: bool = False  # a static pod, or that of a DaemonSet, Deployment or StatefulSet
    per_node: bool = False  # a static pod, or that of a DaemonSet


class BoundAs(Value, frozen=True):
    """What counted for a pod at its bind. It goes on counting, whatever its group and owners then state."""

    queue: str
    priority: int = 0  # its job's
    preemptible: bool | None = None  # these three as in `Lifecycle`, with the group's values merged in
    kai_preemptible: bool | None = None
    cooldown: float | None = None
    minimum: int | None = None  # its gang's `min_member`; None for a pod that was in no gang
    role_minimum: int = 0
    sub_gangs: tuple[tuple[str, int, int], ...] = ()  # those above it: name, least pods, least children
    evicted_whole: bool = False  # as in `Group`
    leads: bool = False  # these two as in `Task`
    owner_pod: str = ""


class Task(Value, frozen=True):
    key: str  # namespace/name
    uid: str
    namespace: str
    requirements: PodRequirements
    created: float = 0.0
    labels: Labels = {}
    ours: bool = True  # this scheduler (and shard) places the pod, and may evict it
    foreign: bool = False  # names another scheduler, so is charged only to a queue that it names

    # The group's priority, queue and node pool, where set, override these.
    priority: int = 0
    queue: str | None = None
    default_queue: str | None = None  # where nothing names a queue; goes before the setting
    node_pool: str | None = None
    group: str | None = None  # namespace/name
    role: str = ""
    sub_gang: str = ""  # KAI's leaf subgroup
    replica: str = ""  # the pods of a gang that share this start and go together, as do a Ray replica's hosts
    hosts: int = 0  # how many pods its replica has, if its owner says
    rank: int = 0  # higher goes first inside its group
    leads: bool = False  # its gang cannot work without it, as with a Spark driver or a Ray head
    owner_pod: str = ""  # the name of the pod that owns it, which then leads too
    followers: "tuple[Followers, ...]" = ()  # the pods that are created only once this one is placed or ready
    follows: str = ""  # names the set of followers that the pod would belong to
    is_placeholder: bool = False  # stands for a follower or a replacement that does not exist yet
    controller: str = ""  # names the controller that would replace it, if there is one
    retries: int | None = None  # how many evicted pods that controller would still replace; None: any number

    lifecycle: Lifecycle = Lifecycle()
    grace_period: int = DEFAULT_GRACE_PERIOD  # terminationGracePeriodSeconds
    mounts: tuple[Mount, ...] = ()
    claims: tuple[str, ...] = ()  # the key of each of `requirements.claims`; empty for one not made yet
    # Why the pod cannot be tried: a reason up to ClaimMissing. GroupMissing is for an unseen owner.
    obstacle: PendingStatus | None = None
    has_unread_owner: bool = False  # so its queue may not be the right one yet
    queue_gated: bool = False  # its only scheduling gate is Volcano's, which this scheduler lifts

    node: str | None = None
    nominated_node: str | None = None
    phase: Phase = Phase.PENDING
    kubelet_refusal: str | None = None  # why the kubelet failed it at admission, if the node is at fault
    ready: bool | None = None  # None: it has no Ready condition
    scheduled: float | None = None
    started: float | None = None
    ended: float | None = None  # when the last container of a finished pod ended
    eviction: str | None = None  # the reason, once Moorage or Kubernetes has begun to evict it
    deleted: float | None = None  # the deletion timestamp, which is when the grace period ends

    # Recorded at bind, and read only from a bound pod.
    bound_as: BoundAs | None = None  # `queue`, `priority` and `lifecycle` have its values
    bind_mark: bool = False  # the pods that were started with it may not all have been bound
    cards: tuple[str, ...] = ()
    zones: ZoneAmounts | None = None
    extended_claim: str | None = None  # the claim that its scheduler made for its extended resources
    promised_end: float | None = None  # the expected end on which the pod was backfilled into held room
    in_turn: bool = False  # started above its queue's share, because past usage made it the queue's turn
    from_manifest: bool = False  # no API server has seen the pod, so nothing can have been recorded
    holds_card: str | None = None  # the card for which this pod is the holder

    @property
    def name(self) -> str:
        return self.key[len(self.namespace) + 1 :]

    def shares_by(self, protocol: SharingProtocol) -> bool:
        return self.requirements.share is not None and self.requirements.share.protocol is protocol

    @property
    def finished(self) -> bool:
        return self.phase in _FINISHED


class Followers(Value, frozen=True):
    """`count` pods like `template` will exist, those with its `follows` that exist already included."""

    template: Task
    count: int
    note: str = ""  # set if no owner describes them, and shown in the leader's status
