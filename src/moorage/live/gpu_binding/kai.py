"""KAI's protocol: a holder pod takes the card from the device plugin, and ConfigMaps name it to sharers."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.kube.client import Client
from moorage.live.evictor import Evictor
from moorage.live.gpu_binding.cleanup import HolderCleanup
from moorage.live.gpu_binding.holders import Holders
from moorage.live.gpu_binding.sharers import Sharers
from moorage.live.informers import Informers, Wire
from moorage.live.prebind import PreBind, PreBindError
from moorage.model.decisions import Placement, Start
from moorage.model.events import Event, Gone
from moorage.model.gpus import SharingProtocol
from moorage.model.nodes import Node
from moorage.model.reasons import PendingStatus, Reason
from moorage.model.settings import Settings
from moorage.model.tasks import Task
from moorage.objects import keys
from moorage.objects.gpu_operator import cdi_name, gpu_runtime, nri_annotation
from moorage.objects.kai.environment import GpuEnvRefs, Grant, config_maps, gpu_env_refs, is_enforced
from moorage.objects.kinds import CLUSTER_POLICY, POD, Kind
from moorage.objects.writes.cards import HANDED_BY_US, RECEIVED_A_FRACTION, HolderSpec, enforcement
from moorage.objects.writes.patches import Json

T = TypeVar("T")

MAX_PODS_IN_FLIGHT = 32
UNMUTATED = PendingStatus(
    Reason.INVALID_REQUEST,
    "it asks for a share of a GPU, but the admission webhook did not prepare it for one, so it would start "
    "without its card; check that the webhook is installed for its scheduler name, and create the pod again",
)


@dataclass(frozen=True, slots=True)
class GpuBindingConfig:
    holder: HolderSpec
    holder_timeout: float = 40.0
    cdi: bool | None = None  # None: as the GPU Operator's ClusterPolicy says


class KaiCards(PreBind):
    """PreBind for KAI sharers. `observe` must get all the engine's events. Only the leader runs `cleanup`."""

    def __init__(
        self,
        client: Client,
        informers: Informers,
        evictor: Evictor,
        config: GpuBindingConfig,
        overcommits: Callable[[str], bool],
    ) -> None:
        self._informers = informers
        self._cdi = config.cdi
        self._overcommits = overcommits
        self._holders = Holders(client, informers, config.holder, config.holder_timeout)
        self._sharers = Sharers(client, informers)
        self.cleanup = HolderCleanup(informers, self._holders, self._sharers, evictor)
        self._usage = self.cleanup.usage
        self._slots = asyncio.Semaphore(MAX_PODS_IN_FLIGHT)
        # The UIDs of pods that have the webhook's annotation but not its environment.
        self._missing_env: dict[str, str] = {}
        self._prepared: dict[str, dict[str, str]] = {}  # the Binding's annotations, until it is sent
        informers.on_wire.append(self._wire_changed)

    def observe(self, events: list[Event]) -> list[Event]:
        """Update the card usage, and mark pending sharers that the webhook did not mutate as invalid."""
        for index, event in enumerate(events):
            self._usage.on_event(event)
            if isinstance(event, Task):
                if event.node is None and event.shares_by(SharingProtocol.KAI) and self._is_unmutated(event):
                    events[index] = replace(event, obstacle=UNMUTATED)
            elif isinstance(event, Gone) and event.kind is Task:
                self._missing_env.pop(event.key, None)
            elif isinstance(event, Settings):
                self.cleanup.coexist = event.coexist
                self.cleanup.reconcile_all()
        if self._informers.up_to_date:
            self.cleanup.synced.set()
        else:
            self.cleanup.synced.clear()
        return events

    def is_needed(self, start: Start) -> bool:
        return bool(_kai_sharers(start.placements) or self._usage.unclaimed_creations(start.placements))

    async def prepare(self, start: Start) -> None:
        if creations := self._usage.unclaimed_creations(start.placements):
            await asyncio.wait(creations)
            if any(self._overcommits(placement.task.key) for placement in start.placements):
                raise PreBindError("a holder that is no longer needed has taken its room")
        placements = _kai_sharers(start.placements)
        for placement in placements:
            if (task := self._informers.current(placement.task)) is None or task.node:
                raise PreBindError(f"{placement.task.key} was deleted or bound")
            self._usage.claim(placement)
        # Labels come before holders, since a KAI that runs beside us removes a holder that no pod names.
        labelled = await _run_all(map(self._label, placements))
        pairs = zip(placements, labelled, strict=True)
        await _run_all(self._provide_devices(each, *found) for each, found in pairs)

    def annotations(self, placement: Placement) -> Mapping[str, str]:
        return self._prepared.pop(placement.task.uid, {})

    async def roll_back(self, unbound: Sequence[Placement]) -> None:
        for placement in unbound:
            self._prepared.pop(placement.task.uid, None)
        claimed = [each for each in unbound if self._usage.claims.get(each.task.key) is each]
        for placement in claimed:
            self._usage.release(placement.task.key)
        # These pods stay assumed until this returns, so none can claim a card again meanwhile.
        await _run_all(self._undo(placement.task) for placement in claimed)

    async def _undo(self, task: Task) -> None:
        async with self._slots:
            await self._sharers.undo(task, lambda: True)

    async def _label(self, placement: Placement) -> tuple[Json, GpuEnvRefs]:
        task = placement.task
        async with self._slots:
            if (pod := await self._sharers.read(task)) is None:
                raise PreBindError(f"{task.key} was deleted or bound")
            if (env_refs := gpu_env_refs(pod)) is None:
                self._missing_env[task.key] = task.uid
                if latest := self._informers.current(task):
                    self._informers.publish([latest])
                raise PreBindError(f"{task.key}: {UNMUTATED.message}")
            await self._sharers.label(task, pod, placement.cards)
        return pod, env_refs

    async def _provide_devices(self, placement: Placement, pod: Json, env_refs: GpuEnvRefs) -> None:
        task, node = placement.task, placement.node
        cards = [self._usage.cards.get((node, name)) for name in placement.cards]
        opens_a_card = not all(card and card.holder for card in cards)
        lookups = (self._holders.device(placement, name, self._usage) for name in placement.cards)
        devices = await _run_all(lookups)
        # A holder takes one of the node's pod slots, which the engine learns only now.
        if opens_a_card and self._overcommits(task.key):
            raise PreBindError(f"{node} has no room for both {task.key} and its card's holder", [task.key])
        runtime = gpu_runtime(self._informers.catalog.objects(CLUSTER_POLICY).values())
        uses_cdi = runtime.cdi if self._cdi is None else self._cdi
        grant = self._grant(placement, list(map(cdi_name, devices)) if uses_cdi else devices)
        async with self._slots:
            for config_map in config_maps(pod, env_refs, grant):
                await self._sharers.publish(task, config_map)
        self._prepared[task.uid] = {
            **RECEIVED_A_FRACTION,
            **HANDED_BY_US,
            **enforcement(is_enforced(env_refs, grant)),
            **(nri_annotation(env_refs.container["name"], grant.devices) if runtime.nri else {}),
        }

    def _grant(self, placement: Placement, devices: Sequence[str]) -> Grant:
        """The cards' size is the node's label, by which shares are counted, or else the holders' word."""
        share, node = placement.task.requirements.share, self._informers.all(Node).get(placement.node)
        labelled = node.cards.memory if node and node.cards else None
        if share and share.fraction:
            cards = filter(None, (self._usage.cards.get((placement.node, name)) for name in placement.cards))
            reported = min(filter(None, map(self._holders.card_memory, cards)), default=0)
            return Grant(devices, share.fraction, labelled or Fraction(reported) or None)
        if not (share and share.memory and labelled):
            raise PreBindError(f"the size of the cards of {placement.node} is no longer known")
        return Grant(devices, share.memory / labelled, labelled)

    def _is_unmutated(self, task: Task) -> bool:
        if not task.ours or (task.obstacle and task.obstacle.reason is Reason.INVALID_REQUEST):
            return False
        pod = self._informers.catalog.get(POD, task.key)
        marked = pod is not None and pod.metadata.annotations.get(keys.SHARED_GPU_CONFIGMAP)
        return not marked or self._missing_env.get(task.key) == task.uid

    def _wire_changed(self, kind: Kind, key: str, _: Wire | None) -> None:
        if kind is POD:
            self._usage.notify_holder(key)


def _kai_sharers(placements: Iterable[Placement]) -> list[Placement]:
    return [placement for placement in placements if placement.task.shares_by(SharingProtocol.KAI)]


async def _run_all(steps: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the steps concurrently. Raise the first failure, once the other steps have stopped."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(step) for step in steps]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
