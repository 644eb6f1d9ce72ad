"""Says which jobs could pass where a job that is otherwise like them has just been refused."""

import math


class BackfillWindow:
    """A filter that refuses a pod for its end time or its age notes here what would have passed.

    Jobs that differ only in those two share an equivalence class, and the window picks the one to try next.
    """

    __slots__ = ("created_after", "ends_by")

    def __init__(self) -> None:
        self.close()

    def close(self) -> None:
        self.ends_by = -math.inf
        self.created_after = math.inf

    def note_end(self, time: float) -> None:
        """Note that the pod would have passed if it ended by then. Infinity means that no end would do."""
        if self.ends_by < time < math.inf:
            self.ends_by = time

    def note_age(self, time: float) -> None:
        """Note that the pod might have passed if its job had been created after then."""
        self.created_after = min(self.created_after, time)
