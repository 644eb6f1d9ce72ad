"""Python's cycle collector, set for a process that keeps most of what it makes."""

import gc


def collect_seldom() -> None:
    """With the default thresholds, searching nodes and pods that are all alive takes a tenth of the time."""
    gc.set_threshold(50_000, 20, 100)
