"""Keeps a pod that asks for a whole GPU for each card that waiting sharers would fill."""

from collections.abc import Iterable
from functools import partial
from itertools import chain, islice, zip_longest

from moorage.kube.client import STRATEGIC_PATCH
from moorage.kube.listing import Change
from moorage.kube.resource import PODS
from moorage.kube.watch import Watcher
from moorage.live.autoscaling.context import Context
from moorage.model.nodes import Namespace
from moorage.model.tasks import Task
from moorage.objects.autoscaling.requests import STAND_IN_STATUS, stand_in_pods
from moorage.objects.keys import REQUESTED_BY
from moorage.objects.wire.pod import Pod
from moorage.objects.writes.patches import Json
from moorage.objects.writes.pods import UNSCHEDULABLE, PodConditionUpdate

MOST_STAND_INS = 500  # at a time; the sharers beyond them get theirs as nodes arrive


class StandIns:
    """Does nothing until its namespace exists."""

    def __init__(self, context: Context, namespace: str) -> None:
        self._context, self._client, self._namespace = context, context.client, namespace
        self._watcher = Watcher(context.client, PODS, Pod, self._on_changes, namespace=namespace)
        self._stored: dict[str, Pod] = {}

    @property
    def is_possible(self) -> bool:
        return self._namespace in self._context.informers.all(Namespace)

    async def follow(self) -> None:
        await self._context.informers.until(lambda: self.is_possible)
        await self._watcher.run()

    async def reconcile(self, sharers: Iterable[Task]) -> None:
        context = self._context
        if not (self.is_possible and self._watcher.synced.is_set()):
            return
        by_set = [
            stand_in_pods(each, self._namespace, context.requester) for each in context.pod_sets(sharers)
        ]
        in_turn = filter(None, chain.from_iterable(zip_longest(*by_set)))
        wanted = {pod["metadata"]["name"]: pod for pod in islice(in_turn, MOST_STAND_INS)}
        for name, pod in list(self._stored.items()):
            if name not in wanted and context.answers_for(pod.metadata.annotations.get(REQUESTED_BY)):
                delete = partial(self._client.delete, PODS.path(self._namespace, name), uid=pod.metadata.uid)
                await context.attempt("delete stand-in pods", delete)
        for name, manifest in wanted.items():
            stored = self._stored.get(name)
            if stored is None or PodConditionUpdate.of(stored).reason != UNSCHEDULABLE:
                action = f"make the stand-in pods {name.rpartition('-')[0]}"
                await context.attempt(action, partial(self._make, name, None if stored else manifest))

    async def _make(self, name: str, manifest: Json | None) -> None:
        if manifest:
            await self._client.create(PODS.path(self._namespace), manifest)
        await self._client.patch(PODS.path(self._namespace, name, "status"), STAND_IN_STATUS, STRATEGIC_PATCH)

    def _on_changes(self, changes: list[Change[Pod]]) -> None:
        for change in changes:
            if change.value is None:
                self._stored.pop(change.identity.name, None)
            else:
                self._stored[change.identity.name] = change.value
