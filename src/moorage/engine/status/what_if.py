"""Tries a waiting job as it would be after some change, then undoes the change. Used by `Remedies`."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from moorage.engine.cache.job_cache import JobCache
from moorage.engine.eviction.solver import Solver
from moorage.engine.loop.enqueue import GroupAdmission
from moorage.engine.placement.allocate import Allocator
from moorage.engine.placement.obstacles import obstacle_of
from moorage.engine.queues.limits import LimitViolation
from moorage.engine.state.changes import Changes
from moorage.engine.state.records import JobInfo, PodInfo, QueueInfo
from moorage.model.groups import Group
from moorage.model.queues import Queue
from moorage.model.requirements import PodRequirements
from moorage.model.settings import Borrowing
from moorage.model.tasks import Task


@dataclass(eq=False)
class WhatIf:
    job: JobInfo
    jobs: JobCache
    allocator: Allocator
    solver: Solver

    def __post_init__(self) -> None:
        self.gangs, self._cluster = self.allocator.gangs, self.allocator.gangs.cluster

    def starts(self) -> bool:
        """True if the job's minimum, or its next pods beyond that, would fit now without evictions."""
        job = self.job
        if not job.pending or obstacle_of(job, self.gangs):
            return False
        with self._cluster.trial():
            return bool(self.allocator.attempt(job).allocations)

    def victims(self) -> int:
        """Return how many pods the job would evict in order to start, or 0 if it could not."""
        return len(self.victim_pods())

    def victim_pods(self) -> list[PodInfo]:
        pods = self.gangs.select(self.job, {})
        plan = self.solver.plan(self.job, pods) if pods else None
        return [alloc.pod for alloc, _ in plan.victims] if plan else []

    def starts_with_tasks(self, edit: Callable[[Task], Task]) -> bool:
        with self._tasks(edit):
            return self.starts()

    def starts_with_requirements(self, edit: Callable[[PodRequirements], PodRequirements]) -> bool:
        return self.starts_with_tasks(lambda task: replace(task, requirements=edit(task.requirements)))

    def starts_with_group(self, group: Group) -> bool:
        with self.with_group(group):
            return self.starts()

    def starts_without(self, others: Iterable[JobInfo]) -> bool:
        cluster = self._cluster
        with cluster.trial():
            for alloc in [alloc for other in others for alloc in other.allocations.values()]:
                cluster.deallocate(alloc)
            return self.starts()

    def starts_with_queue(self, queue: QueueInfo, spec: Queue) -> bool:
        with self.with_queue(queue, spec):
            return self.starts()

    @contextmanager
    def with_queue(self, queue: QueueInfo, spec: Queue) -> Iterator[None]:
        before, queue.spec = queue.spec, spec
        try:
            yield
        finally:
            queue.spec = before

    def violation(self) -> LimitViolation | None:
        """Return the queue limit or quota that the job fails on, if it does."""
        with self._cluster.trial():
            failures = self.allocator.attempt(self.job).failures
        return (failures[-1].violation or failures[-1].model_violation) if failures else None

    def starts_with_borrowing(self, borrowing: Borrowing) -> bool:
        queues = self._cluster.queues
        before, queues.settings = queues.settings, replace(queues.settings, borrowing=borrowing)
        try:
            return self.starts()
        finally:
            queues.settings = before

    def with_fields(self, **fields: object) -> AbstractContextManager[None]:
        """Temporarily set fields that groups and pods both have: on the job's group, or else on its pods."""
        if group := self.job.group:
            return self.with_group(replace(group, **fields))
        return self._tasks(lambda task: replace(task, **fields))

    @contextmanager
    def _tasks(self, edit: Callable[[Task], Task]) -> Iterator[None]:
        """Temporarily edit every waiting pod of the job."""
        jobs = self.jobs
        waiting = {pod: pod.task for pod in self.job.pods.values() if pod.allocation is None}
        with self._unnoticed():
            try:
                for pod, task in waiting.items():
                    jobs.update_task(pod, edit(task))
                yield
            finally:
                for pod, task in waiting.items():
                    jobs.update_task(pod, task)

    @contextmanager
    def with_group(self, group: Group) -> Iterator[None]:
        before = self.job.group
        with self._unnoticed():
            try:
                self.jobs.redefine(self.job, group)
                yield
            finally:
                self.jobs.redefine(self.job, before)

    @contextmanager
    def _unnoticed(self) -> Iterator[None]:
        """Hide a temporary edit from the loop, which would retry the job and give up the job's hold.

        The job's shapes are kept alive meanwhile, since its class and its statuses are keyed by them.
        """
        shapes = self._cluster.shapes
        kept = [shapes.acquire(each.requirements) for each in {pod.shape for pod in self.job.pods.values()}]
        revision, changes, self.jobs.changes = self.job.revision, self.jobs.changes, Changes()
        try:
            yield
        finally:
            self.job.revision, self.jobs.changes = revision, changes
            self.gangs.forget(self.job)
            for shape in kept:
                shapes.release(shape)


@dataclass(eq=False)
class AdmissionWhatIf(WhatIf):
    """For a group that has no pods yet, and so "starts" by being admitted."""

    admission: GroupAdmission

    def starts(self) -> bool:
        return self.violation() is None

    def violation(self) -> LimitViolation | None:
        return self.admission.violation(self.job)


def largest(below: int, works: Callable[[int], bool]) -> int:
    """Return the largest number in [1, below) that works, or 0. All smaller numbers must work too."""
    if below < 2 or not works(1):
        return 0
    return bisect_left(range(below), True, lo=2, key=lambda number: not works(number)) - 1
