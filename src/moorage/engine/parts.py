"""Everything that one engine is made of."""

from moorage.engine.attempts import Attempts
from moorage.engine.backlog import Backlog
from moorage.engine.calendar.calendar import Calendar
from moorage.engine.cluster import Cluster
from moorage.engine.eviction.solver import Solver
from moorage.engine.eviction.timeshare import TimeShare
from moorage.engine.gangs.gangs import Gangs
from moorage.engine.jobs import Job
from moorage.engine.news import News
from moorage.engine.nominations import Nominations
from moorage.engine.placer import Placer
from moorage.engine.queues.admission import Admission
from moorage.engine.roster import Roster
from moorage.engine.waking import Waker
from moorage.model.settings import Settings


class Parts:
    def __init__(self, settings: Settings) -> None:
        self.news = News()
        self.cluster = cluster = Cluster(settings)
        self.roster = roster = Roster(cluster, self.news)
        self.placer = placer = Placer(cluster)
        self.gangs = gangs = Gangs(placer)
        self.attempts = Attempts(placer, gangs)
        self.solver = solver = Solver(placer, gangs)
        self.timeshare = TimeShare(placer, gangs, solver)
        self.nominations = Nominations(placer, gangs, solver, roster)
        self.calendar = Calendar(placer, gangs, solver, roster, self.news)
        self.admission = Admission(cluster.queues, gangs, self.calendar.reservations.held_for)
        self.backlog = Backlog(cluster.queues)
        self.waker = Waker(cluster.columns, self.backlog, self.calendar)
        self.faults: dict[Job, Exception] = {}  # of jobs set aside because trying them hit a bug
        self.untold: dict[Job, None] = {}  # jobs whose status may have changed since it was last given out
