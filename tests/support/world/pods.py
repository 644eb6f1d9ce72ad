"""Random pods."""

from fractions import Fraction

from moorage.model.gpus import GPU, VGPU_NUMBER, Share, SharingProtocol
from moorage.model.nodes import HOSTNAME
from moorage.model.numa import ContainerKind, ContainerRequirements, NumaPolicy, NumaRequirements
from moorage.model.requirements import NodeRequirements, PeerRequirements, PodRequirements, PodTerm
from moorage.model.selectors import Selector
from moorage.model.tasks import Task
from moorage.objects.volcano.vgpu import vgpu_request
from moorage.resources import Resources
from tests.support.world.gpu_models import random_model_label

ONE_PER_NODE = Selector.of({"app": "one-per-node"})

_ANTI_AFFINITY = PeerRequirements(anti_affinity=(PodTerm(HOSTNAME, ONE_PER_NODE, ("ns",)),))
_KAI_SHARES = [Share(SharingProtocol.KAI, Fraction(1, 2)), Share(SharingProtocol.KAI, Fraction(3, 10))]
_VOLCANO_SHARES = [
    Share(SharingProtocol.VOLCANO, memory=Fraction(5_000)),
    Share(SharingProtocol.VOLCANO, memory=Fraction(9_000)),
    Share(SharingProtocol.VOLCANO, Fraction(1)),
    Share(SharingProtocol.VOLCANO, Fraction(1), devices=2),
]
_VGPU_SHARES = [
    Share(SharingProtocol.VGPU, memory=Fraction(2_000), cores=60),
    Share(SharingProtocol.VGPU, memory=Fraction(9_000), cores=10),
    Share(SharingProtocol.VGPU, Fraction(1, 10)),
    Share(SharingProtocol.VGPU, Fraction(3, 10), devices=2, cores=45),
]


def random_needs(store):
    pick = store.chance.choice
    cpus, gpus = pick([1, 2, 6]), pick([0, 0, 0, 1, 1, 2, 4])
    share = None if gpus else pick([None, *_KAI_SHARES])
    if store.uses("volcano cards", 0.25):
        gpus, share = 0, pick(_VGPU_SHARES if store.has_vgpu else _VOLCANO_SHARES)
    request = Resources({"cpu": cpus, "pods": 1, GPU: gpus}).nonzero()
    if share in _VGPU_SHARES:
        request = vgpu_request(request + Resources({VGPU_NUMBER: share.devices}), share)
    model = random_model_label(store) if (gpus or share) and store.uses("gpu models", 0.2) else {}
    return PodRequirements(
        request,
        share,
        NodeRequirements(Selector.of(pick([{}, {}, {}, {"pool": "a"}]) | model)),
        pick([None] * 7 + [_ANTI_AFFINITY]),
        _numa_needs(store, cpus, gpus) if "numa" in store.features else None,
        NumaPolicy.SINGLE_NUMA_NODE if store.uses("numa", 0.05) else None,
    )


def new_pod(store, key, requirements, labels=None, **fields):
    labels = (labels or {}) | ({"app": "one-per-node"} if requirements.peers else {})
    return Task(key, store.name("uid"), "ns", requirements, store.now, labels, **fields)


def _numa_needs(store, cpus, gpus):
    """The kubelet always aligns whole GPUs, and aligns CPUs only for a Guaranteed pod."""
    guaranteed = store.chance.random() < 0.6
    helper = (
        store.chance.choice([None, None, ContainerKind.INIT, ContainerKind.SIDECAR])
        if guaranteed and cpus > 1
        else None
    )
    main = Resources(
        {"cpu": cpus - (helper is ContainerKind.SIDECAR) if guaranteed else 0, GPU: gpus}
    ).nonzero()
    helpers = [ContainerRequirements(helper, Resources(cpu=1))] if helper else []
    return NumaRequirements((*helpers, ContainerRequirements(ContainerKind.MAIN, main))) if main else None
