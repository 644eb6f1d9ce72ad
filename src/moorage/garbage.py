"""Python's cycle collector, set for a process that keeps most of what it makes."""

import gc


def collect_seldom() -> None:
    """With the default thresholds, searching nodes and pods that are all alive takes a tenth of the time."""
    gc.set_threshold(50_000, 20, 100)


def collect_briefly() -> None:
    """For a server that has loaded its data: that is never searched, and the rest in shorter pauses."""
    gc.freeze()
    gc.set_threshold(10_000, 100, 100)
