"""Writes a sharer's card labels and ConfigMaps before the pod is bound.

A write may land long after it timed out. To make such a write harmless, each label patch names the pod's
resourceVersion, each deletion names a UID, and a new attempt never reuses what an earlier one wrote.
"""

from collections.abc import Callable, Sequence

from moorage.kube.client import METADATA_ONLY, Client
from moorage.kube.errors import ApiError, KubeError, NoResponse
from moorage.kube.resource import CONFIG_MAPS
from moorage.live.informers import Informers
from moorage.live.paths import path_of
from moorage.live.prebind import PreBindError
from moorage.model.tasks import Task
from moorage.objects.kai.environment import gpu_env_refs
from moorage.objects.kai.shares import card_labels
from moorage.objects.kinds import POD
from moorage.objects.writes.cards import card_label_patch
from moorage.objects.writes.patches import Json, at_version

MAX_CONFLICTS = 8
WRITE_TIMEOUT = 5.0


class Sharers:
    def __init__(self, client: Client, informers: Informers) -> None:
        self._client = client
        self._informers = informers

    async def read(self, task: Task) -> Json | None:
        """GET the full pod, as the cache drops its environment. None if it is gone, replaced or bound."""
        pod: Json | None = await self._client.find(path_of(POD, task.key))
        return pod if pod and pod["metadata"]["uid"] == task.uid and not pod["spec"].get("nodeName") else None

    async def label(self, task: Task, pod: Json | None, cards: Sequence[str]) -> None:
        for _ in range(MAX_CONFLICTS):
            if pod is None:
                raise PreBindError(f"{task.key} was deleted or bound")
            # The API server makes no new version for a patch that changes nothing, so old labels go first.
            wanted = () if card_labels(pod["metadata"].get("labels", {})) else cards
            patched = await self._relabel(task, pod, wanted)
            if patched and wanted:
                return
            pod = patched or await self.read(task)
        raise PreBindError(f"{task.key} cannot be labelled with its card: it keeps changing, or writes fail")

    async def publish(self, task: Task, config_map: Json) -> None:
        name = config_map["metadata"]["name"]
        for attempt in range(1, MAX_CONFLICTS + 1):
            try:
                path = CONFIG_MAPS.path(task.namespace)
                await self._client.request(
                    "POST", path, config_map, accept=METADATA_ONLY, timeout=WRITE_TIMEOUT
                )
                return
            except KubeError as error:
                if not _needs_reread(error) or attempt == MAX_CONFLICTS:
                    raise PreBindError(f"cannot create the ConfigMap {name}: {error}") from error
            path = CONFIG_MAPS.path(task.namespace, name)
            if existing := await self._client.find(path):
                if not self._is_replaceable(task, existing):
                    break
                await self._client.delete(path, uid=existing["metadata"]["uid"])
        raise PreBindError(
            f"the ConfigMap {name} is not this pod's; if the pod is a copy of another, "
            "create it without what the webhook added"
        )

    async def undo(self, task: Task, is_unwanted: Callable[[], bool]) -> None:
        """Remove the pod's ConfigMaps, then its labels, from which a new leader resumes after a crash."""
        pod = await self.read(task)
        env_refs = gpu_env_refs(pod) if pod else None
        for name in (env_refs.config_map, env_refs.extra_config_map) if env_refs else ():
            path = CONFIG_MAPS.path(task.namespace, name)
            existing = await self._client.find(path)
            if existing and any(owner["uid"] == task.uid for owner in _owners(existing)) and is_unwanted():
                await self._client.delete(path, uid=existing["metadata"]["uid"])
        for _ in range(MAX_CONFLICTS):
            if not (pod and card_labels(pod["metadata"].get("labels", {})) and is_unwanted()):
                return
            pod = await self._relabel(task, pod, ()) or await self.read(task)

    async def _relabel(self, task: Task, pod: Json, cards: Sequence[str]) -> Json | None:
        """Set the card labels and return the pod. None on a conflict, a deletion or an unknown outcome."""
        metadata = pod["metadata"]
        patch = at_version(metadata["resourceVersion"], card_label_patch(metadata.get("labels", {}), cards))
        try:
            patched: Json = await self._client.patch(path_of(POD, task.key), patch)
        except KubeError as error:
            if _needs_reread(error) or (isinstance(error, ApiError) and error.status == 404):
                return None
            raise
        return patched

    def _is_replaceable(self, task: Task, config_map: Json) -> bool:
        """True if this pod or a deleted pod owns the ConfigMap. A tenant could name any ConfigMap."""
        owners = _owners(config_map)
        if len(owners) != 1 or owners[0]["kind"] != POD.kind:
            return False
        owner = self._informers.all(Task).get(f"{task.namespace}/{owners[0]['name']}")
        return owner is None or owner.uid == task.uid or owner.uid != owners[0]["uid"]


def _needs_reread(error: KubeError) -> bool:
    """True for a conflict or an unknown outcome, where reading and retrying spares the gang a failed bind."""
    if isinstance(error, ApiError):
        return error.status == 409 or error.may_have_applied
    return isinstance(error, NoResponse)


def _owners(config_map: Json) -> list[Json]:
    return list(config_map["metadata"].get("ownerReferences", ()))
