"""The loop between the cluster and the engine."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.engine.state import kernels
from moorage.engine.warmup import warm_up
from moorage.gc_tuning import collect_briefly, trim_heap
from moorage.kube.client import Client
from moorage.kube.errors import NotSent
from moorage.live.adoption import Adoption
from moorage.live.answer_writer import AnswerWriter
from moorage.live.autoscaling.context import Context
from moorage.live.autoscaling.controller import Autoscaling
from moorage.live.bill.keeper import BillKeeper
from moorage.live.bind_marks import BindMarks
from moorage.live.bind_refusals import BindRefusals
from moorage.live.binder import IN_FLIGHT, Binder
from moorage.live.built_in_queues import create_built_in_queues
from moorage.live.claims.allocation import ClaimAllocations
from moorage.live.claims.cleanup import ClaimCleanup
from moorage.live.claims.holders import DeviceHolders
from moorage.live.claims.lost_devices import LostDevices
from moorage.live.claims.writer import ClaimWriter
from moorage.live.dry_run import DryRun
from moorage.live.event_renewal import EventRenewal
from moorage.live.evictor import Evictor
from moorage.live.gpu_binding.kai import GpuBindingConfig, KaiCards
from moorage.live.gpu_binding.vgpu import VgpuCards
from moorage.live.gpu_binding.volcano import VolcanoCards
from moorage.live.groupers import GROUPERS, GrouperWait
from moorage.live.informers import Informers
from moorage.live.move_store import MoveStore
from moorage.live.object_warnings import WarningReporter
from moorage.live.observer import Observer
from moorage.live.partial_gangs import PartialGangs
from moorage.live.queue_gates import QueueGateLifter
from moorage.live.recorder import Recorder
from moorage.live.reporter import Reporter
from moorage.live.ring import Shard
from moorage.live.settings_file import SettingsFile
from moorage.live.sharding import Sharding, apply_node_selector
from moorage.live.status_record import StatusRecordWriter
from moorage.live.status_writer import StatusWriter
from moorage.live.tenants import NameHider
from moorage.live.usage_store import UsageStore
from moorage.live.volumes import Volumes
from moorage.model.decisions import Decision, Start
from moorage.model.events import Event
from moorage.model.settings import Settings
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import POD
from moorage.objects.moves import moves_record_beside
from moorage.objects.status_record import QueueRow, StatusRecord

log = logging.getLogger(__name__)

# The engine stays only a little ahead of the binds, so that an urgent pod never waits behind a backlog.
FULL_BACKLOG, LOW_BACKLOG = 6 * IN_FLIGHT, 2 * IN_FLIGHT
# A slice is one engine step. It blocks watches, probes and the Lease. A victim search counts as many pods.
PODS_PER_SLICE = 64
STATUSES_PER_SLICE = 40
STATUS_SLICES, STATUS_INTERVAL = 50, 0.1
SHORTEST_STATUS_PAUSE = 0.002
STATUS_BIND_WAIT = 0.05  # a status slice would delay the binds in flight, so it waits this long for them
PAUSED_POLL = 0.1


@dataclass(frozen=True, slots=True)
class Options:
    scheduler_names: frozenset[str]
    gpu_binding: GpuBindingConfig
    usage_record: str  # namespace/name of the ConfigMap that keeps past usage
    settings_file: SettingsFile | None = None
    dry_run: bool = False
    gang_timeout: float = 60.0
    event_ttl: float = 3600.0
    default_queue: str | None = None  # wins over the settings file
    node_labels: tuple[tuple[str, str], ...] = ()  # a node must have one of them, if there are any
    shard: Shard | None = None
    lease: str = "moorage"  # without a shard's index; it names this scheduler in what it writes
    stand_in_namespace: str = "moorage-stand-ins"
    bill_record: str | None = None  # namespace/name of the ConfigMap of the bill, if this process keeps one


class Driver:
    """Connects the informers, the engine and the writers.

    `follow` keeps the engine's cache current; on the leader, `lead` runs beside it to schedule and write.
    Call each once; both run until cancelled.
    """

    def __init__(self, client: Client, options: Options) -> None:
        self.client = client
        self.options = options
        from_file = options.settings_file.settings if options.settings_file else Settings()
        self.settings = self._with_flags(from_file)
        self.engine = Engine(self.settings)
        self.informers = Informers(client, Catalog(options.scheduler_names, live=True))
        self.informers.catalog.ignore(self.settings.ignored_resources)
        self.observers: list[Observer] = []
        self.holds_lease: Callable[[], bool] = lambda: True
        sinks = self.observers, self.send_to_engine
        self._refusals = BindRefusals(client, self.informers, *sinks)
        self.binder = Binder(client, self.informers, self.engine, self._refusals, *sinks)
        self._moves = MoveStore(client, moves_record_beside(options.usage_record), self.send_to_engine)
        self._moves.configure(self.settings.max_moves_per_hour)
        self.evictor = Evictor(
            client, self.informers, self.engine, self.binder, self._refusals, self._moves, *sinks
        )
        self._hider = NameHider(self.informers, self.engine)
        self._recorder = Recorder(client, self.binder.idle, self._hider)
        overcommits = self.engine.overcommits
        self._cards = KaiCards(client, self.informers, self.evictor, options.gpu_binding, overcommits)
        self._cards.cleanup.coexist = self.settings.coexist
        holders, claim_writer = (
            DeviceHolders(self.engine.cluster.claims.inventory.devices),
            ClaimWriter(client, self.informers),
        )
        self.informers.on_events.append(holders.observe)
        self.lost_devices = LostDevices(self.informers, self.engine, holders, self.evictor)
        self._claim_cleanup = ClaimCleanup(client, self.informers, self.engine, claim_writer)
        claims = ClaimAllocations(
            self.informers, claim_writer, holders, self._claim_cleanup, self.binder, self._refusals
        )
        self.binder.prebinds += (
            Volumes(client, self.informers),
            claims,
            self._cards,
            VolcanoCards(self.informers),
            VgpuCards(client, self.informers),
        )
        self._gates = QueueGateLifter(client, self.binder.idle)
        self.binder.prebinds.append(self._gates)
        self._writer = StatusWriter(client, self.informers, self.binder.idle)
        image = options.gpu_binding.holder.image
        self._autoscaling = Autoscaling(
            Context(client, self.informers, self.engine, options.lease, options.shard, image),
            options.stand_in_namespace,
            self._writer.reconcile_all,
        )
        self._sharding = options.shard and Sharding(options.shard, self.informers, self.send_to_engine)
        self._marks = BindMarks(client, self.binder.idle)
        self.write_queues = (
            self._marks.write_queue,
            *self._writer.write_queues,
            *self._recorder.write_queues,
            self._gates.write_queue,
        )
        self.deciding = False
        self._warnings = WarningReporter(
            self.informers, self.engine, None if options.dry_run else self._recorder
        )
        names = options.scheduler_names
        self._usage = UsageStore(client, options.usage_record, names, self.engine, self._restore_usage)
        self._usage.set_enabled(self.settings.usage_half_life > 0)
        self._bill = None
        if key := options.bill_record:
            labels, age = options.node_labels, lambda: self.oldest_event_age
            self._bill = BillKeeper(client, key, self.informers, self.engine, labels, self.observers, age)
            self.observers.append(self._bill)
        self._inbox: list[Event] = []
        self._inbox_since = 0.0
        self._wake = asyncio.Event()
        self._sleeps_until: float | None = None
        self._stepped = asyncio.Event()
        if GROUPERS.keys() & names:
            self.informers.on_events.append(GrouperWait(self.informers, names, self.send_to_engine).forward)
        else:
            self.informers.on_events.append(self.send_to_engine)
        self.informers.watchers[POD].is_consumer_busy = lambda: self.binder.backlog > IN_FLIGHT
        if options.dry_run:
            client.before_write = _refuse_write

    @property
    def oldest_event_age(self) -> float:
        """Seconds for which the oldest event has waited for the engine."""
        return time.monotonic() - self._inbox_since if self._inbox else 0.0

    def send_to_engine(self, events: list[Event]) -> None:
        if not self._inbox:
            self._inbox_since = time.monotonic()
        self._inbox += events
        self._wake.set()

    async def follow(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            # The kernels are loaded while the API server answers the first lists.
            loading = tasks.create_task(asyncio.to_thread(_load_kernels))
            tasks.create_task(self.informers.run(loading))
            await loading
            tasks.create_task(self._usage.follow())
            if not self.options.dry_run:
                tasks.create_task(self._autoscaling.follow())
            tasks.create_task(self._moves.follow())
            tasks.create_task(self._scheduling_loop())
            if self._bill:
                tasks.create_task(self._bill.follow())
            if self.options.settings_file:
                tasks.create_task(self.options.settings_file.follow(self.configure))
            await self.informers.synced.wait()
            tasks.create_task(collect_briefly())
            tasks.create_task(trim_heap())
            log.info("synced with %s", self.client.config.server)

    async def lead(self) -> None:
        await self.informers.synced.wait()
        await self._usage.catch_up()
        await self._moves.catch_up()
        async with self.binder.running(), asyncio.TaskGroup() as tasks:
            if self.options.dry_run:
                self.observers.append(DryRun())
            else:
                await self._autoscaling.catch_up()
                self._start_writers(tasks)
                self._step(0)  # the engine must know every pod that the cache does
                await asyncio.gather(self.evictor.gangs.resume(), self._claim_cleanup.resume())
            self.observers.append(self._warnings)
            self.deciding = True
            self._wake.set()
            try:
                await self._status_loop()
            finally:
                self.deciding = False

    async def drain(self) -> None:
        """Stop scheduling, and return once the gang binds and victim sets in progress are finished."""
        self.engine.count_usage(time.time())  # the engine counts nothing once it has stopped deciding
        self.deciding = False
        records = [each.flush() for each in (self._usage, self._bill) if each]
        await asyncio.gather(self.binder.drain(), self.evictor.drain(), *records)

    async def flush(self) -> None:
        """Return once the status and Events that are due have been written."""
        for write_queue in self.write_queues:
            await write_queue.flush()

    def configure(self, settings: Settings) -> None:
        self.settings = settings = self._with_flags(settings)
        self.send_to_engine([settings])
        # Even with no events, this makes the callers of `Informers.until` check the new settings.
        self.informers.publish(self.informers.catalog.ignore(settings.ignored_resources))
        self._writer.reconcile_all()
        self._moves.configure(settings.max_moves_per_hour)
        self._usage.set_enabled(settings.usage_half_life > 0)

    def _restore_usage(self, record: Event) -> None:
        """Apply the record at once, or the next write could replace it with the count of this engine."""
        self.send_to_engine([record])
        self._step(0)

    def _with_flags(self, settings: Settings) -> Settings:
        return replace(settings, default_queue=self.options.default_queue or settings.default_queue)

    def _may_decide(self) -> bool:
        return self.informers.up_to_date and self.holds_lease()

    def _start_writers(self, tasks: asyncio.TaskGroup) -> None:
        is_first_shard = self.options.shard is None or self.options.shard.index == 0
        reporter = Reporter(
            self._writer,
            self._recorder,
            self._hider,
            self._autoscaling.asks_for,
            lambda: self.settings,
            writes_queues=is_first_shard,
        )
        gangs = PartialGangs(
            self.informers, self.binder, self.evictor, self._marks, self.options.gang_timeout
        )
        self.observers += (reporter, self._recorder, self._marks, gangs, self._usage, self._gates)
        answers = AnswerWriter(self.client, self.informers, self.engine, self._hider, self.binder.idle)
        for background in (answers, self._autoscaling):
            self.observers.append(background)
            tasks.create_task(background.run())
        if is_first_shard:
            status_record = StatusRecordWriter(self.client, self.options.lease, self._status_record)
            self.observers.append(status_record)
            tasks.create_task(status_record.run())
        adoption = Adoption(self.client, self.engine, self.binder.idle)
        self.observers.append(adoption)
        tasks.create_task(adoption.run())
        for part in (self._claim_cleanup, self.lost_devices):
            self.observers.append(part)
            tasks.create_task(part.run())
        lasting = reporter.waiting, self._warnings.lasting
        tasks.create_task(EventRenewal(lasting, self._recorder.record, self.options.event_ttl).run())
        writers = (write_queue.run for write_queue in self.write_queues)
        loops = gangs.run, self.evictor.run, self._refusals.run, self._cards.cleanup.run
        for run in (*loops, self._usage.keep_saving, *writers):
            tasks.create_task(run())
        if self._bill:
            tasks.create_task(self._bill.keep_saving())
        tasks.create_task(create_built_in_queues(self.client, self.informers, lambda: self.settings))

    def _status_record(self) -> StatusRecord:
        queues = tuple(map(QueueRow.of, self.engine.queues()))
        return StatusRecord(self.options.scheduler_names, self.settings, self.options.node_labels, queues)

    async def _scheduling_loop(self) -> None:
        while True:
            self._wake.clear()
            # Until it is compiled, a kernel can take a second for one pod in a large cluster.
            pods = 1 if kernels.compiler.is_working else PODS_PER_SLICE
            self._step(pods if self.deciding and self._may_decide() else 0)
            await self._wait_for_work()

    def _step(self, pods: int) -> None:
        events, self._inbox = self._inbox, []
        if self._sharding:
            events = self._sharding.mark_events(events)
        if self.options.node_labels:
            events = apply_node_selector(events, self.options.node_labels)
        events = self._cards.observe(events)
        began = time.perf_counter()
        decisions = self.engine.step(events, time.time(), pods)
        seconds = time.perf_counter() - began
        self.binder.events_applied(events)
        if not self.options.dry_run:
            self._execute(decisions)
        for observer in self.observers:
            observer.events_applied(events)
            observer.stepped(decisions, seconds)
        self._stepped.set()

    def _execute(self, decisions: Sequence[Decision]) -> None:
        for decision in decisions:
            if isinstance(decision, Start):
                self.binder.submit(decision)
        self.evictor.submit(decisions)

    async def _wait_for_work(self) -> None:
        if not self.deciding:
            await self._wake.wait()
        elif not self._may_decide():
            await asyncio.sleep(PAUSED_POLL)
        elif self.binder.backlog >= FULL_BACKLOG:
            await self.binder.wait_for_backlog(LOW_BACKLOG)
        elif self.engine.busy:
            await asyncio.sleep(0)
        else:
            wake_at = self._sleeps_until = self.engine.wake_at
            with suppress(TimeoutError):
                async with asyncio.timeout(None if wake_at is None else max(wake_at - time.time(), 0.001)):
                    await self._wake.wait()

    async def _status_loop(self) -> None:
        while True:
            await self._stepped.wait()
            self._stepped.clear()
            await asyncio.sleep(STATUS_INTERVAL)
            self._warnings.report_new()
            # Bounded, so that a stream of changes to a few objects cannot keep the binds off the event loop.
            for _ in range(STATUS_SLICES):
                if not self.engine.has_changes:
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(STATUS_BIND_WAIT):
                        await self.binder.idle.wait()
                began = time.perf_counter()
                self._publish_status_slice()
                # A new pod needs several event loop iterations to reach its bind, behind whatever arrived
                # during the slice. `sleep(0)` would run another slice before each of those iterations.
                await asyncio.sleep(max(time.perf_counter() - began, SHORTEST_STATUS_PAUSE))
            if self.engine.has_changes:
                self._stepped.set()
            # Diagnosing a pending job can show that it fits after all, and publishing sets timers.
            if self.engine.busy or (self.engine.wake_at or math.inf) < (self._sleeps_until or math.inf):
                self._wake.set()

    def _publish_status_slice(self) -> None:
        statuses = self.engine.changes(STATUSES_PER_SLICE)
        if self._sharding:
            statuses = self._sharding.add_shard_notes(statuses)
        for observer in self.observers:
            observer.statuses_changed(statuses)


@cache
def _load_kernels() -> None:
    warm_up()
    if kernels.compiler.is_working:
        log.info("compiling the kernels in the background; until then, decisions are the same but slower")


def _refuse_write() -> None:
    raise NotSent("a dry run writes nothing")
