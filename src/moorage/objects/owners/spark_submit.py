"""The executor that a driver from a plain `spark-submit` is expected to create first.

Spark keeps the executors' size in a ConfigMap that can hold credentials, so only the driver's pod is read.
"""

from moorage.objects import keys
from moorage.objects.context import ParseIssues
from moorage.objects.core.requests import pod_demand
from moorage.objects.scalars import quoted
from moorage.objects.wire.meta import ResourceList
from moorage.objects.wire.pod import Affinity, Container, Pod, PodSpec, PodStatus, Requirements, Toleration
from moorage.resources import Quantity
from moorage.resources.names import CPU, EPHEMERAL_STORAGE, MEMORY, is_extended

# A driver that is larger than this is sized for its own work, and says little about its executors.
_MOST_ASSUMED = {CPU: Quantity("4"), MEMORY: Quantity("16Gi")}

STATED = f"that includes one Spark executor, as in its annotation {keys.EXECUTOR_REQUESTS}"
ASSUMED = f"that includes one Spark executor, whose size is assumed since it has no {keys.EXECUTOR_REQUESTS}"


def parse_requests(text: str) -> ResourceList:
    """Parse a list such as `cpu=4,memory=8Gi`. `none` is for a driver that creates no executors."""
    requests: ResourceList = {}
    for entry in () if text.strip() == "none" else text.split(","):
        name, equals, amount = (part.strip() for part in entry.partition("="))
        if not (equals and (name in (CPU, MEMORY, EPHEMERAL_STORAGE) or is_extended(name))):
            raise ValueError(f"{quoted(entry)} is not a request such as cpu=4 or nvidia.com/gpu=1")
        requests[name] = amount
    issues = ParseIssues()
    pod_demand(PodSpec(containers=(_container(requests),)), PodStatus(), issues)
    if issues.obstacle:
        raise ValueError(issues.obstacle.message)
    return requests


def assumed_requests(driver: Pod) -> ResourceList:
    """Return the driver's own CPU and memory, since Spark's defaults are the same for both roles."""
    asked = pod_demand(driver.spec, PodStatus(), ParseIssues()).request()
    return {name: str(min(asked[name], most)) for name, most in _MOST_ASSUMED.items() if asked.get(name)}


def executor_spec(driver: PodSpec, requests: ResourceList) -> PodSpec:
    """Describe an executor on the driver's kind of node, or on any node if it needs devices."""
    containers = (_container(requests),)
    if any(map(is_extended, requests)):
        tolerated = (
            Toleration(name, "Exists", effect="NoSchedule") for name in filter(is_extended, requests)
        )
        return PodSpec(containers=containers, tolerations=(*driver.tolerations, *tolerated))
    return PodSpec(
        containers=containers,
        node_selector=driver.node_selector,
        affinity=driver.affinity and Affinity(driver.affinity.node_affinity),
        tolerations=driver.tolerations,
    )


def _container(requests: ResourceList) -> Container:
    return Container(
        "executor", Requirements(requests, {n: requests[n] for n in filter(is_extended, requests)})
    )
