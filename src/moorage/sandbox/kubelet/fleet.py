"""Simulates the kubelet of every node in a cluster."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from moorage.kube.client import METADATA_ONLY, STRATEGIC_PATCH, Client
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.listing import Change
from moorage.kube.resource import CONFIG_MAPS, NODES, PODS, Resource
from moorage.kube.watch import Watcher
from moorage.resources import Resources
from moorage.sandbox.api import Json
from moorage.sandbox.devices import API_VERSION
from moorage.sandbox.kubelet import pods, statuses
from moorage.sandbox.kubelet.claims import NotPrepared, has_claims
from moorage.sandbox.kubelet.exporter import TOPOLOGY_VERSION, export
from moorage.sandbox.kubelet.layout import LAYOUT_ANNOTATION, Layout
from moorage.sandbox.kubelet.machine import Machine
from moorage.sandbox.kubelet.numa import NumaNode
from moorage.sandbox.kubelet.refusal import Refusal

log = logging.getLogger(__name__)

TOPOLOGIES = Resource(TOPOLOGY_VERSION, "noderesourcetopologies")
CLAIMS = Resource(API_VERSION, "resourceclaims")
WRITES_IN_FLIGHT = 16
ADMISSION_DELAY = 0.05  # so that pods bound out of order wait at the device plugin together
CONFIG_POLL = 0.05
SIGTERM_EXIT_CODE = 143


@dataclass
class _Node:
    machine: Machine
    present: asyncio.Event = field(default_factory=asyncio.Event)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    exporter: asyncio.Task[None] | None = None


@dataclass
class _PodRun:
    pod: Json
    behaviour: pods.PodBehaviour = field(default_factory=pods.PodBehaviour)
    task: asyncio.Task[None] | None = None
    stopping: bool = False


class Fleet:
    """Watches nodes, ConfigMaps, claims and bound pods. A task for each pod admits it and reports on it."""

    def __init__(self, client: Client, on_refusal: Callable[[str, str], None]) -> None:
        self._client = client
        self._on_refusal = on_refusal
        self._nodes: dict[str, _Node] = {}
        self._runs: dict[str, _PodRun] = {}
        self._config_maps: dict[str, Json] = {}
        self._claims: dict[str, Json] = {}
        self._writes = asyncio.Semaphore(WRITES_IN_FLIGHT)
        self._tasks = asyncio.TaskGroup()

    @property
    def machines(self) -> list[Machine]:
        return [node.machine for node in list(self._nodes.values()) if node.present.is_set()]

    async def run(self, synced: Callable[[], None], pod_labels: str = "") -> None:
        """Runs the bound pods, or only those that the label selector `pod_labels` matches."""
        bound = {"fieldSelector": "spec.nodeName!=", "labelSelector": pod_labels}
        async with self._tasks:
            for watcher in (
                Watcher(self._client, NODES, dict, self._nodes_changed),
                Watcher(self._client, CONFIG_MAPS, dict, partial(_store, self._config_maps)),
                Watcher(self._client, CLAIMS, dict, partial(_store, self._claims), optional=True),
                Watcher(self._client, PODS, dict, self._pods_changed, selectors=bound),
            ):
                self._tasks.create_task(watcher.run())
                await watcher.synced.wait()
            synced()

    def _node(self, name: str) -> _Node:
        if name not in self._nodes:
            self._nodes[name] = _Node(Machine(name))
        return self._nodes[name]

    def _nodes_changed(self, changes: list[Change[Json]]) -> None:
        for change in changes:
            node = self._node(change.identity.name)
            if change.value is None:
                node.present.clear()
                if node.exporter:
                    node.exporter.cancel()
                continue
            node.machine.allocatable = Resources(change.value["status"].get("allocatable"))
            if not node.present.is_set():
                node.machine.numa = node.machine.numa or _numa_of(change.value)
                if node.machine.numa:
                    node.exporter = self._tasks.create_task(self._export(node, node.machine.numa))
                node.present.set()

    def _pods_changed(self, changes: list[Change[Json]]) -> None:
        for change in changes:
            key = change.identity.key
            if change.value is not None:
                self._sync_pod(key, change.value)
            elif run := self._runs.pop(key, None):
                self._release(run)
                self._replace_task(run, None)

    def _sync_pod(self, key: str, pod: Json) -> None:
        run = self._runs.setdefault(key, _PodRun(pod))
        run.pod = pod
        if pods.has_finished(pod):
            self._release(run)
        if run.stopping:
            return
        if "deletionTimestamp" in pod["metadata"]:
            run.stopping = True
            self._replace_task(run, self._stop(run))
        elif pods.has_finished(pod):
            self._replace_task(run, None)
        elif run.task is None:
            self._node(pod["spec"]["nodeName"]).machine.awaiting_admission[key] = pod
            self._replace_task(run, self._run_pod(run))

    def _replace_task(self, run: _PodRun, step: Coroutine[Any, Any, None] | None) -> None:
        if run.task:
            run.task.cancel()
        if step:
            run.task = self._tasks.create_task(step)

    def _release(self, run: _PodRun) -> None:
        node = self._node(run.pod["spec"]["nodeName"])
        node.machine.release(pods.key_of(run.pod))
        node.changed.set()

    async def _run_pod(self, run: _PodRun) -> None:
        node = self._node(run.pod["spec"]["nodeName"])
        await asyncio.sleep(ADMISSION_DELAY)
        await node.present.wait()
        try:
            run.behaviour = pods.behaviour_of(run.pod)
            annotations = node.machine.admit(run.pod)
        except Refusal as refusal:
            self._on_refusal(pods.key_of(run.pod), refusal.reason)
            await self._report(run, statuses.refused(refusal.reason, str(refusal)))
            return
        node.changed.set()
        try:
            async with asyncio.timeout(run.pod["spec"].get("activeDeadlineSeconds")):
                await self._start(run, annotations)
                await asyncio.sleep(run.behaviour.run_for)
            final_status = statuses.ended(run.pod, run.behaviour.exit_code)
        except TimeoutError:
            final_status = statuses.ended(run.pod, SIGTERM_EXIT_CODE) | {"reason": "DeadlineExceeded"}
        self._release(run)
        await self._report(run, final_status)

    async def _start(self, run: _PodRun, annotations: dict[str, str]) -> None:
        accepted = {"startTime": run.pod["status"].get("startTime") or statuses.now()}
        if run.behaviour.start_after:
            await self._report(run, statuses.waiting(run.pod, "ContainerCreating") | accepted)
            await asyncio.sleep(run.behaviour.start_after)
        if has_claims(run.pod):
            annotations[pods.CLAIMED] = ",".join(await self._prepare_claims(run, accepted))
        if missing := pods.missing_config(run.pod, self._config_maps):
            waiting = statuses.waiting(run.pod, "CreateContainerConfigError", missing)
            await self._report(run, waiting | accepted)
            while pods.missing_config(run.pod, self._config_maps):
                await asyncio.sleep(CONFIG_POLL)
        if shared := pods.visible_devices(run.pod, self._config_maps):
            annotations[pods.DEVICES] = shared
        await self._report(run, statuses.running(run.pod) | accepted, annotations)

    async def _prepare_claims(self, run: _PodRun, accepted: Json) -> list[str]:
        driver, reported = self._node(run.pod["spec"]["nodeName"]).machine.dra_driver, ""
        while True:
            try:
                return driver.prepare(run.pod, self._claims)
            except NotPrepared as cause:
                if reported != str(cause):
                    reported = str(cause)
                    await self._report(
                        run, statuses.waiting(run.pod, "ContainerCreating", reported) | accepted
                    )
            await asyncio.sleep(CONFIG_POLL)

    async def _stop(self, run: _PodRun) -> None:
        metadata = run.pod["metadata"]
        await self._node(run.pod["spec"]["nodeName"]).present.wait()
        if not pods.has_finished(run.pod):
            await asyncio.sleep(min(run.behaviour.stop_after, metadata.get("deletionGracePeriodSeconds", 0)))
            self._release(run)
            await self._report(run, statuses.ended(run.pod, SIGTERM_EXIT_CODE))
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        await self._write("DELETE", PODS.path(metadata["namespace"], metadata["name"]), options)

    async def _report(self, run: _PodRun, status: Json, annotations: dict[str, str] | None = None) -> None:
        metadata = run.pod["metadata"]
        patch = {"metadata": {"uid": metadata["uid"], "annotations": annotations or {}}, "status": status}
        path = PODS.path(metadata["namespace"], metadata["name"], "status")
        await self._write("PATCH", path, patch, content_type=STRATEGIC_PATCH)

    async def _export(self, node: _Node, numa: NumaNode) -> None:
        name = node.machine.name
        while True:
            node.changed.clear()
            await self._write(
                "PATCH",
                TOPOLOGIES.path(name=name),
                export(name, numa),
                content_type="application/apply-patch+yaml",
                params={"fieldManager": "sandbox", "force": "true"},
            )
            await node.changed.wait()
            await asyncio.sleep(numa.layout.export_delay)

    async def _write(self, method: str, path: str, body: Json, **options: Any) -> None:
        """Retries until the write succeeds or is rejected for good, as when the pod is gone or replaced."""
        while True:
            try:
                async with self._writes:
                    await self._client.request(method, path, body, accept=METADATA_ONLY, **options)
                return
            except KubeError as error:
                if isinstance(error, ApiError) and error.status in (400, 404, 409, 422):
                    log.debug("%s %s: %s", method, path, error)
                    return
            await asyncio.sleep(0.5)


def _store(objects: dict[str, Json], changes: list[Change[Json]]) -> None:
    for change in changes:
        if change.value is None:
            objects.pop(change.identity.key, None)
        else:
            objects[change.identity.key] = change.value


def _numa_of(node: Json) -> NumaNode | None:
    annotated = pods.annotations(node).get(LAYOUT_ANNOTATION)
    try:
        return NumaNode(msgspec.json.decode(annotated, type=Layout)) if annotated else None
    except (msgspec.DecodeError, ValueError) as error:
        name = node["metadata"]["name"]
        log.warning("Node/%s has no NUMA zones: %s: %r", name, LAYOUT_ANNOTATION, str(error))
        return None
