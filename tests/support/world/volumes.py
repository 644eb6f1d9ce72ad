"""Local volumes, CSI disks and their claims, with the work of the volume controller and a provisioner."""

from msgspec.structs import replace

from moorage.model.nodes import HOSTNAME, Node
from moorage.model.selectors import NodeTerm, Selector
from moorage.model.storage import AttachLimits, Claim, Mount, StorageClass, Volume
from moorage.model.tasks import Task

LOCAL, DISK, DRIVER = "local", "disk", "disks.example.com"

_MODES = frozenset({"ReadWriteOnce"})


def add_storage_classes(store):
    if "volumes" in store.features:
        store.put(StorageClass(LOCAL, waits_for_consumer=True))
        store.put(StorageClass(DISK, DRIVER, waits_for_consumer=True))


def add_node_storage(store, node):
    """Gives the node an attach limit, and some local volumes that no claim has yet."""
    if "volumes" in store.features:
        pick = store.chance.choice
        store.put(AttachLimits(node.key, {DRIVER: pick([1, 2])}))
        for _ in range(pick([0, 1, 2])):
            store.put(_volume(store, LOCAL, pick([10, 20]), node.key))


def random_mounts(store):
    if not store.uses("volumes", 0.35):
        return ()
    keys = (_random_claim(store) for _ in range(store.chance.choice([1, 1, 1, 2])))
    return tuple(Mount(key) for key in dict.fromkeys(keys))


def bind_claims(store, placement):
    """Binds each claim to the volume that the engine chose, or to a new disk on the chosen node."""
    for choice in placement.volumes:
        claim = store.objects[Claim, choice.claim]
        if not claim.bound:
            chosen = store.objects.get((Volume, choice.volume))
            _bind(store, claim, chosen or _volume(store, DISK, claim.size, choice.node))


def delete_unused_claim(store):
    """A local volume becomes available again, and a disk is deleted with its claim."""
    used = {mount.claim for task in (*store.all(Task), *store.controllers.owed) for mount in task.mounts}
    if claim := store.one_of([claim for claim in store.all(Claim) if claim.key not in used]):
        store.remove(claim)
        volume = store.objects.get((Volume, claim.volume))
        if volume and volume.driver:
            store.remove(volume)
        elif volume:
            store.put(replace(volume, claim=None, claim_uid="", available=True))


def node_of(volume):
    """The only node that can use the volume, or None if any can."""
    return volume.affinity[0].labels[0].values[0] if volume.affinity else None


def _random_claim(store):
    """The key of a claim that another pod has too, or of a new one, which may be bound already."""
    pick = store.chance.choice
    if store.chance.random() < 0.15 and (shared := store.all(Claim)[-3:]):
        return pick(shared).key
    claim = Claim(store.name("ns/claim"), store.name("uid"), pick([5, 5, 15]), pick([LOCAL, DISK]), _MODES)
    if store.chance.random() < 0.3 and (node := store.one_of(store.all(Node))):
        on = node.key if claim.storage_class == LOCAL else None
        _bind(store, claim, _volume(store, claim.storage_class, claim.size, on))
    else:
        store.put(claim)
    return claim.key


def _volume(store, storage_class, size, node):
    name = store.name("volume")
    affinity = (NodeTerm(Selector.of({HOSTNAME: node}).requirements),) if node else None
    driver = DRIVER if storage_class == DISK else None
    return Volume(name, size, storage_class, _MODES, affinity=affinity, driver=driver, handle=name)


def _bind(store, claim, volume):
    store.put(replace(volume, claim=claim.key, claim_uid=claim.uid, available=False))
    store.put(replace(claim, volume=volume.key, bound=True))
