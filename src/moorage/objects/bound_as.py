"""The annotation that records a pod's queue, priority, preemptibility and gang's minimums at its bind."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from moorage.model.tasks import BoundAs, Task
from moorage.objects.context import ParseContext
from moorage.objects.core.priorities import highest_priority


class _Record(msgspec.Struct, rename="camel", omit_defaults=True):
    queue: str
    priority: int = 0
    preemptible: bool | None = None
    kai_preemptible: bool | None = None
    cooldown: float | None = None
    minimum: int | None = None
    role_minimum: int = 0
    sub_gangs: tuple[tuple[str, int, int], ...] = ()
    evicted_whole: bool = False
    leads: bool = False
    owner_pod: str = ""


@lru_cache(maxsize=1024)
def format_bound_as(bound_as: BoundAs) -> str:
    return msgspec.json.encode(_Record(**msgspec.structs.asdict(bound_as))).decode()


@lru_cache(maxsize=1024)
def parse_bound_as(text: str) -> BoundAs:
    try:
        record = msgspec.json.decode(text, type=_Record)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error).replace("`", "")) from None
    if not record.queue or record.priority < -(2**31):
        raise ValueError("it needs a queue, and a priority of 32 bits")
    return BoundAs(**msgspec.structs.asdict(record))


def as_bound(task: Task, bound_as: BoundAs, context: ParseContext) -> Task:
    """Return the task with the recorded values in place of those that its owners now state."""
    if bound_as.priority > task.priority:
        # A pod that is created on a node brings its own record, which must grant no more than a class could.
        most = max(task.priority, highest_priority(context))
        bound_as = replace(bound_as, priority=min(bound_as.priority, most))
    queue, priority, preemptible, kai_preemptible, cooldown, *_ = msgspec.structs.astuple(bound_as)
    lifecycle = task.lifecycle
    if (lifecycle.preemptible, lifecycle.kai_preemptible, lifecycle.cooldown) != (
        preemptible,
        kai_preemptible,
        cooldown,
    ):
        lifecycle = replace(
            lifecycle, preemptible=preemptible, kai_preemptible=kai_preemptible, cooldown=cooldown
        )
    return replace(task, bound_as=bound_as, queue=queue, priority=priority, lifecycle=lifecycle)
