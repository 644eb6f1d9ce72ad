"""What the parts of `Autoscaling` share."""

import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction

from moorage.engine.engine import Engine
from moorage.kube.client import Client
from moorage.kube.errors import KubeError
from moorage.live.informers import Informers
from moorage.live.ring import Shard
from moorage.model.nodes import Node
from moorage.model.tasks import Task
from moorage.objects.autoscaling.pod_sets import PodSet, pod_sets
from moorage.objects.kinds import POD

log = logging.getLogger(__name__)

RETRY_AFTER = 30.0


@dataclass(eq=False)
class Context:
    client: Client
    informers: Informers
    engine: Engine
    lease: str
    shard: Shard | None
    image: str  # for pods and templates that never run
    _failed: dict[str, float] = field(default_factory=dict)  # when each failed write may be tried again

    @property
    def is_enabled(self) -> bool:
        return self.engine.cluster.settings.autoscaling

    @property
    def requester(self) -> str:
        """This scheduler and shard, as recorded on what it writes."""
        return f"{self.lease}/{self.shard.index if self.shard else 0}"

    def answers_for(self, requester: str | None) -> bool:
        """True if this process is to clean up after that requester. The first shard does for removed ones."""
        lease, _, index = (requester or "").rpartition("/")
        own, count = (self.shard.index, self.shard.count) if self.shard else (0, 1)
        return lease == self.lease and own == (int(index) if index in map(str, range(count)) else 0)

    def pod_sets(self, tasks: Iterable[Task]) -> list[PodSet]:
        catalog = self.informers.catalog
        pods = [(task, pod) for task in tasks if (pod := catalog.get(POD, task.key))]
        sizes: set[Fraction] = set()
        if any(task.requirements.share and task.requirements.share.memory for task, _ in pods):
            nodes = self.informers.all(Node).values()
            sizes = {node.cards.memory for node in nodes if node.cards and node.cards.memory}
        return pod_sets(pods, sorted(sizes), self.image)

    def has_failed(self, action: str) -> bool:
        return action in self._failed

    async def attempt(self, action: str, write: Callable[[], Awaitable[object]]) -> None:
        """Make a write, unless it has failed lately. `action` completes "cannot ..." in the log."""
        now = time.monotonic()
        if self._failed.get(action, 0.0) > now:
            return
        try:
            await write()
            self._failed.pop(action, None)
        except KubeError as error:
            if error.status in (404, 409):
                return  # the cache is behind the API server, so the next pass decides again
            if action not in self._failed:
                log.warning("cannot %s: %s", action, error)
            self._failed[action] = now + RETRY_AFTER

    def forget_old_failures(self) -> None:
        oldest = time.monotonic() - 10 * RETRY_AFTER
        self._failed = {action: at for action, at in self._failed.items() if at > oldest}
