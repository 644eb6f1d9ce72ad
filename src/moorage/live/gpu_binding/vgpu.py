"""Binds pods for Volcano's vGPU device plugin, one at a time on each node.

The kubelet does not tell the plugin which pod it serves. The plugin takes any pod that names its node and has
cards left to allocate, so two such pods could swap their cards and limits. The next pod is therefore bound
only once the last has been served or is gone. Any other pod that the plugin could mistake for it, such as one
that the kubelet refused or a copy of a bound pod's manifest, has `volcano.sh/devices-to-allocate` emptied.
"""

import time
from collections.abc import Mapping, Sequence

from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.live.informers import Informers, Wire
from moorage.live.paths import path_of
from moorage.live.prebind import PreBind, PreBindError
from moorage.model.decisions import Placement, Start
from moorage.model.gpus import SharingProtocol
from moorage.model.nodes import Node
from moorage.model.selectors import whole_number
from moorage.objects import keys
from moorage.objects.kinds import POD, Kind
from moorage.objects.volcano.vgpu import Recorded, awaited_node, hand_out, opts_out, withdrawal
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.cards import enforcement
from moorage.objects.writes.patches import at_version

TURN_TIMEOUT = 30.0
RECHECK = 1.0


class VgpuCards(PreBind):
    """Puts the cards in the Binding, so that a failed bind leaves nothing for the plugin to find."""

    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._informers = informers
        self._awaiting: dict[str, str] = {}  # the node that each pod with cards left to allocate names
        self._since: dict[str, float] = {}  # when each of those was first seen so
        self._prepared: dict[str, tuple[list[Recorded], bool]] = {}  # by UID: its cards, and if enforced

    def is_needed(self, start: Start) -> bool:
        return any(map(self.binds_alone, start.placements))

    def binds_alone(self, placement: Placement) -> bool:
        return placement.task.shares_by(SharingProtocol.VGPU)

    async def prepare(self, start: Start) -> None:
        """Wait for the pods that are on their way already, so that a stuck node leaves no gang half bound."""
        if self._on_wire not in self._informers.on_wire:  # a cluster with no vGPU pods pays nothing
            self._informers.on_wire.append(self._on_wire)
            for key, pod in self._informers.catalog.objects(POD).items():
                self._on_wire(POD, key, pod)
        if len(start.placements) > 1:
            for placement in filter(self.binds_alone, start.placements):
                await self._wait_for_plugin(placement, self._ahead_of(placement))

    async def wait_for_turn(self, placement: Placement) -> None:
        is_enforced = not opts_out(await self._client.get(path_of(POD, placement.task.key)))
        while ahead := self._ahead_of(placement):
            await self._wait_for_plugin(placement, ahead)
        self._prepared[placement.task.uid] = self._entries(placement), is_enforced

    def annotations(self, placement: Placement) -> Mapping[str, str]:
        if not self.binds_alone(placement):
            return {}
        entries, is_enforced = self._prepared.pop(placement.task.uid)
        spec = self._informers.catalog.get(POD, placement.task.key).spec
        return hand_out(spec, placement.node, entries, time.time()) | enforcement(is_enforced)

    async def roll_back(self, unbound: Sequence[Placement]) -> None:
        for placement in unbound:
            self._prepared.pop(placement.task.uid, None)

    def _entries(self, placement: Placement) -> list[Recorded]:
        share, node = placement.task.requirements.share, self._informers.all(Node).get(placement.node)
        cards = node.cards if node else None
        if not (share and cards and cards.memory and set(placement.cards) <= set(cards.healthy)):
            raise PreBindError(f"the cards of {placement.task.key} on {placement.node} are no longer usable")
        return [Recorded(uuid, share.memory_on(cards.memory), share.cores) for uuid in placement.cards]

    def _ahead_of(self, placement: Placement) -> set[str]:
        return {key for key, node in self._awaiting.items() if node == placement.node} - {placement.task.key}

    async def _wait_for_plugin(self, placement: Placement, ahead: set[str]) -> None:
        """Return once the plugin would take none of these pods. No time-out lets the next one pass them.

        The time-out runs from when a pod was first seen, so the pods behind a stuck one all give up together.
        """
        began = time.monotonic()

        def unserved() -> set[str]:
            return {key for key in ahead if self._awaiting.get(key) == placement.node}

        while waiting := unserved():
            for key, pod in [(key, self._informers.catalog.get(POD, key)) for key in sorted(waiting)]:
                is_due = _is_on_its_way(pod, placement.node)
                if time.monotonic() - (self._since.get(key, began) if is_due else began) > TURN_TIMEOUT:
                    message = f"the vGPU plugin of {placement.node} has not yet served {key}"
                    raise PreBindError(message, [placement.task.key])
                if not is_due:
                    await self._withdraw(pod)
            await self._informers.within(RECHECK, lambda: not unserved())

    async def _withdraw(self, pod: Pod) -> None:
        """The version keeps the patch off a pod that has been bound since."""
        patch = at_version(pod.metadata.resource_version, withdrawal())
        try:
            await self._client.patch(path_of(POD, pod.metadata.key), patch)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

    def _on_wire(self, kind: Kind, key: str, _: Wire | None) -> None:
        if kind is POD:
            pod = self._informers.catalog.get(POD, key)
            if node := pod and awaited_node(pod):
                self._awaiting[key] = node
                self._since.setdefault(key, time.monotonic())
            elif self._awaiting.pop(key, None):
                del self._since[key]


def _is_on_its_way(pod: Pod, node: str) -> bool:
    """True if the kubelet has yet to admit the pod. The others were refused, or are copies of a bound pod."""
    if pod.spec.node_name:
        return pod.spec.node_name == node and pod.status.phase == "Pending" and not pod.status.start_time
    # Some versions of Volcano annotate a pod just before they bind it.
    stamp = whole_number(pod.metadata.annotations.get(keys.VGPU_TIME)) or 0
    return abs(time.time() - stamp) < TURN_TIMEOUT / 3
