"""What has changed since waiting jobs were last looked at."""

from moorage.engine.jobs import Job


class News:
    def __init__(self) -> None:
        self.jobs: dict[Job, None] = {}  # whose group or members changed
        self.freed_rows: set[int] = set()
        self.changed_nodes: set[int] = set()
        self.neighbours = False  # something that affinity, spread or volumes read
        self.victims = False  # something that decides who may be evicted
        self.everything = False

    def __bool__(self) -> bool:
        return bool(self.jobs or self.freed_rows or self.neighbours or self.victims or self.everything)

    def clear(self) -> None:
        self.jobs.clear()
        self.freed_rows.clear()
        self.changed_nodes.clear()
        self.neighbours = self.victims = self.everything = False
