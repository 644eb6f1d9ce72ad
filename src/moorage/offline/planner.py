"""Runs the engine on a fixed set of objects."""

from collections.abc import Callable, Collection, Iterable

from msgspec.structs import replace

from moorage.engine.engine import Engine
from moorage.model.decisions import Evict, Placement, Start
from moorage.model.dra import ResourceClaim
from moorage.model.events import Event, Gone
from moorage.model.format import counted
from moorage.model.moves import MOVE_WINDOW, FreedNodes
from moorage.model.plan import Plan, PlanPreview
from moorage.model.reasons import ObjectWarning, PendingStatus, Reason
from moorage.model.settings import Settings
from moorage.model.statuses import Report
from moorage.model.tasks import Task
from moorage.objects.catalog import Catalog
from moorage.objects.kinds import KINDS, OTHER_OWNER, RESOURCE_CLAIM
from moorage.objects.wire import dra
from moorage.objects.writes.claims import FINALIZER
from moorage.offline.defaults import apply_defaults
from moorage.offline.expansion import expand_workloads
from moorage.offline.inventory import Inventory
from moorage.offline.past_usage import past_usage
from moorage.offline.recent_moves import recent_moves
from moorage.offline.selections import unbound_pods
from moorage.offline.what_if import remove_nodes


class Planner:
    """An engine that is loaded with the inventory's objects and has decided nothing yet.

    With no `scheduler_names`, every pod counts as this scheduler's. `warnings` are added to the report.
    The plan begins by emptying and cordoning `free_nodes` GPU nodes.
    `adapt` changes the objects on their way to the engine, as a flag of the running scheduler does.
    """

    def __init__(
        self,
        inventory: Inventory,
        settings: Settings,
        now: float,
        *,
        scheduler_names: Collection[str] = (),
        without_nodes: Collection[str] = (),
        free_nodes: int = 0,
        warnings: Iterable[ObjectWarning] = (),
        adapt: Callable[[list[Event]], list[Event]] = list,
    ) -> None:
        expand_workloads(inventory)
        apply_defaults(inventory, now)
        remove_nodes(inventory, without_nodes)
        catalog = Catalog(frozenset(scheduler_names) or None)
        events = catalog.ignore(settings.ignored_resources)
        for owner in inventory.other_owners():
            events += catalog.put(OTHER_OWNER, owner)
        for kind in KINDS:
            for _, wire in sorted(inventory.objects[kind].items()):
                events += catalog.put(kind, wire)
        events = adapt(events)
        self.now, self._nodes_to_free = now, free_nodes
        claims = inventory.each(RESOURCE_CLAIM, dra.ResourceClaim)
        self._unused_claims = {each.metadata.key for each in claims if _is_unused(each)}
        self.tasks = {event.key: event for event in events if isinstance(event, Task)}
        self._created_after = {
            key: first
            for key, first in inventory.created_after.items()
            if key in self.tasks and first in self.tasks and self.tasks[first].ours
        }
        events += (_gated(self.tasks[key], first) for key, first in self._created_after.items())
        self.engine = Engine(settings)
        usage, left_out = past_usage(inventory.usage_records, scheduler_names)
        moves, unread = recent_moves(inventory.move_records)
        events.append(moves)
        self._moves = tuple(move for move in moves.moves if now - MOVE_WINDOW < move.at)
        self._inventory, self._settings = inventory, settings
        self.engine.step([*events, usage] if usage else events, now, limit=0)
        if usage:
            self.engine.count_usage(now)
        self._warnings = [*warnings, *left_out, *unread, *inventory.warnings(), *catalog.warnings()]

    def report(self) -> Report:
        report = self.engine.report()
        warnings = sorted({*report.warnings, *self._warnings}, key=lambda each: (each.object, each.message))
        return replace(report, warnings=tuple(warnings))

    def preview(self) -> PlanPreview:
        """Return the plan, with the nodes before and after it and the queues before it."""
        nodes, queues = tuple(self.engine.nodes()), tuple(self.engine.queues())
        unbound = tuple(unbound_pods(self._inventory, self.tasks))
        moves = self._moves, self._settings.max_moves_per_hour
        return PlanPreview(self.plan(), nodes, tuple(self.engine.nodes()), queues, unbound, *moves)

    def plan(self) -> Plan:
        """Run the engine until nothing changes, removing evicted and terminating pods whenever it is idle."""
        placements: dict[str, Placement] = {}
        freed, evictions, events = self._free_nodes()
        reconsidered = 0, 0
        while True:
            for decision in self.engine.step(events, self.now, tentative=True):
                if isinstance(decision, Start):
                    placements.update((each.task.key, each) for each in decision.placements)
                elif isinstance(decision, Evict):
                    evictions[decision.task.key] = decision
                elif decision.node is None:
                    placements.pop(decision.task.key, None)
            events = []
            if not self.engine.busy:
                events = [Gone(Task, key) for key in self.engine.terminating()]
                events += map(ResourceClaim, self.engine.lingering_claims())
                events = events or self._create_after(placements)
                if not events:
                    if reconsidered == (len(placements), len(evictions)):
                        if not (events := self._give_up_claims(placements.values())):
                            break
                        continue
                    reconsidered = len(placements), len(evictions)
                    self.engine.reconsider()  # fair shares have shifted, and no timer fires offline
        placed = tuple(placements[key] for key in sorted(placements))
        evicted = tuple(evictions[key] for key in sorted(evictions))
        return Plan(placed, evicted, self.report(), freed)

    def _free_nodes(self) -> tuple[FreedNodes | None, dict[str, Evict], list[Event]]:
        """Return the nodes that are emptied first, the moves by pod, and the events that cordon the nodes."""
        if not self._nodes_to_free:
            return None, {}, []
        freed, moves = self.engine.free_nodes(self._nodes_to_free)
        self._warnings += _shortfall(freed)
        names = {each.name for each in freed.nodes}
        nodes = (each.node for each in self.engine.nodes() if each.node.key in names)
        return (
            freed,
            {each.task.key: each for each in moves},
            [replace(node, cordoned=True) for node in nodes],
        )

    def _create_after(self, placed: Collection[str]) -> list[Event]:
        """Return the pods that their controllers would create now that these are placed."""
        due = [key for key, first in self._created_after.items() if first in placed]
        for key in due:
            del self._created_after[key]
        return [self.tasks[key] for key in due]

    def _give_up_claims(self, placements: Iterable[Placement]) -> list[Event]:
        """Clear the unused allocations of pods that fit nowhere, as `run` does."""
        if not self._unused_claims:
            return []
        placed = (*(each.task for each in placements), *(task for task in self.tasks.values() if task.node))
        self._unused_claims -= {key for task in placed for key in task.claims}
        stuck = (
            each.task for each in self.engine.report().pending if each.pending_status.reason.fits_no_node
        )
        keys = self._unused_claims & {key for task in stuck for key in task.claims}
        self._unused_claims -= keys
        return [ResourceClaim(key) for key in sorted(keys)]


def _shortfall(freed: FreedNodes) -> list[ObjectWarning]:
    if len(freed.nodes) == freed.wanted:
        return []
    causes = (f"{counted(nodes, 'node')}: {cause}" for cause, nodes in sorted(freed.obstacles.items()))
    found = f"only {len(freed.nodes):,} of {counted(freed.wanted, 'GPU node')} can be emptied at once"
    return [ObjectWarning("--free-nodes", "; ".join([found, *causes]))]


def _gated(task: Task, first: str) -> Task:
    waiting = PendingStatus(Reason.GATED, f"its controller creates it only once {first} runs")
    return replace(task, obstacle=task.obstacle or waiting)


def _is_unused(claim: dra.ResourceClaim) -> bool:
    status = claim.status
    return bool(status.allocation and not status.reserved_for and FINALIZER in claim.metadata.finalizers)
