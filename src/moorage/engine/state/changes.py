"""What has changed since the last scheduling pass. `Requeuer` reads it to pick the jobs to retry."""

from moorage.engine.state.records import JobInfo, QueueInfo


class Changes:
    def __init__(self) -> None:
        self.jobs: dict[JobInfo, None] = {}  # whose group or pods changed
        self.queues: set[QueueInfo] = set()  # whose jobs a hold under limits may no longer stop
        self.freed_rows: set[int] = set()
        self.freed_in: set[QueueInfo] = set()  # the queues, with their ancestors, whose usage has fallen
        self.freed_early = False  # some of that capacity came free at another time than its pod's stated end
        self.changed_nodes: set[int] = set()
        self.neighbours = False  # something that affinity, spread or volumes read
        self.victims = False  # something that decides who may be evicted
        self.demand = False  # a queue's demand changed or a pod was bound: retry the jobs that might evict
        self.everything = False
        # Jobs whose published status may be out of date. The publisher empties this; `clear` does not.
        self.unpublished: dict[JobInfo, None] = {}

    def __bool__(self) -> bool:
        flags = self.neighbours or self.victims or self.demand or self.everything
        return bool(self.jobs or self.queues or self.freed_rows or flags)

    def clear(self) -> None:
        self.jobs.clear()
        self.queues.clear()
        self.freed_rows.clear()
        self.freed_in.clear()
        self.changed_nodes.clear()
        self.freed_early = self.neighbours = self.victims = self.demand = self.everything = False
