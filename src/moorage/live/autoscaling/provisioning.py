"""Asks cluster-autoscaler for all of a gang's nodes or none, by a ProvisioningRequest."""

import logging
import time
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from moorage.engine.state.records import JobInfo
from moorage.kube.errors import ApiError
from moorage.kube.listing import Change
from moorage.kube.resource import Resource
from moorage.kube.watch import Watcher
from moorage.live.autoscaling.context import Context
from moorage.objects.autoscaling.requests import (
    MOST_POD_SETS,
    ProvisioningRequest,
    provisioning_request,
)
from moorage.objects.keys import MADE_BY_US, REQUESTED_BY
from moorage.objects.scalars import parse_time
from moorage.objects.writes.patches import Json

log = logging.getLogger(__name__)

REQUESTS = Resource("autoscaling.x-k8s.io/v1", "provisioningrequests", ("v1beta1",))
TEMPLATES = Resource("v1", "podtemplates")
ANSWER_WITHIN = 120.0  # seconds; after that, no autoscaler is taken to read the requests
SHORTEST_LIFE = 60.0  # seconds; a request that has ended is made again only once it is this old


class _Wanted(NamedTuple):
    revision: int  # of the job
    key: str  # empty if a request cannot describe the gang
    request: Json
    templates: list[Json]

    @property
    def action(self) -> str:
        return f"create the ProvisioningRequest {self.key}"


class ProvisioningRequests:
    def __init__(self, context: Context) -> None:
        self._context, self._client = context, context.client
        ours = {"labelSelector": ",".join(f"{key}={value}" for key, value in MADE_BY_US.items())}
        self.watcher = Watcher(
            context.client, REQUESTS, ProvisioningRequest, self._on_changes, selectors=ours, optional=True
        )
        self._stored: dict[str, ProvisioningRequest] = {}
        self._wanted: dict[JobInfo, _Wanted] = {}
        self._has_answered = self._is_ignored = False

    def covers(self, job: JobInfo) -> bool:
        """True if a request asks for the job's nodes, or will. Its pods must then not ask for them too."""
        if not (self.watcher.served and self._context.engine.node_needs.needs_all_at_once(job)):
            return False
        wanted = self._wanted.get(job)
        is_refused = wanted and (not wanted.key or self._context.has_failed(wanted.action))
        return not (self._is_ignored or is_refused)

    async def reconcile(self, jobs: Iterable[JobInfo]) -> None:
        """`jobs` have pods that lack nodes."""
        context = self._context
        gangs = filter(context.engine.node_needs.needs_all_at_once, jobs if self.watcher.served else ())
        self._wanted = {job: found for job in gangs if (found := self._request_for(job))}
        wanted = {each.key: each for each in self._wanted.values() if each.key}
        for key, stored in list(self._stored.items()):
            if key not in wanted or (stored.has_ended and _age(stored) > SHORTEST_LIFE):
                await context.attempt(f"delete the ProvisioningRequest {key}", partial(self._delete, stored))
        for key, each in wanted.items():
            if key not in self._stored:
                await context.attempt(each.action, partial(self._create, each))
        self.check_for_answers()

    def check_for_answers(self) -> None:
        """cluster-autoscaler reads requests only if a flag says so, and Karpenter never does."""
        is_overdue = any(_age(each) > ANSWER_WITHIN for each in self._stored.values())
        is_ignored = not self._has_answered and (self._is_ignored or is_overdue)
        if is_ignored and not self._is_ignored:
            log.warning("no autoscaler answers ProvisioningRequests, so gangs ask for their nodes pod by pod")
        self._is_ignored = is_ignored

    def _request_for(self, job: JobInfo) -> _Wanted | None:
        if (known := self._wanted.get(job)) and known.revision == job.revision:
            return known
        tasks = sorted(self._context.engine.node_needs.lacking_minimum(job), key=lambda task: task.key)
        if not (pod_sets := self._context.pod_sets(tasks)):
            return None
        if len(pod_sets) > MOST_POD_SETS:
            return _Wanted(job.revision, "", {}, [])
        request, templates = provisioning_request(job.key, tasks[0], pod_sets, self._context.requester)
        return _Wanted(job.revision, "{namespace}/{name}".format_map(request["metadata"]), request, templates)

    async def _create(self, wanted: _Wanted) -> None:
        namespace, resource = wanted.request["metadata"]["namespace"], self.watcher.resource
        for template in wanted.templates:
            try:
                await self._client.create(TEMPLATES.path(namespace), template)
            except ApiError as error:
                if error.status != 409:
                    raise
        await self._client.create(
            resource.path(namespace), wanted.request | {"apiVersion": resource.api_version}
        )
        log.info("asked for a gang's nodes by the ProvisioningRequest %s", wanted.key)

    async def _delete(self, stored: ProvisioningRequest) -> None:
        """Templates go first, since only the request names them."""
        metadata = stored.metadata
        for name in stored.template_names:
            if name.startswith(f"{metadata.name}-"):
                await self._client.delete(TEMPLATES.path(metadata.namespace, name))
        await self._client.delete(
            self.watcher.resource.path(metadata.namespace, metadata.name), uid=metadata.uid
        )

    def _on_changes(self, changes: list[Change[ProvisioningRequest]]) -> None:
        for change in changes:
            key, stored = change.identity.key, change.value
            if stored and self._context.answers_for(stored.metadata.annotations.get(REQUESTED_BY)):
                self._stored[key] = stored
                self._has_answered |= bool(stored.status.conditions)
            else:
                self._stored.pop(key, None)


def _age(stored: ProvisioningRequest) -> float:
    created = stored.metadata.creation_timestamp
    return time.time() - parse_time(created) if created else 0.0
