"""Finds the bound pods that must go along with a pod of their gang, as the watches show them."""

from collections import Counter
from collections.abc import Collection

from moorage.live.informers import Informers
from moorage.live.pod_writes import LONGEST_REQUEST
from moorage.model.groups import Group
from moorage.model.tasks import Phase, Task


def is_active(task: Task) -> bool:
    """True if the pod is bound, and neither terminating nor finished."""
    return task.node is not None and task.deleted is None and not task.finished


def has_minimum(group: Group, pods: Collection[Task]) -> bool:
    roles = Counter(task.role for task in pods if is_active(task) or task.phase is Phase.SUCCEEDED)
    return roles.total() >= group.min_member and roles >= Counter(group.role_minimums)


def peers_to_release(informers: Informers, faulty: Task) -> list[Task]:
    """Return the pods bound along with `faulty`, if their gang cannot do without it."""
    group = informers.all(Group).get(faulty.group or "")
    tasks = informers.all(Task).values()
    peers = [task for task in tasks if task.group == faulty.group and task.uid != faulty.uid]
    if group is None or (not group.evicted_whole and has_minimum(group, peers)):
        return []
    since = (faulty.scheduled or 0.0) - LONGEST_REQUEST
    return [task for task in peers if is_active(task) and (task.scheduled or 0.0) >= since]


def inseparable_peers(informers: Informers, victim: Task) -> list[Task]:
    """Return the other bound pods of the victim's group, if that lets no pod be evicted alone."""
    group = informers.all(Group).get(victim.group or "")
    if group is None or not group.evicted_whole:
        return []
    tasks = informers.all(Task).values()
    return [task for task in tasks if task.group == group.key and task.uid != victim.uid and is_active(task)]
