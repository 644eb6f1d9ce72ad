"""Writes and reads the record of a running scheduler's settings and queues."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from moorage.kube.client import Client
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import ApiError, KubeError
from moorage.kube.resource import CONFIG_MAPS
from moorage.live.observer import Observer
from moorage.live.snapshot_records import list_config_maps
from moorage.model.events import Event, Gone
from moorage.model.format import format_time
from moorage.model.settings import Settings
from moorage.model.statuses import QueueStatus, Status
from moorage.objects.keys import STATUS_RECORD
from moorage.objects.status_record import (
    NAMESPACE,
    StatusRecord,
    parse_status,
    status_manifest,
    status_record_name,
)

log = logging.getLogger(__name__)

PERIOD, RETRY_PERIOD = 2.0, 60.0
_PERIOD_PER_QUEUE = 0.05  # so that a record of a thousand queues is written about once a minute
_NOT_FOUND = 404
_AUTHORIZATION = "authorization.k8s.io/v1"


class StatusRecordWriter(Observer):
    """Writes the record when it starts to lead, and whenever `current` returns another one."""

    def __init__(self, client: Client, lease: str, current: Callable[[], StatusRecord]) -> None:
        self._client, self._name, self._current = client, status_record_name(lease), current
        self._stale = asyncio.Event()

    def statuses_changed(self, statuses: Sequence[Status]) -> None:
        if any(isinstance(status, QueueStatus) for status in statuses):
            self._stale.set()

    def events_applied(self, events: Sequence[Event]) -> None:
        if not self._stale.is_set() and any(type(event) in (Settings, Gone) for event in events):
            self._stale.set()

    async def run(self) -> None:
        written, has_warned = None, False
        while True:
            self._stale.clear()
            record = self._current()
            try:
                if record != written:
                    await self._write(replace(record, at=format_time(time.time())))
                    written, has_warned = record, False
            except KubeError as error:
                if not has_warned:
                    message = "cannot write the ConfigMap %s/%s, from which `why` takes the settings: %s"
                    log.warning(message, NAMESPACE, self._name, error)
                has_warned = True
                await asyncio.sleep(RETRY_PERIOD)
                continue
            await asyncio.sleep(max(PERIOD, _PERIOD_PER_QUEUE * len(record.queues)))
            await self._stale.wait()

    async def _write(self, record: StatusRecord) -> None:
        manifest = status_manifest(self._name, record)
        try:
            await self._client.patch(CONFIG_MAPS.path(NAMESPACE, self._name), manifest)
        except ApiError as error:
            if error.status != _NOT_FOUND:
                raise
            await self._client.create(CONFIG_MAPS.path(NAMESPACE), manifest)


def read_status_records(config: ClusterConfig) -> list[StatusRecord] | None:
    """Return every scheduler's record, the newest first. None if the user may not read them.

    Raises KubeError if they cannot be read for another reason.
    """
    return asyncio.run(_read(config))


async def _read(config: ClusterConfig) -> list[StatusRecord] | None:
    async with Client(config, retry_for=2.0) as client:
        found = await list_config_maps(client, NAMESPACE, labelSelector=STATUS_RECORD)
        if found is None:
            for name in await _granted_names(client):
                selectors = {"labelSelector": STATUS_RECORD, "fieldSelector": f"metadata.name={name}"}
                if (named := await list_config_maps(client, NAMESPACE, **selectors)) is not None:
                    found = [*(found or ()), *named]
    if found is None:
        return None
    return sorted(filter(None, map(parse_status, found)), key=lambda record: record.at, reverse=True)


async def _granted_names(client: Client) -> list[str]:
    """Return the records that the user may be able to list by name, as the chart's role allows.

    The name depends on the Helm release, so the API server is asked which names the user's roles state.
    """
    review = {
        "apiVersion": _AUTHORIZATION,
        "kind": "SelfSubjectRulesReview",
        "spec": {"namespace": NAMESPACE},
    }
    names = {status_record_name("moorage")}  # not every authorizer can list its rules
    with suppress(ApiError):
        answer = await client.create(f"/apis/{_AUTHORIZATION}/selfsubjectrulesreviews", review)
        for rule in answer["status"].get("resourceRules") or ():
            if "configmaps" in rule.get("resources", ()):
                names.update(rule.get("resourceNames", ()))
    return sorted(name for name in names if name.endswith(status_record_name("")))
