"""Nodes and pods with GPUs, as model values."""

from fractions import Fraction

from moorage.engine.engine import Engine
from moorage.model.decisions import Start
from moorage.model.gpus import GPU, CardSet, Share, SharingProtocol
from moorage.model.nodes import Node
from moorage.model.requirements import NodeRequirements, PodRequirements
from moorage.model.selectors import Selector
from moorage.model.settings import Policy, Settings
from moorage.model.tasks import Task
from moorage.resources import Resources

VOLCANO_CARDS = "volcano.sh/gpu-number"


def node(name, gpus, card=None, cpu=64, memory="512Gi", resource=GPU, healthy=None, model=""):
    """Build a node. With `healthy`, the indices of its good cards, it uses Volcano's sharing protocol."""
    size = card and Fraction(card)
    if healthy is None:
        cards = CardSet(SharingProtocol.KAI, resource, size) if gpus else None
    else:
        broken = tuple(str(index) for index in range(gpus) if index not in healthy)
        cards = CardSet(
            SharingProtocol.VOLCANO, VOLCANO_CARDS, size, tuple(map(str, healthy)), unhealthy=broken
        )
        gpus = len(healthy)
    amounts = {"cpu": cpu, "memory": memory, **({cards.resource: gpus} if cards else {})}
    return Node(name, Resources(amounts), {"model": model}, cards=cards)


def pod(name, gpus=0, *, mib=None, devices=1, volcano=False, cpu=0, memory=0, model=None, on=None, **fields):
    """`gpus` is a number of whole cards, or a share written as text."""
    share = None
    if mib or isinstance(gpus, str):
        protocol = SharingProtocol.VOLCANO if volcano else SharingProtocol.KAI
        share = Share(protocol, None if mib else Fraction(gpus), mib and Fraction(mib), devices)
    request = Resources({"pods": 1, "cpu": cpu, "memory": memory, GPU: 0 if share else gpus}).nonzero()
    requirements = PodRequirements(
        request, share, NodeRequirements(Selector.of({"model": model} if model else {}))
    )
    return Task(f"ml/{name}", name, "ml", requirements, node=on, **fields)


def pods(count, *arguments, prefix="p", **options):
    return [pod(f"{prefix}{number:03}", *arguments, **options) for number in range(count)]


class GpuCluster:
    """An engine, and where it has put each pod."""

    def __init__(self, *events, policy=Policy.DEFAULT):
        self.engine = Engine(Settings(policy=policy))
        self.placed = {}
        self.send(*events)

    def send(self, *events):
        flat = [each for event in events for each in (event if isinstance(event, list) else [event])]
        for decision in self.engine.step(flat, 0.0):
            if isinstance(decision, Start):
                self.placed.update((each.task.name, each) for each in decision.placements)
        self.engine.validate()
        return self

    @property
    def nodes(self):
        return {name: placement.node for name, placement in self.placed.items()}

    @property
    def warnings(self):
        return {warning.object: warning.message for warning in self.engine.report().warnings}
