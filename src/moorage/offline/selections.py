"""What commands take from an inventory without planning it."""

from collections.abc import Iterator, Mapping

from moorage.model.plan import UnboundPod
from moorage.model.queues import Queue
from moorage.model.reasons import ObjectWarning
from moorage.model.tasks import Task
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import KAI_QUEUE, POD, VOLCANO_QUEUE
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.pods import PodConditionUpdate
from moorage.offline.inventory import Inventory


def queues_of(inventory: Inventory) -> tuple[list[Queue], list[ObjectWarning]]:
    catalog = Catalog()
    queues = {
        event.key: event
        for kind in (VOLCANO_QUEUE, KAI_QUEUE)
        for wire in inventory.objects[kind].values()
        for event in catalog.put(kind, wire)
        if isinstance(event, Queue)
    }
    return list(queues.values()), [*inventory.warnings(), *catalog.warnings()]


def likely_scheduler_names(inventory: Inventory) -> set[str]:
    """Guess Moorage's scheduler names in a live cluster: all that pods use, except kube-scheduler's."""
    named = {pod.spec.scheduler_name for pod in inventory.each(POD, Pod)}
    return (named | {"moorage"}) - {"default-scheduler"}


def active_scheduler_names(inventory: Inventory) -> set[str]:
    """Return Moorage's own name, and each likely one under which a pod was bound or refused."""
    pods = inventory.each(POD, Pod)
    active = {pod.spec.scheduler_name for pod in pods if pod.spec.node_name or _scheduler_message(pod)}
    return likely_scheduler_names(inventory) & {"moorage", *active}


def unbound_pods(inventory: Inventory, tasks: Mapping[str, Task]) -> Iterator[UnboundPod]:
    for pod in inventory.each(POD, Pod):
        task = None if pod.spec.node_name else tasks.get(pod.metadata.key)
        if task and not task.finished and task.deleted is None:
            yield UnboundPod(task, pod.spec.scheduler_name, _scheduler_message(pod))


def _scheduler_message(pod: Pod) -> str:
    condition = PodConditionUpdate.of(pod)
    is_from_api_server = condition.reason == "SchedulingGated"
    return "" if is_from_api_server else condition.message or condition.reason
