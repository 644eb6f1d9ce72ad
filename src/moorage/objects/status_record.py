"""The ConfigMap in which a running scheduler states its settings and its queues' shares.

It names no pod and no namespace, so that every team may be allowed to read it.
"""

from typing import Any

import msgspec

from moorage.model.groups import Dialect
from moorage.model.queues import Queue
from moorage.model.settings import Settings
from moorage.model.statuses import QueueStatus
from moorage.objects.config_maps import config_map_manifest
from moorage.objects.keys import STATUS_RECORD
from moorage.objects.writes.patches import Json
from moorage.resources import Resources

NAMESPACE = "kube-public"  # so that a user need not know where the scheduler runs
_ENTRY = "status.json"


class QueueRow(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    name: str
    parent: str | None = None
    children: tuple[str, ...] = ()
    open: bool = True
    error: str | None = None
    quota: Resources = Resources()
    unlimited_quota: frozenset[str] = frozenset()
    limit: Resources = Resources()
    allocated: Resources = Resources()
    demand: Resources = Resources()
    fair_share: Resources = Resources()

    @classmethod
    def of(cls, status: QueueStatus) -> "QueueRow":
        queue = status.queue
        tree = queue.key, queue.parent, status.children, queue.open, status.error
        bounds = queue.quota, queue.unlimited_quota, queue.limit
        return cls(*tree, *bounds, status.allocated, status.demand, status.fair_share)

    def status(self) -> QueueStatus:
        queue = Queue(
            self.name, Dialect.IMPLIED, self.parent, quota=self.quota, unlimited_quota=self.unlimited_quota,
            limit=self.limit, open=self.open
        )  # fmt: skip
        return QueueStatus(
            queue, self.allocated, Resources(), self.demand, self.fair_share, self.children, self.error
        )


class StatusRecord(msgspec.Struct, frozen=True, rename="camel"):
    scheduler_names: frozenset[str]
    settings: Settings
    node_labels: tuple[tuple[str, str], ...] = ()  # of `--node-selector`
    queues: tuple[QueueRow, ...] = ()
    at: str = ""


def status_record_name(lease: str) -> str:
    return f"{lease}-status"


def status_manifest(name: str, record: StatusRecord) -> Json:
    text = msgspec.json.encode(record, enc_hook=Resources.to_dict, order="deterministic").decode()
    return config_map_manifest(f"{NAMESPACE}/{name}", {STATUS_RECORD: "true"}, data={_ENTRY: text})


def parse_status(config_map: Json) -> StatusRecord | None:
    """Return None if the record is damaged, or no scheduler has filled it yet."""
    try:
        text = (config_map.get("data") or {}).get(_ENTRY, "")
        return msgspec.json.decode(text, type=StatusRecord, dec_hook=_decode_resources)
    except (msgspec.DecodeError, RecursionError):
        return None


def _decode_resources(_: type, amounts: Any) -> Resources:
    if not isinstance(amounts, dict):
        raise TypeError("amounts are a mapping")
    return Resources(amounts)
