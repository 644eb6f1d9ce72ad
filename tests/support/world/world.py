"""The random history: what happens next, and how the engine's decisions are answered."""

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Nominate, Start
from moorage.model.events import BindFailed, EvictionRefused
from moorage.model.nodes import Node
from moorage.model.statuses import ReservationStatus
from moorage.model.tasks import Phase, Task
from tests.support.world import budgets, gpu_models, jobs, moves, volumes
from tests.support.world.kubelets import Kubelets
from tests.support.world.nodes import announce_maintenance, random_node
from tests.support.world.queues import add_queues, random_settings
from tests.support.world.store import Store

_LONG_BACKLOG = 10  # pods; every step tries and explains them, so a longer one only makes the tests slow


class World(Store):
    """An engine, and the cluster that it schedules."""

    def __init__(self, seed):
        super().__init__(seed)
        self.settings = random_settings(self)
        self.binding = []  # Starts not answered yet
        self.evicting = []  # victims whose eviction is not answered yet
        self.statuses = []  # those that the last step published
        self.engine = Engine(self.settings)
        self.steps = 0
        self.kubelets = Kubelets(self)
        self.controllers, self.moves = moves.Controllers(self), moves.MoveRecord(self)
        add_queues(self)
        volumes.add_storage_classes(self)
        for _ in range(self.chance.choice([3, 4])):
            self.add_node()

    def play(self, steps):
        """Yields the decisions of each step, with a few random actions before each."""
        for _ in range(steps):
            for _ in range(self.chance.choice([1, 1, 4])):
                self.act()
            yield self.step(self.chance.choice([None, None, 2]))

    def act(self):
        weights = {
            self.add_job: 3 if "moves" in self.features else 6,
            self.finish: 4, self.delete: 3, self.answer_bind: 10, self.answer_eviction: 4,
            self.reap: 4, self.wait: 3, self.add_node: 0.5, self.change_node: 0.7, self.reserve: 0.7,
            self.restart: 0.5, self.delete_claim: "volumes" in self.features,
            self.kubelets.export: 4 * ("numa" in self.features),
            self.give_up: 3 * max(len(self._pending()) - _LONG_BACKLOG, 0),
            self.controllers.replace_one: 3 * len(self.controllers.ready()),
            self.crowd: 6 * ("moves" in self.features), self.wait_long: 1 * bool(self.moves.in_last_hour()),
            self.change_models: 0.5 * ("gpu models" in self.features),
            self.announce_maintenance: 2 * ("maintenance" in self.features),
        }  # fmt: skip
        self.chance.choices(list(weights), list(weights.values()))[0]()

    def step(self, limit=None):
        budgets.update_budgets(self)
        events, self.events = self.events, []
        decisions = self.engine.step(events, self.now, limit)
        self.steps += 1
        for decision in decisions:
            match decision:
                case Start():
                    self.binding.append(decision)
                case Evict():
                    self.evicting.append(decision.task)
                    if decision.to:
                        self.moves.add(decision, self.steps)
                case Nominate():
                    self.put(replace(self.stored(decision.task), nominated_node=decision.node))
        self.statuses = self.engine.changes()
        for status in self.statuses:
            if isinstance(status, ReservationStatus):
                written = {"phase": status.phase, "nodes": status.nodes, "handed_over": status.handed_over}
                if (updated := replace(status.reservation, **written)) != status.reservation:
                    self.put(updated)
        return decisions

    def in_flight(self):
        """The placements that are still to be bound, in their order."""
        return [each for start in self.binding for each in start.placements if self.stored(each.task)]

    def taken(self):
        """Each pod that is bound, or about to be, with its node and cards."""
        taken = {t.key: (t, t.node, t.cards) for t in self.all(Task) if t.node and not t.finished}
        for each in self.in_flight():
            taken[each.task.key] = self.stored(each.task), each.node, each.cards
        return list(taken.values())

    def room_kept_for(self, task):
        """The node to which the pod's predecessor was moved, if it was."""
        before = self.controllers.predecessors.get(task.uid)
        moved = (each.eviction for each in self.moves.made)
        return next((each.to for each in moved if before and each.task.uid == before.uid), None)

    def add_job(self):
        jobs.add_job(self)

    def reserve(self):
        jobs.add_reservation(self)

    def crowd(self):
        moves.crowd(self)

    def change_models(self):
        gpu_models.change_models(self)

    def announce_maintenance(self):
        announce_maintenance(self)

    def delete_claim(self):
        volumes.delete_unused_claim(self)

    def add_node(self):
        node = random_node(self)
        self.put(node)
        self.kubelets.add(node)
        volumes.add_node_storage(self, node)

    def change_node(self):
        node = self.one_of(self.all(Node))
        if node and self.chance.random() < 0.3:
            self.remove(node)
            self.kubelets.remove(node)
        elif node:
            self.put(replace(node, cordoned=not node.cordoned))

    def finish(self):
        if task := self.one_of([task for task in self.all(Task) if task.node and not task.finished]):
            self.put(replace(task, phase=self.chance.choice([Phase.SUCCEEDED, Phase.FAILED]), ready=False))

    def delete(self):
        if task := self.one_of(self.all(Task)):
            self._terminate(task) if task.node else self.remove(task)

    def give_up(self):
        """Deletes the pending pods of one job."""
        pending = self._pending()
        job = self.job_of(self.one_of(pending))
        for task in pending:
            if self.job_of(task) is job:
                self.remove(task)

    def reap(self):
        if task := self.one_of([task for task in self.all(Task) if task.deleted is not None]):
            self.remove(task)

    def wait(self):
        self.now += self.chance.choice([1, 20, 130])

    def wait_long(self):
        """Goes on to just before, or to, the time when the oldest move stops counting."""
        expiry = self.moves.in_last_hour()[0].at + moves.HOUR
        self.now = max(self.now, expiry - self.chance.choice([0, 1, 200]))

    def answer_bind(self):
        """Claims are bound before their pods, so they stay bound when the pods' binds fail."""
        if not self.binding:
            return
        refused = self.chance.random() < 0.1
        for each in self.binding.pop(0).placements:
            if task := self.stored(each.task):
                volumes.bind_claims(self, each)
            if refused:
                self.events.append(BindFailed(each.task.key, each.task.uid))
            elif task:
                self._bind(task, each)

    def answer_eviction(self):
        if self.evicting and (task := self.stored(self.evicting.pop(0))):
            if self.chance.random() < 0.1 or not budgets.charge_eviction(self, task):
                self.events.append(EvictionRefused(task.key, task.uid))
                self.moves.note_refusal(task)
            else:
                self.controllers.note_eviction(task)
                self._terminate(task)

    def restart(self):
        """What was decided but not done is lost."""
        for task in self.evicting:
            self.moves.note_lost(task)
        self.engine, self.binding, self.evicting = Engine(self.settings), [], []
        self.events = self.shuffled()

    def _pending(self):
        placed = {each.task.key for each in self.in_flight()}
        return [task for task in self.all(Task) if task.node is None and task.key not in placed]

    def _bind(self, task, placement):
        """The kubelet may refuse the pod, if others have left its node since it was placed."""
        admitted = self.kubelets.admit(placement)
        self.put(
            replace(task, node=placement.node, cards=placement.cards, zones=placement.zones,
                    promised_end=placement.promised_end, nominated_node=None, scheduled=self.now,
                    started=self.now, phase=Phase.RUNNING if admitted else Phase.FAILED, ready=admitted)
        )  # fmt: skip

    def _terminate(self, task):
        if task.deleted is None:
            self.put(replace(task, deleted=self.now + 30))
