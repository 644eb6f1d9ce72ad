"""The admission webhook. Of the cluster it reads at most the GPU Operator's ClusterPolicy."""

import asyncio
import base64
import logging
import secrets
import ssl
import string
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from pathlib import Path

import msgspec
from aiohttp import web

from moorage.errors import InputError
from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.kube.listing import Change
from moorage.kube.resource import Resource
from moorage.kube.watch import Watcher
from moorage.model.gpus import SharingProtocol
from moorage.objects.gpu_operator import gpu_runtime
from moorage.objects.kai.mutation import debug_mutation, mutation, plugin_mutation
from moorage.objects.kai.webhooks import MUTATE, VALIDATE, sharing_protocol
from moorage.objects.kinds import CLUSTER_POLICY
from moorage.objects.wire.cluster import ClusterPolicy
from moorage.objects.writes.patches import Json
from moorage.serving import listening, stop_signal

log = logging.getLogger(__name__)

MAX_REVIEW_BYTES = 8 * 2**20  # an update carries the pod twice, and the API server takes 3 MiB
HAS_NODE_NAME = "this pod names its own node, so no scheduler hands it the share of a GPU that it asks for"


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: Json
    old_object: Json | None = None


class _Review(msgspec.Struct):
    request: _Request


class Mutator:
    def __init__(self, runtime_class: str, hami_image: str) -> None:
        self._runtime_class = runtime_class
        self._hami_image = hami_image
        self._policies: dict[str, ClusterPolicy] = {}

    def review(self, request: _Request) -> Json:
        pod = request.object
        if request.old_object:  # the only update that is sent here adds an ephemeral container
            return _patched(debug_mutation(pod, request.old_object))
        if (protocol := sharing_protocol(pod)) is None:
            return {}
        if pod["spec"].get("nodeName"):  # by KAI's protocol, it would wait for its ConfigMaps for ever
            return {"warnings": [HAS_NODE_NAME]}
        if protocol is not SharingProtocol.KAI:
            return _patched(plugin_mutation(pod))
        unique = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(7))
        runtime_class = gpu_runtime(self._policies.values()).class_for(self._runtime_class)
        return _patched(mutation(pod, unique, runtime_class, self._hami_image))

    @asynccontextmanager
    async def following(self, cluster: ClusterConfig) -> AsyncIterator[None]:
        """Watch the ClusterPolicy. The block starts once it is known, as a pod's RuntimeClass is final."""
        resource = Resource(CLUSTER_POLICY.api_version, CLUSTER_POLICY.plural)
        async with Client(cluster) as client, asyncio.TaskGroup() as tasks:
            watcher = Watcher(client, resource, ClusterPolicy, self._policies_changed, optional=True)
            watching = tasks.create_task(watcher.run())
            await watcher.synced.wait()
            yield
            watching.cancel()

    def _policies_changed(self, changes: list[Change[ClusterPolicy]]) -> None:
        for change in changes:
            if change.value is None:
                self._policies.pop(change.identity.name, None)
            else:
                self._policies[change.identity.name] = change.value


def _patched(patch: list[Json]) -> Json:
    return {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}


def _validate(request: _Request) -> Json:
    sharing_protocol(request.object)  # raises ValueError for a malformed request
    return {}


async def serve(
    host: str, port: int, certificate: Path, key: Path, mutator: Mutator, cluster: ClusterConfig | None
) -> None:
    """Serve admission reviews until SIGTERM or SIGINT."""
    tls = _reloading_tls(certificate, key)
    app = web.Application(client_max_size=MAX_REVIEW_BYTES)
    app.router.add_post(MUTATE, _route(mutator.review))
    app.router.add_post(VALIDATE, _route(_validate))
    app.router.add_get("/healthz", _healthy)
    async with mutator.following(cluster) if cluster else nullcontext():
        stop = stop_signal()
        async with listening(app, host, port, tls=tls, grace=5):
            log.info("reviewing pods on %s:%d", host, port)
            await stop.wait()


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")


def _route(review_pod: Callable[[_Request], Json]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            admission = msgspec.json.decode(await request.read(), type=_Review).request
        except msgspec.DecodeError as error:
            return web.Response(status=400, text=f"not an AdmissionReview: {error}\n")
        try:
            response = {"allowed": True} | review_pod(admission)
        except ValueError as error:
            response = {"allowed": False, "status": {"code": 400, "message": str(error)}}
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response(review | {"response": {"uid": admission.uid} | response})

    return handle


def _reloading_tls(certificate: Path, key: Path) -> ssl.SSLContext:
    """Return a TLS context that reloads the files for each connection, and keeps the last valid pair."""

    def load() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context

    def reload(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        with suppress(OSError):
            latest[0] = load()
        connection.context = latest[0]

    try:
        first = load()
    except OSError as error:
        cause = "they are not a certificate and its key in PEM" if isinstance(error, ssl.SSLError) else None
        raise InputError(f"{certificate}, {key}: {cause or error.strerror}") from error
    latest = [first]
    first.sni_callback = reload
    return first
