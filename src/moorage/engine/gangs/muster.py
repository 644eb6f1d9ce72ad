"""Who of a job counts towards its minimum, and who waits."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice

from moorage.engine.gangs.units import Cohort, Tree, Unit
from moorage.engine.jobs import Job, Member
from moorage.engine.shapes import Shape


def largest_first(members: Iterable[Member]) -> list[Member]:
    by_name = sorted(members, key=precedence)
    return sorted(by_name, key=lambda member: member.shape.size, reverse=True)


def precedence(member: Member) -> tuple[int, str]:
    """The order among pods of one size."""
    return -member.task.rank, member.task.key


class Muster:
    """Good for one revision of a job. `follow` catches up with its seats, at the cost of what has changed."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.revision = job.revision
        self.tree = Tree(job.group)
        self.root = self.tree.root
        self.role_minimums: Mapping[str, int] = job.group.role_minimums if job.group else {}
        self.roles: Counter[str] = Counter()
        self.lacks: dict[Unit, str | None] = {}  # of the sub-gangs asked about; seating pods changes none
        self._units: dict[Member, Unit] = {}
        self._counted: set[Member] = set()
        self._places: dict[Member, tuple[Cohort, int]] = {}
        self._seated: dict[str, tuple[Member, int]] = {}
        self._vacated = job.vacated

        # Sub-gangs are made as their pods are met, so those that have begun come first.
        for key in sorted(job.seated):
            self.unit_of(job.seated[key].member)
        for key in sorted(job.succeeded):
            self.count(job.succeeded[key])
        self._line_up()

    @property
    def satisfied(self) -> bool:
        return self.root.met and all(self.roles[role] >= least for role, least in self.role_minimums.items())

    def unit_of(self, member: Member) -> Unit:
        if not self.root.children:
            return self.root
        unit = self._units.get(member)
        if unit is None:
            unit = self._units[member] = self.tree.unit_of(member.task)
        return unit

    def follow(self) -> None:
        seated = self.job.seated
        if self._vacated == self.job.vacated:
            arrived = list(islice(reversed(seated), len(seated) - len(self._seated)))
        else:
            self._vacated = self.job.vacated
            for key, (member, row) in list(self._seated.items()):
                if key not in seated or seated[key].row != row:
                    del self._seated[key]
                    self.uncount(member)
                    self._anchor(member, row, -1)
            arrived = [key for key in seated if key not in self._seated]
        for key in arrived:
            seat = seated[key]
            self._seated[key] = seat.member, seat.row
            self.count(seat.member)
            self._anchor(seat.member, seat.row, 1)

    def count(self, member: Member) -> None:
        self._counted.add(member)
        self.roles[member.task.role] += 1
        self.unit_of(member).count(1)

    def uncount(self, member: Member) -> None:
        self._counted.discard(member)
        self.roles[member.task.role] -= 1
        home = self.unit_of(member)
        home.count(-1)
        if member in self._places:
            cohort, position = self._places[member]
            cohort.cursor = min(cohort.cursor, position)
            home.cohort_cursor = min(home.cohort_cursor, cohort.index)
            while home.parent:
                home.parent.child_cursor = min(home.parent.child_cursor, home.index)
                home = home.parent

    def head(self, cohort: Cohort) -> Member | None:
        """The first of the cohort that is free to take."""
        while cohort.cursor < len(cohort.members):
            member = cohort.members[cohort.cursor]
            if member not in self._counted and member.task.key in self.job.pending:
                return member
            cohort.cursor += 1
        return None

    def is_spent(self, unit: Unit) -> bool:
        """Whether no pod beneath it is free to take. Its cursors move past what is spent."""
        while unit.cohort_cursor < len(unit.cohorts) and self.head(unit.cohorts[unit.cohort_cursor]) is None:
            unit.cohort_cursor += 1
        while unit.child_cursor < len(unit.children) and self.is_spent(unit.children[unit.child_cursor]):
            unit.child_cursor += 1
        return unit.cohort_cursor == len(unit.cohorts) and unit.child_cursor == len(unit.children)

    def _line_up(self) -> None:
        cohorts: dict[tuple[Unit, Shape, str], Cohort] = {}
        for member in largest_first(self.job.pending.values()):
            unit, role = self.unit_of(member), member.task.role
            cohort = cohorts.get((unit, member.shape, role))
            if cohort is None:
                cohort = cohorts[unit, member.shape, role] = Cohort(member, len(unit.cohorts))
                unit.cohorts.append(cohort)
                for above in unit.upwards():
                    above.roles.add(role)
            self._places[member] = cohort, len(cohort.members)
            cohort.members.append(member)

    def _anchor(self, member: Member, row: int, change: int) -> None:
        for unit in self.unit_of(member).upwards():
            if unit.limit:
                unit.rows[row] = unit.rows.get(row, 0) + change
                if not unit.rows[row]:
                    del unit.rows[row]
