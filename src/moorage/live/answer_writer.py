"""Leaves the answer to `moorage why` on each waiting job, for owners who may not read the whole cluster."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.engine.state.records import JobInfo
from moorage.kube.client import MERGE_PATCH, METADATA_ONLY, Client
from moorage.live.informers import Informers, Wire
from moorage.live.observer import Observer
from moorage.live.paths import path_of
from moorage.live.tenants import NameHider
from moorage.live.write_queue import WriteQueue
from moorage.model.format import format_time
from moorage.model.groups import Dialect
from moorage.model.statuses import GroupStatus, PendingPod, Status
from moorage.objects.keys import WHY
from moorage.objects.kinds import POD, VOLCANO_GROUP, Kind
from moorage.objects.writes.answers import WrittenAnswer, answer_patch, read_answer

FIRST_AFTER = 3.0  # seconds; most jobs start sooner, and need no answer
REFRESH_AFTER = 30.0
POLL = 1.0
MOST_PER_SECOND = 10
PAUSE_FACTOR = 20  # the pause after an answer over the time that it took, so answers take 5% of a core
BIND_WAIT = 5.0
ROUND = 5.0  # seconds after which the due jobs are listed again, so that a new one is not behind a backlog

_Subject = tuple[Kind, str]


class AnswerWriter(Observer):
    """A job's answer is on its first waiting pod or, while it has no pods, on its Volcano PodGroup."""

    def __init__(
        self, client: Client, informers: Informers, engine: Engine, hider: NameHider, idle: asyncio.Event
    ) -> None:
        self._client, self._engine, self._hider, self._idle = client, engine, hider, idle
        self._catalog = informers.catalog
        self._writes = WriteQueue("an answer", 1, idle, max_wait=30.0, per_second=2 * MOST_PER_SECOND)
        self._due: dict[str, float] = {}  # by job: when to work out its answer
        self._answered: dict[str, float] = {}  # by job: `_changed_at` as of its last answer
        self._changed_at = 0.0
        informers.on_wire.append(self._stored_changed)

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        now = time.monotonic()
        for status in statuses:
            if isinstance(status, PendingPod) and status.task.ours:
                key = status.job
            elif isinstance(status, GroupStatus) and status.pending_status and status.group.ours:
                key = status.group.key
            else:
                continue
            self._due[key] = min(self._due.get(key, math.inf), now + FIRST_AFTER)
        self._changed_at = now

    async def run(self) -> None:
        for kind in (POD, VOLCANO_GROUP):
            for key, stored in self._catalog.objects(kind).items():
                self._stored_changed(kind, key, stored)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._writes.run())
            while True:
                await asyncio.sleep(POLL)
                ends_at = time.monotonic() + ROUND
                for key in self._in_turn():
                    await self._answer_slowly(key)
                    if time.monotonic() > ends_at:
                        break

    def _in_turn(self) -> Iterator[str]:
        """Yield the jobs that are due. Namespaces take turns, so that one's backlog delays no other."""
        now, by_namespace = time.monotonic(), dict[str, list[str]]()
        due = [
            key for key, at in self._due.items() if at <= now and self._answered.get(key) != self._changed_at
        ]
        for key in sorted(due, key=lambda key: (key in self._answered, self._due[key])):
            by_namespace.setdefault(key.partition("/")[0], []).append(key)
        return filter(None, chain.from_iterable(zip_longest(*by_namespace.values())))

    async def _answer_slowly(self, key: str) -> None:
        if not self._subject(key):
            self._forget(key)
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(BIND_WAIT):
                await self._idle.wait()
        began = time.perf_counter()
        self._answer(key)
        await asyncio.sleep(max((time.perf_counter() - began) * PAUSE_FACTOR, 1 / MOST_PER_SECOND))

    def _answer(self, key: str) -> None:
        job, subject = self._job(key), self._subject(key)
        if job is None or subject is None:
            return
        self._due[key], self._answered[key] = time.monotonic() + REFRESH_AFTER, self._changed_at
        found = self._engine.explain_published(job)
        if not (found and (status := found.pending_status)):
            return
        texts = found.standing, found.facts, found.remedies
        standing, facts, remedies = (tuple(self._hider.text(text, key) for text in each) for each in texts)
        first = job.pods[subject[1]].published if subject[0] is POD else None
        start = status.estimated_start if first and first.estimated_start != status.estimated_start else None
        answer = WrittenAnswer(
            (first or status).reason, standing, facts, remedies, format_time(start) if start else ""
        )
        self._writes.put(subject, partial(self._write, subject, answer if any(texts) else None))

    def _forget(self, key: str) -> None:
        del self._due[key]
        self._answered.pop(key, None)

    def _job(self, key: str) -> JobInfo | None:
        """Return the waiting job with this key. A lone pod and a group can have the same one."""
        jobs = self._engine.jobs
        pod = jobs.pods.get(key)
        return pod.job if pod and pod.allocation is None and not pod.job.is_gang else jobs.gangs.get(key)

    def _subject(self, key: str) -> _Subject | None:
        """Return the object that is to have the job's answer, or None if the job does not wait."""
        if (job := self._job(key)) is None:
            return None
        if job.pods:
            waiting = (each for each, pod in job.pods.items() if pod.published and self._waits(POD, each))
            return (POD, first) if (first := min(waiting, default=None)) else None
        is_ours = (
            job.group and job.group.dialect is Dialect.VOLCANO and not self._engine.cluster.settings.coexist
        )
        return (VOLCANO_GROUP, key) if is_ours and self._waits(VOLCANO_GROUP, key) else None

    def _waits(self, kind: Kind, key: str) -> bool:
        stored = self._catalog.get(kind, key)
        if stored is None or kind is POD:
            return stored is not None and not stored.spec.node_name
        return stored.status.get("phase") in (None, "", "Pending")

    def _stored_changed(self, kind: Kind, key: str, wire: Wire | None) -> None:
        """Remove the answer from an object that no longer waits."""
        has_answer = wire is not None and WHY in wire.metadata.annotations and kind in (POD, VOLCANO_GROUP)
        if has_answer and not self._waits(kind, key):
            self._writes.put((kind, key), partial(self._write, (kind, key), None))

    async def _write(self, subject: _Subject, answer: WrittenAnswer | None) -> None:
        kind, key = subject
        if (stored := self._catalog.get(kind, key)) is None:
            return
        answer, last = answer if self._waits(kind, key) else None, read_answer(stored.metadata)
        if answer is None and WHY not in stored.metadata.annotations:
            return
        if answer and last and replace(last, at="") == answer:
            return
        patch = answer_patch(stored.metadata.uid, answer and replace(answer, at=format_time(time.time())))
        # A pod's status subresource takes annotations too, and passes no webhook for pods.
        path = path_of(kind, key, "status" if kind is POD else "")
        await self._client.request("PATCH", path, patch, content_type=MERGE_PATCH, accept=METADATA_ONLY)
