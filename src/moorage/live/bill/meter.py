"""Follows the pods that have GPUs from their bind to their end. A standby does so too."""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.bill import Account, Life
from moorage.model.events import Event, Gone
from moorage.model.tasks import Phase, Task

MOST_ENDED = 200_000  # the oldest lives are forgotten if no write succeeds for so many
_LONGEST_NAME = 253
# If the watch of pods was down for more than `_BLIND_AFTER` seconds, the deletions that arrive in the next
# `_CATCHING_UP` seconds may have happened at any time in that gap.
_BLIND_AFTER, _CATCHING_UP = 5.0, 3.0


class _Ended(NamedTuple):
    life: Life
    noted_at: float
    is_final: bool  # the pod was seen finished, so an eviction that comes later has cost it nothing


class Meter:
    """Keeps each life until `forget`. It has the pods that name this scheduler, in every shard.

    With `node_labels`, it has only those on nodes with one of them, as another scheduler bills the rest.
    """

    def __init__(self, engine: Engine, node_labels: Collection[tuple[str, str]] = ()) -> None:
        self.changes = 0  # counts the lives that have begun or ended
        self.informed_at = 0.0  # when the watch of pods last worked
        self._engine = engine
        self._node_labels = node_labels
        self._running: dict[str, tuple[Task, Life]] = {}  # by the pod's key
        self._unsettled: set[str] = set()  # running pods whose GPUs can change with no change to the pod
        self._ended: OrderedDict[str, _Ended] = OrderedDict()  # by UID
        self._blind = (0.0, 0.0)

    def __len__(self) -> int:
        return len(self._running) + len(self._ended)

    @property
    def unsettled(self) -> int:
        """How many pods `refresh` looks at."""
        return len(self._unsettled)

    def lives(self) -> list[Life]:
        running = [life for _, life in self._running.values() if life.has_gpus]
        return [each.life for each in self._ended.values()] + running

    def observe(self, events: Iterable[Event], now: float) -> None:
        """Take note of events that the engine has applied."""
        for event in events:
            if isinstance(event, Task):
                if event.node is not None or event.key in self._running:
                    self._put(event, now)
            elif isinstance(event, Gone) and event.kind is Task and event.key in self._running:
                self._end(event.key, now)

    def add_missed_end(self, task: Task, last_seen: int, now: float) -> None:
        """Take note of a pod that finished or was deleted in this state, while the watch was not open."""
        if (known := self._running.get(task.key)) and known[0].uid == task.uid:
            self._running[task.key] = task, known[1]
            self._end(task.key, now)
        elif ended := self._ended.get(task.uid):
            if not ended.is_final:
                del self._ended[task.uid]
                self._add_ended(ended.life, task.ended or ended.life.end or now, task, now)
        elif life := self._begin(task, now):
            end = task.ended or life.start if task.finished else task.deleted or last_seen
            self._add_ended(life, end, task, now)

    def note_informed(self, now: float) -> None:
        """Call about once a second while the watch of pods works, and before `observe`."""
        if self.informed_at and now - self.informed_at > _BLIND_AFTER:
            self._blind = self.informed_at, now + _CATCHING_UP
        self.informed_at = now

    def is_catching_up(self, now: float) -> bool:
        """True just after a pause of the process or of its watch, while the missed events arrive."""
        return now <= self._blind[1]

    def refresh(self, now: float) -> None:
        """Follow what changes without its pod: a node's late label, and who pays for a shared claim."""
        for key in list(self._unsettled):
            self._update(*self._running[key], now)

    def forget(self, lives: Iterable[Life]) -> None:
        """Drop those of these lives that have ended, since the bill has them."""
        for life in lives:
            if life.end is not None:
                self._ended.pop(life.uid, None)

    def forget_before(self, time: float) -> None:
        while self._ended and next(iter(self._ended.values())).noted_at < time:
            self._ended.popitem(last=False)

    def _put(self, task: Task, now: float) -> None:
        known = self._running.get(task.key)
        if known and known[0].uid != task.uid:
            self._end(task.key, now)
            known = None
        if known and task.finished:
            self._running[task.key] = task, known[1]
            self._end(task.key, now)
        elif known:
            self._update(task, known[1], now)
        elif (life := self._begin(task, now)) is None:
            return
        elif task.finished:
            self._add_ended(life, task.ended or life.start, task, now)
        else:
            self._keep(task, life)
            self.changes += 1

    def _begin(self, task: Task, now: float) -> Life | None:
        """Return the pod's life, or None if it is not billed."""
        if task.node is None or task.foreign or task.holds_card:
            return None
        use = self._engine.gpu_use(task)
        if not (use.gpus or task.claims or task.extended_claim) or not self._is_on_our_node(task.node):
            return None
        account = Account(use.queue[:_LONGEST_NAME], task.namespace, use.model or "")
        start = int(min(max(task.scheduled or task.started or task.created, 0), now))
        return Life(task.uid, account, ((start, use.gpus),))

    def _is_on_our_node(self, name: str) -> bool:
        if not self._node_labels:
            return True
        node = self._engine.node(name)
        return node is not None and any(node.labels.get(key) == value for key, value in self._node_labels)

    def _update(self, task: Task, life: Life, now: float) -> None:
        pod = self._engine.jobs.pods.get(task.key)
        is_running = pod and pod.task.uid == task.uid and pod.allocation  # its end may be among these events
        if is_running and (use := self._engine.gpu_use(task)).model is not None:
            if use.model and not life.account.model:
                life = replace(life, account=life.account._replace(model=use.model))
            since, gpus = life.steps[-1]
            if use.gpus != gpus:
                life = replace(life, steps=(*life.steps, (max(int(now), since), use.gpus)))
        self._keep(task, life)

    def _keep(self, task: Task, life: Life) -> None:
        self._running[task.key] = task, life
        if task.claims or task.extended_claim or not life.account.model:
            self._unsettled.add(task.key)
        else:
            self._unsettled.discard(task.key)

    def _end(self, key: str, now: float) -> None:
        task, life = self._running.pop(key)
        self._unsettled.discard(key)
        if task.ended or task.kubelet_refusal:
            end = task.ended or life.start
        elif self.is_catching_up(now) and life.start <= self._blind[0]:
            end = task.deleted or self._blind[0]
        else:
            end = now
        self._add_ended(life, end, task, now)
        claims = self._engine.cluster.claims.claims
        for heir in [pod.task.key for each in task.claims if each in claims for pod in claims[each].users]:
            if heir in self._running:  # it may pay for the shared claim from then on
                self._update(*self._running[heir], min(end, now))

    def _add_ended(self, life: Life, end: float, task: Task, now: float) -> None:
        if life.has_gpus and life.uid not in self._ended:
            ended = replace(life, end=max(int(min(end, now)), life.start), eviction=_eviction(task))
            self._ended[life.uid] = _Ended(ended, now, task.finished)
            self.changes += 1
            if len(self._ended) > MOST_ENDED:
                self._ended.popitem(last=False)


def _eviction(task: Task) -> str | None:
    """Return the reason of the eviction that ended the pod. One can be begun and never carried out."""
    return None if task.phase is Phase.SUCCEEDED and not task.deleted else task.eviction
