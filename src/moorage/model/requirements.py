"""What a pod requires of a node. Pods with equal requirements share one shape in the engine."""

from moorage.model.dra import ClaimSpec
from moorage.model.gpus import Share
from moorage.model.node_access import NodeAccess
from moorage.model.nodes import Effect, Taint
from moorage.model.numa import NumaPolicy, NumaRequirements
from moorage.model.selectors import NodeTerm, Selector
from moorage.model.value import Key
from moorage.resources import Resources


class Toleration(Key, frozen=True):
    key: str = ""  # empty: every key
    value: str | None = None  # None: every value (`Exists`)
    effect: Effect | None = None  # None: every effect

    def tolerates(self, taint: Taint) -> bool:
        matches = self.key in ("", taint.key) and self.value in (None, taint.value)
        return matches and self.effect in (None, taint.effect)


class NodePreference(Key, frozen=True):
    weight: int
    term: NodeTerm


class HostPort(Key, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty: every address


class PodTerm(Key, frozen=True):
    """A pod affinity or anti-affinity term, with `matchLabelKeys` and the default namespace filled in."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class PodPreference(Key, frozen=True):
    weight: int  # negative for anti-affinity
    term: PodTerm


class Spread(Key, frozen=True):
    """A topology spread constraint, with `matchLabelKeys` already in the selector."""

    topology_key: str
    selector: Selector | None  # None matches no pod
    max_skew: int = 1
    required: bool = True  # `DoNotSchedule`
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class NodeRequirements(Key, frozen=True):
    """The constraints that depend on nothing but the node itself."""

    selector: Selector = Selector()
    affinity: tuple[NodeTerm, ...] | None = None  # alternatives; None if not stated
    preferences: tuple[NodePreference, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    features: frozenset[str] = frozenset()  # that the node must declare
    access: NodeAccess | None = None  # set only in a shape, since it depends on the pod's group and queue


class PeerRequirements(Key, frozen=True):
    """The constraints that depend on where other pods are."""

    ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferences: tuple[PodPreference, ...] = ()
    spread: tuple[Spread, ...] = ()
    exclusive: tuple[PodTerm, ...] = ()  # those of the terms above that stand for `exclusive-topology`


class PodRequirements(Key, frozen=True):
    request: Resources  # as the kubelet counts it, with `pods: 1`
    share: Share | None = None
    node: NodeRequirements = NodeRequirements()
    peers: PeerRequirements | None = None  # None if the pod has no such constraint
    numa: NumaRequirements | None = None  # None if no container requests a resource that zones can align
    numa_policy: NumaPolicy | None = None  # the node must have this policy
    claims: tuple[ClaimSpec, ...] = ()
