"""What a command takes from the scheduler that runs in a cluster: its settings, names and node selector."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from moorage.cli.inputs import load_settings
from moorage.errors import Failure
from moorage.kube.config import ClusterConfig
from moorage.kube.errors import KubeError
from moorage.live.sharding import apply_node_selector
from moorage.live.status_record import read_status_records
from moorage.model.reasons import ObjectWarning
from moorage.objects.status_record import NAMESPACE, StatusRecord
from moorage.offline.inventory import Inventory
from moorage.offline.planner import Planner
from moorage.offline.selections import likely_scheduler_names

_NEEDED_RIGHT = f"`list` on ConfigMaps in {NAMESPACE}, which the Role moorage-read-status there grants"
_UNREAD = "the scheduler's status record could not be read"


@dataclass(frozen=True)
class RunningScheduler:
    record: StatusRecord | None
    is_forbidden: bool  # the user may not read the records
    scheduler_names: Sequence[str]  # those given on the command line
    error: KubeError | None = None  # why the records could not be read, if not for lack of a right

    @classmethod
    def find(
        cls, access: ClusterConfig, scheduler_names: Sequence[str] | None, *, serving: Collection[str] = ()
    ) -> "RunningScheduler":
        """Find the one with these names. With none, prefer one that serves a name in `serving`."""
        try:
            records = read_status_records(access)
        except KubeError as error:
            return cls(None, False, scheduler_names or (), error)
        wanted = scheduler_names or serving
        named = [each for each in records or () if not each.scheduler_names.isdisjoint(wanted)]
        found = named if scheduler_names else named or records or []
        return cls(next(iter(found), None), records is None, scheduler_names or ())

    def stated(self) -> StatusRecord:
        """Return the record, for a user who can read nothing else. Raises Failure, naming the right."""
        if self.record:
            return self.record
        if self.error:
            raise Failure(f"you may not read the whole cluster, and {_UNREAD}: {self.error}")
        if self.is_forbidden:
            raise Failure(f"you may not read the whole cluster, so you need {_NEEDED_RIGHT}")
        raise Failure(
            "no scheduler has stated its queues, so you need `list` on the whole cluster's pods, nodes and "
            "queues, which the ClusterRole moorage-read grants"
        )

    def gaps(self, config: Path | None) -> list[str]:
        """Say so if the default settings stand in for the scheduler's."""
        if config or self.record:
            return []
        cause = f"reading them takes {_NEEDED_RIGHT}" if self.is_forbidden else "no scheduler has stated any"
        cause = f"{_UNREAD} ({self.error})" if self.error else cause
        return [f"this assumes the default settings: {cause}; or pass --config"]

    def planner(
        self,
        inventory: Inventory,
        config: Path | None,
        now: float,
        *,
        likely_names: Collection[str] = (),
        warnings: Sequence[ObjectWarning] = (),
    ) -> Planner:
        """Return a planner that decides as the scheduler does. What the command line states wins."""
        settings, of_file = load_settings(config)
        names, labels = {*likely_scheduler_names(inventory), *likely_names}, tuple[tuple[str, str], ...]()
        if record := self.record:
            names, labels = set(record.scheduler_names), record.node_labels
            settings = settings if config else record.settings
        return Planner(
            inventory,
            settings,
            now,
            scheduler_names=self.scheduler_names or names,
            warnings=[*of_file, *warnings],
            adapt=partial(apply_node_selector, labels=labels) if labels else list,
        )
