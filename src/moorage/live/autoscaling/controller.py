"""Keeps stand-in pods, ProvisioningRequests and the marks on nodes in step with the engine."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from moorage.engine.state.records import JobInfo
from moorage.live.autoscaling.context import Context
from moorage.live.autoscaling.kept_nodes import reconcile_node_marks
from moorage.live.autoscaling.provisioning import ProvisioningRequests
from moorage.live.autoscaling.stand_ins import StandIns
from moorage.live.observer import Observer
from moorage.model.gpus import SharingProtocol
from moorage.model.statuses import PendingPod, Status
from moorage.model.tasks import Task

log = logging.getLogger(__name__)

PERIOD = 2.0  # autoscalers look about every ten seconds
PAUSE_FACTOR = 5  # the least pause after a pass, over the time that it took
LONGEST_PAUSE = LONGEST_SETTLING = 30.0
SYNC_TIMEOUT = 2.0


class Autoscaling(Observer):
    """Every replica runs `follow`. A leader awaits `catch_up`, and then runs `run`.

    `conditions_changed` is called when `asks_for` may give other answers.
    """

    def __init__(
        self, context: Context, stand_in_namespace: str, conditions_changed: Callable[[], None]
    ) -> None:
        self._context, self._engine = context, context.engine
        self._conditions_changed = conditions_changed
        self._stand_ins = StandIns(context, stand_in_namespace)
        self._requests = ProvisioningRequests(context)
        self._jobs: dict[JobInfo, None] = {}  # the gangs and sharers that may lack nodes
        self._covered: set[JobInfo] = set()
        self._uncovered: set[JobInfo] = set()  # gangs that would have a request, if requests worked
        self._had_stand_ins = False

    def asks_for(self, task: Task) -> bool:
        """True if a stand-in or a request asks for the pod's node, so that its condition must not."""
        pod = self._engine.jobs.pods.get(task.key)
        if pod is None or not self._context.is_enabled:
            return False
        return self._requests.covers(pod.job) or (_is_sharer(task) and self._stand_ins.is_possible)

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        pods = self._engine.jobs.pods
        for status in statuses:
            pod = pods.get(status.task.key) if isinstance(status, PendingPod) else None
            if pod and (pod.job.is_gang or _is_sharer(pod.task)):
                self._jobs[pod.job] = None

    async def follow(self) -> None:
        await asyncio.gather(self._stand_ins.follow(), self._requests.watcher.run())

    async def catch_up(self) -> None:
        """Return once it is known whether requests work, since that decides the first conditions."""
        with suppress(TimeoutError):
            async with asyncio.timeout(SYNC_TIMEOUT):
                await self._requests.watcher.synced.wait()
        self._requests.check_for_answers()

    async def run(self) -> None:
        # Until the engine has tried and diagnosed its jobs, all that the last leader wrote looks needless.
        settled_by = time.monotonic() + LONGEST_SETTLING
        await asyncio.sleep(PERIOD)
        while (self._engine.busy or self._engine.has_changes) and time.monotonic() < settled_by:
            await asyncio.sleep(PERIOD / 20)
        await asyncio.gather(_repeat(partial(reconcile_node_marks, self._context)), _repeat(self._ask))

    async def _ask(self) -> None:
        needs, is_enabled = self._engine.node_needs, self._context.is_enabled
        self._context.forget_old_failures()
        self._jobs = {job: None for job in self._jobs if job.pending}
        is_possible = is_enabled and (self._stand_ins.is_possible or self._requests.watcher.served)
        lacking = {job: tasks for job in self._jobs if is_possible and (tasks := needs.lacking_nodes(job))}
        await self._requests.reconcile(lacking)
        covered, has_stand_ins = set(filter(self._requests.covers, lacking)), self._stand_ins.is_possible
        # A gang's conditions are written before its request is tried, so a first refusal is a change too.
        uncovered = set(filter(needs.needs_all_at_once, lacking if self._requests.watcher.served else ()))
        uncovered -= covered
        if (covered, uncovered, has_stand_ins) != (self._covered, self._uncovered, self._had_stand_ins):
            self._covered, self._uncovered, self._had_stand_ins = covered, uncovered, has_stand_ins
            self._conditions_changed()
        others = (task for job, tasks in lacking.items() if job not in covered for task in tasks)
        await self._stand_ins.reconcile(filter(_is_sharer, others))


def _is_sharer(task: Task) -> bool:
    """Volcano's shares are resource requests, which autoscalers can see."""
    return task.shares_by(SharingProtocol.KAI)


async def _repeat(reconcile: Callable[[], Awaitable[None]]) -> None:
    while True:
        began = time.thread_time()
        try:
            await reconcile()
        except Exception:  # a tenant's odd pod must not stop the scheduler
            log.exception("cannot update what autoscalers see")
        await asyncio.sleep(min(max(PERIOD, (time.thread_time() - began) * PAUSE_FACTOR), LONGEST_PAUSE))
