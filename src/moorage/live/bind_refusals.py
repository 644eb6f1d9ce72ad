"""Finds out, by dry-run Bindings, whether a policy refuses a job's binds, and when it no longer does.

The engine lets such a job evict nobody, since the victims would be lost for nothing. A policy may let
every dry run pass. Once that is suspected, each is followed by a real Binding that cannot succeed.
"""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from moorage.kube.client import Client
from moorage.kube.rate_limit import Backoff, RateLimit
from moorage.live import pod_writes
from moorage.live.informers import Informers
from moorage.live.observer import Observer
from moorage.model.events import BindAllowed, BindRefused, EventSink
from moorage.model.nodes import Node
from moorage.model.tasks import Task

log = logging.getLogger(__name__)

IN_FLIGHT = 32
CHECK_FOR = 10.0  # seconds; then the rest of a gang goes unchecked, so that a slow server stalls no plan
FIRST_PROBE, LONGEST_PROBE = 1.0, 30.0  # seconds between one job's probes
PROBES_PER_SECOND = 10  # of all jobs together
FIRST_DISTRUST = 60.0  # seconds for which a check that passes is not believed, if none has been refused


@dataclass(slots=True)
class _RefusedJob:
    """A job's latest refusal. It outlasts `BindAllowed`, so that the waits grow from one to the next."""

    task: Task
    node: str
    reported: str = ""  # the cause in the last Event
    stands: bool = False  # the engine has had no `BindAllowed` since
    confirmed: bool = False  # a check was refused too, so one that passes shows a change
    since: float = 0.0
    distrust: float = FIRST_DISTRUST
    other_node: str | None = None  # where a dry run passed while `node` was refused


class BindRefusals:
    """Sends the engine `BindRefused`, and later `BindAllowed` for the same job."""

    def __init__(
        self, client: Client, informers: Informers, observers: list[Observer], send_to_engine: EventSink
    ) -> None:
        self._client = client
        self._informers = informers
        self._observers = observers
        self._send_to_engine = send_to_engine
        self._by_job: dict[str, _RefusedJob] = {}
        self._unconfirmed = 0  # how many refusals of real binds no dry run has reproduced
        self._new_jobs: asyncio.Queue[str] = asyncio.Queue()
        self._slots = asyncio.Semaphore(IN_FLIGHT)
        self._rate = RateLimit(PROBES_PER_SECOND, PROBES_PER_SECOND)

    def note(self, task: Task, node: str, cause: str, *, dry_run: bool = False) -> None:
        """Tell the engine that a policy refused to bind the pod to the node, and start probing."""
        job = task.group or task.key
        if job not in self._by_job:
            self._by_job[job] = _RefusedJob(task, node)
            self._new_jobs.put_nowait(job)
        refused = self._by_job[job]
        refused.task, refused.node = task, node
        if not refused.stands:
            refused.stands, refused.confirmed, refused.since = True, dry_run, time.monotonic()
            self._unconfirmed += not dry_run
            if refused.reported != cause:
                refused.reported = cause
                log.warning("%s evicts nobody while its binds are refused: %s", job, cause)
                for observer in self._observers:
                    observer.bind_refused(task, node, cause)
        self._send_to_engine([BindRefused(task.key, task.uid, job, node, cause)])

    async def refuses_any(self, nominees: Sequence[tuple[Task, str]]) -> bool:
        """True if a policy refuses to bind one of the pods to its node. An outage is no refusal."""
        deadline = time.monotonic() + CHECK_FOR
        denials: list[tuple[Task, str, str]] = []

        async def check(task: Task, node: str) -> None:
            async with self._slots:
                if not denials and time.monotonic() < deadline:
                    answer = await self._ask(task, node)
                    if answer and answer.denied:
                        denials.append((task, node, answer.cause))

        await asyncio.gather(*(check(task, node) for task, node in nominees))
        for task, node, cause in denials:
            self.note(task, node, cause, dry_run=True)
        return bool(denials)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._follow(await self._new_jobs.get()))

    async def _follow(self, job: str) -> None:
        """Probe the job's refusals, ever less often, until its refused pod is bound or gone."""
        refused, backoff = self._by_job[job], Backoff(FIRST_PROBE, LONGEST_PROBE)
        while (task := self._informers.current(refused.task)) and task.node is None and task.deleted is None:
            if refused.stands and (node := await self._accepting_node(refused)):
                refused.stands = False
                log.info("%s may evict again, as a bind to %s would be accepted", job, node)
                self._send_to_engine([BindAllowed(job, node)])
            await asyncio.sleep(backoff.delay())
        del self._by_job[job]
        if refused.stands:
            self._send_to_engine([BindAllowed(job)])

    async def _accepting_node(self, refused: _RefusedJob) -> str | None:
        """Return a node where the pod's bind would be accepted: the refused node, or else one other."""
        task, node = refused.task, refused.node
        await self._rate.acquire()
        answer = await pod_writes.dry_run_bind(self._client, task, node)
        if answer and answer.denied and not refused.confirmed:
            self._unconfirmed -= 1
        elif answer is None and self._unconfirmed:
            answer = await pod_writes.stale_bind(self._client, task, node)
        if answer is None:
            return node if refused.confirmed or _has_waited(refused) else None
        if not answer.denied:
            return None
        refused.confirmed = True
        others = list(self._informers.all(Node).keys() - {node})
        if not others:
            return None
        other = refused.other_node if refused.other_node in others else random.choice(others)
        await self._rate.acquire()
        refused.other_node = None if await self._ask(task, other) else other
        return refused.other_node

    async def _ask(self, task: Task, node: str) -> pod_writes.Refused | None:
        answer = await pod_writes.dry_run_bind(self._client, task, node)
        if self._unconfirmed and not (answer and answer.denied):
            return await pod_writes.stale_bind(self._client, task, node)
        return answer


def _has_waited(refused: _RefusedJob) -> bool:
    """True once a job that only real binds show as refused may try again. Each time, the next wait doubles.

    A webhook may refuse what no check has, such as an annotation, and each try then costs victims.
    """
    if time.monotonic() < refused.since + refused.distrust:
        return False
    refused.distrust *= 2
    return True
