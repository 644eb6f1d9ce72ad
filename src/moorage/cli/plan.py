def plan() -> None:
    """Say what the scheduler would do."""
