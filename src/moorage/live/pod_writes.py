"""Sends one write about a pod, and retries or reads the pod back until the outcome is known."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from moorage.kube.client import STRATEGIC_PATCH, Client
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.nesting import decode_deep
from moorage.kube.rate_limit import Backoff
from moorage.live.paths import path_of
from moorage.model.decisions import Placement
from moorage.model.tasks import Task
from moorage.objects.kinds import POD
from moorage.objects.wire.meta import Metadata, Wire
from moorage.objects.writes.eviction_intents import EvictionIntent, intent_patch, removal_patch
from moorage.objects.writes.eviction_reasons import reason_patch
from moorage.objects.writes.patches import Json, at_version
from moorage.objects.writes.pods import binding, eviction, stale_binding

log = logging.getLogger(__name__)

# Short at first, since a lost request holds up its gang; then longer, to spare a slow server.
TIMEOUTS = (3.0, 6.0, 12.0, 24.0, 48.0)
LONGEST_REQUEST = 60.0  # the API server then gives a request up, so no write lands later than that

_OUT_OF_DATE = (404, 409)  # the pod is not as it was last seen, which is no policy's verdict
_NO_DRY_RUN = "does not support dry run"  # of a webhook with side effects, which was not asked
REASON_TIMEOUT = 1.0
DRY_RUN_TIMEOUT = 12.0  # longer than an admission webhook has by default


@dataclass(frozen=True, slots=True)
class Refused:
    cause: str
    denied: bool = False  # a policy said no, so asking again would not help


class _Spec(Wire):
    node_name: str = ""


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec


_decode_pod = msgspec.json.Decoder(_Pod).decode


async def bind(client: Client, task: Task, body: Json) -> Refused | None:
    """Bind the pod. Return None if it ends up bound, by this request or by another."""
    send = partial(client.post_once, path_of(POD, task.key, "binding"), body)
    return await _write(client, task, send, lambda pod: bool(pod and pod.spec.node_name))


async def dry_run_bind(client: Client, task: Task, node: str) -> Refused | None:
    """Ask once whether the pod could be bound to the node. Return None if nothing objects."""
    path, body = path_of(POD, task.key, "binding"), binding(Placement(task, node), None, {})
    try:
        await client.post_once(f"{path}?dryRun=All", body, DRY_RUN_TIMEOUT)
    except KubeError as error:
        return None if _NO_DRY_RUN in str(error) else Refused(str(error), is_denial(error))
    return None


async def stale_bind(client: Client, task: Task, node: str) -> Refused | None:
    """Like `dry_run_bind`, for a policy that lets dry runs pass. The Binding is real, but cannot succeed."""
    try:
        await client.post_once(path_of(POD, task.key, "binding"), stale_binding(task, node), DRY_RUN_TIMEOUT)
    except KubeError as error:
        if (denied := is_denial(error)) or error.status != 409:
            return Refused(str(error), denied)
    return None


async def evict(client: Client, task: Task, *, dry_run: bool = False) -> Refused | None:
    """Evict the pod. Return None if it ends up terminating or gone."""
    # Admission sees a dry run only in the query. Some webhooks look only in the body, so both say it.
    path = path_of(POD, task.key, "eviction?dryRun=All" if dry_run else "eviction")
    send = partial(client.post_once, path, eviction(task, dry_run=dry_run))
    refused = await _write(client, task, send, _has_left)
    return None if refused and _NO_DRY_RUN in refused.cause else refused


async def record_reason(client: Client, task: Task, reason: str) -> None:
    """Put the reason of the coming eviction in the pod's status. It is tried once, as the eviction waits."""
    try:
        await _patch_status(client, task, reason_patch(task.uid, reason, time.time()), REASON_TIMEOUT)
    except KubeError as error:
        log.info("the bill may lack the reason for evicting %s: %s", task.key, error)


async def record_intent(client: Client, task: Task, intent: EvictionIntent) -> Refused | None:
    """Put the intent in the pod's status. Return None if it is there, or the pod is terminating or gone."""
    send = partial(_patch_status, client, task, intent_patch(task.uid, intent, time.time()))
    return await _write(client, task, send, _has_left)


async def erase_intent(client: Client, task: Task, is_unwanted: Callable[[], bool]) -> None:
    """Remove the intent from the pod's status. The patch names a version, so it cannot erase a newer one."""
    backoff = Backoff(longest=TIMEOUTS[-1])
    while (pod := await _read(client, task)) and is_unwanted():
        try:
            patch = at_version(pod.metadata.resource_version, removal_patch())
            await _patch_status(client, task, patch, TIMEOUTS[0])
            return
        except KubeError as error:
            if is_denial(error):
                return
            await asyncio.sleep(backoff.delay())


async def is_unbound(client: Client, task: Task) -> bool:
    """Ask the API server whether the pod exists and has no node."""
    pod = await _read(client, task)
    return pod is not None and not pod.spec.node_name


async def _patch_status(client: Client, task: Task, patch: Json, timeout: float) -> None:
    path = path_of(POD, task.key, "status")
    await client.write_once("PATCH", path, patch, STRATEGIC_PATCH, timeout)


def _has_left(pod: _Pod | None) -> bool:
    return pod is None or bool(pod.metadata.deletion_timestamp)


async def _write(
    client: Client,
    task: Task,
    send: Callable[[float], Awaitable[None]],
    is_done: Callable[[_Pod | None], bool],
) -> Refused | None:
    """Send until the outcome is known. Retries send the same body, since an earlier try may still land."""
    backoff = Backoff()
    failures = 0
    while True:
        try:
            await send(TIMEOUTS[failures])
            return None
        except KubeError as error:
            denied = is_denial(error)
            if denied or error.status != 429:
                pod = await _read(client, task)
                if is_done(pod):
                    return None
                failures += 1
                if pod is None or pod.metadata.deletion_timestamp:
                    return Refused("the pod was deleted")
                if denied or error.status in _OUT_OF_DATE or failures == len(TIMEOUTS):
                    return Refused(str(error), denied)
            await asyncio.sleep(backoff.delay(error.retry_after))


def is_denial(error: KubeError) -> bool:
    """True if a policy refused. PDBs and admission webhooks use 429 and 5xx too, so check the message."""
    if not isinstance(error, ApiError):
        return False
    text = error.message.lower().replace(" ", "")
    if any(words in text for words in ("disruptionbudget", "deniedtherequest", "deniedrequest")):
        return True
    return not error.may_have_applied and error.status not in (401, 429, *_OUT_OF_DATE)


async def _read(client: Client, task: Task) -> _Pod | None:
    """Return the pod, or None if it is gone or replaced. Retries without limit, as the outcome is needed."""
    backoff = Backoff()
    while True:
        try:
            pod = decode_deep(_decode_pod, await client.request("GET", path_of(POD, task.key)))
        except (KubeError, msgspec.DecodeError) as error:
            if isinstance(error, ApiError) and error.status == 404:
                return None
            log.warning("cannot tell yet what became of %s: %s", task.key, error)
            await asyncio.sleep(backoff.delay(error.retry_after if isinstance(error, ApiError) else None))
        else:
            return pod if pod.metadata.uid == task.uid else None
