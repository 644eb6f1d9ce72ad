"""One simulated node: what it has, and which pods it admits."""

import uuid
from collections import Counter

from moorage.objects import keys
from moorage.resources import NANO, Resources
from moorage.resources.names import PODS
from moorage.resources.pods import pod_request
from moorage.sandbox.api import Json
from moorage.sandbox.kubelet.numa import NumaNode
from moorage.sandbox.kubelet.pods import DEVICES, annotations, container_limits, key_of
from moorage.sandbox.kubelet.refusal import ALLOCATION_FAILED, Refusal

GPU = "nvidia.com/gpu"


def card_uuid(node: str, index: int) -> str:
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, f'{node}/{index}')}"


class Machine:
    def __init__(self, name: str) -> None:
        self.name = name
        self.allocatable = Resources()
        self.numa: NumaNode | None = None
        self.arriving: dict[str, Json] = {}
        """Pods that are bound here and not yet admitted."""
        self._requests: dict[str, Counter[str]] = {}
        self._used: Counter[str] = Counter()
        self._cards: dict[str, list[str]] = {}

    def admit(self, pod: Json) -> dict[str, str]:
        """Takes room for the pod and returns the annotations that its devices leave, or raises Refusal."""
        key = key_of(pod)
        request = Counter({**pod_request(pod).nanos, PODS: NANO})
        try:
            self._check_room(request)
            marks = self._serve_volcano_plugin(pod)
            if self.numa:
                self.numa.admit(key, pod)
        finally:
            self.arriving.pop(key, None)
        self._requests[key] = request
        self._used += request
        return marks | self._hand_out_cards(pod, request[GPU] // NANO if GPU in self.allocatable else 0)

    def release(self, key: str) -> None:
        self._used -= self._requests.pop(key, Counter())
        self._cards.pop(key, None)
        self.arriving.pop(key, None)
        if self.numa:
            self.numa.release(key)

    def _check_room(self, request: Counter[str]) -> None:
        for name, amount in (+request).items():
            if name not in self.allocatable and ("/" in name or name == PODS):
                continue  # a kubelet leaves extended resources that it does not have to the scheduler
            free = self.allocatable.nanos.get(name, 0) - self._used[name]
            if amount > free:
                wanted, left = (Resources.from_nanos({name: nanos})[name] for nanos in (amount, free))
                raise Refusal(f"OutOf{name}", f"it asks for {wanted} of {name}, and {left} is free")

    def _hand_out_cards(self, pod: Json, count: int) -> dict[str, str]:
        if not count:
            return {}
        held = {card for cards in self._cards.values() for card in cards}
        first_cards = (card_uuid(self.name, index) for index in range(len(held) + count))
        cards = [card for card in first_cards if card not in held][:count]
        marks = {}
        if pod["metadata"].get("labels", {}).get(keys.HOLDER_LABEL) == keys.HOLDER_APP and count == 1:
            cards = [annotations(pod).get(keys.HOLDER_DEVICE) or cards[0]]
            marks[keys.HOLDER_DEVICE] = cards[0]
        self._cards[key_of(pod)] = cards
        return marks | {DEVICES: ",".join(cards)}

    def _serve_volcano_plugin(self, pod: Json) -> dict[str, str]:
        """The plugin is not told whom it serves: it guesses the oldest waiting pod that asks as much."""
        asks = _volcano_asks(pod)
        if not asks or keys.VOLCANO_GPU_NUMBER not in self.allocatable:
            return {}
        indices = self._card_indices(pod)
        alike = [other for other in self.arriving.values() if asks & _volcano_asks(other)]
        guessed = min([pod, *alike], key=_predicate_time)
        if annotations(guessed).get(keys.GPU_INDEX) != annotations(pod)[keys.GPU_INDEX]:
            raise Refusal(
                ALLOCATION_FAILED, f"it was bound out of turn, and got the card of {key_of(guessed)}"
            )
        return {
            keys.GPU_ASSIGNED: "true",
            DEVICES: ",".join(card_uuid(self.name, index) for index in indices),
        }

    def _card_indices(self, pod: Json) -> list[int]:
        indices = annotations(pod).get(keys.GPU_INDEX, "").split(",")
        cards = self.allocatable[keys.VOLCANO_GPU_NUMBER].units
        if not all(index.isdecimal() and len(index) < 10 and int(index) < cards for index in indices):
            raise Refusal(ALLOCATION_FAILED, f"{keys.GPU_INDEX} names no card of {self.name}")
        return [int(index) for index in indices]


def _volcano_asks(pod: Json) -> set[tuple[str, int]]:
    resources = (keys.VOLCANO_GPU_MEMORY, keys.VOLCANO_GPU_NUMBER)
    return {(resource, amount) for resource in resources for amount in container_limits(pod, resource)}


def _predicate_time(pod: Json) -> float:
    stamp = annotations(pod).get(keys.PREDICATE_TIME, "")
    return int(stamp) if stamp.isdecimal() and len(stamp) <= 20 else float("inf")
