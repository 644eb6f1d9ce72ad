"""Nodes, namespaces, priority and runtime classes, PDBs and quotas."""

from msgspec import field

from moorage.objects.wire.meta import LabelSelector, Object, ResourceList, Wire
from moorage.objects.wire.pod import Toleration


class Taint(Wire):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeCondition(Wire):
    type: str = ""
    status: str = ""


class NodeStatus(Wire):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    conditions: tuple[NodeCondition, ...] = ()
    declared_features: tuple[str, ...] = ()


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class Namespace(Object):
    pass


class PriorityClass(Object):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class Overhead(Wire):
    pod_fixed: ResourceList = {}


class RuntimeScheduling(Wire):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object):
    overhead: Overhead = field(default_factory=Overhead)
    scheduling: RuntimeScheduling = field(default_factory=RuntimeScheduling)


class BudgetSpec(Wire):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class BudgetStatus(Wire):
    observed_generation: int = 0
    disruptions_allowed: int | None = None
    current_healthy: int = 0
    desired_healthy: int = 0
    disrupted_pods: dict[str, str] = {}


class DisruptionBudget(Object):
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class Scope(Wire):
    scope_name: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class ScopeSelector(Wire):
    match_expressions: tuple[Scope, ...] = ()


class QuotaSpec(Wire):
    hard: ResourceList = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class QuotaStatus(Wire):
    hard: ResourceList = {}
    used: ResourceList = {}


class ResourceQuota(Object):
    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)


class OperatorSettings(Wire):
    runtime_class: str = ""


class CdiSettings(Wire):
    enabled: bool | None = None
    default: bool = False
    nri_plugin_enabled: bool = False


class ClusterPolicySpec(Wire):
    operator: OperatorSettings = field(default_factory=OperatorSettings)
    cdi: CdiSettings = field(default_factory=CdiSettings)


class ClusterPolicy(Object):
    """The configuration of NVIDIA's GPU Operator."""

    spec: ClusterPolicySpec = field(default_factory=ClusterPolicySpec)
