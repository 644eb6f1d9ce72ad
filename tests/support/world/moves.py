"""Controllers that replace evicted pods, and the stored record of moves."""

from typing import NamedTuple

from moorage.model.decisions import Evict
from moorage.model.gpus import GPU
from moorage.model.moves import Move, RecentMoves
from moorage.model.nodes import Node
from moorage.model.requirements import PodRequirements
from moorage.model.tasks import Lifecycle
from moorage.resources import NANO, Resources
from tests.support.world.pods import new_pod
from tests.support.world.queues import LEAVES

HOUR = 3600
_ENOUGH_TO_MOVE = 3
_KEEPS_NAMES = "StatefulSet/"


class DecidedMove(NamedTuple):
    eviction: Evict
    at: float
    step: int


def random_controller(store, key):
    """Some jobs have no controller, and some share one."""
    if not store.uses("moves", 0.9):
        return ""
    return store.chance.choice([f"ReplicaSet/{key}", f"{_KEEPS_NAMES}{key}", "ReplicaSet/ns/shared"])


def crowd(store):
    """Adds a small pod that is easy to move or, once some run, a pod that only scattered room could take."""
    pick, key = store.chance.choice, store.name("ns/job")
    name = pick(["cpu", GPU])
    movable = sum(
        bool(task.controller and store.job_of(task).lifecycle.preemptible) for task, *_ in store.taken()
    )
    large = _scattered_amount(store, name) if movable >= _ENOUGH_TO_MOVE else None
    needs = PodRequirements(Resources({"cpu": 1, "pods": 1} | {name: large or pick([1, 2])}))
    store.put(
        new_pod(store, key, needs, queue=pick(LEAVES), priority=pick([0, 2]) if large else 0,
                lifecycle=Lifecycle(preemptible=True), controller=random_controller(store, key))
    )  # fmt: skip


def _scattered_amount(store, name):
    """One more than any node has free, if the cluster has that free and some node is large enough."""
    size = {node.key: node.allocatable.nanos.get(name, 0) for node in store.all(Node) if not node.cordoned}
    free = dict(size)
    for task, node, _ in store.taken():
        if node in free:
            free[node] -= task.requirements.request.nanos.get(name, 0)
    amount = max(free.values(), default=0) + NANO
    return amount // NANO if amount <= min(sum(free.values()), max(size.values(), default=0)) else None


class Controllers:
    """Replace each evicted pod after a while. Those that keep the pod's name wait until it is gone."""

    def __init__(self, store):
        self._store = store
        self.owed = []  # evicted pods that have no replacement yet
        self.predecessors = {}  # by the UID of each replacement, the pod that it stands for

    def note_eviction(self, task):
        if task.controller:
            self.owed.append(task)

    def ready(self):
        """The evicted pods that can be replaced now."""
        stored = self._store.stored
        return [task for task in self.owed if not (task.controller.startswith(_KEEPS_NAMES) and stored(task))]

    def replace_one(self):
        store = self._store
        old = store.one_of(self.ready())
        self.owed.remove(old)
        key = old.key if old.controller.startswith(_KEEPS_NAMES) else store.name("ns/again")
        kept = "priority", "queue", "group", "sub_gang", "lifecycle", "mounts", "controller"
        new = new_pod(store, key, old.requirements, old.labels, **{name: getattr(old, name) for name in kept})
        self.predecessors[new.uid] = old
        store.put(new)

    def job_of(self, task):
        """The key of the pod's group, or else of the first pod in its line of replacements."""
        while task.uid in self.predecessors:
            task = self.predecessors[task.uid]
        return task.group or task.key


class MoveRecord:
    """Writes each move before its eviction, as the scheduler does. A restart between the two leaves it there.

    `made` is what has really happened or is under way, whatever the engine and the record say.
    """

    def __init__(self, store):
        self._store = store
        self._written = []
        self.made = []

    def add(self, eviction, step):
        now = self._store.now
        self.made.append(DecidedMove(eviction, now, step))
        self._write(eviction.task, Move.of(eviction.task, eviction.to, now))

    def note_refusal(self, task):
        if self.note_lost(task):
            self._write(task)

    def note_lost(self, task):
        """Forgets the pod's move, which was not carried out. Returns whether there was one."""
        before, self.made = self.made, [each for each in self.made if each.eviction.task.uid != task.uid]
        return len(before) > len(self.made)

    def in_last_hour(self):
        return [each for each in self.made if each.at > self._store.now - HOUR]

    def _write(self, task, *new):
        since = self._store.now - HOUR
        self._written = [*(move for move in self._written if move.uid != task.uid and move.at > since), *new]
        self._store.put(RecentMoves(tuple(self._written)))
