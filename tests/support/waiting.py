"""Waiting for a live cluster to reach a state."""

import time


def eventually(check, timeout=60):
    """Returns the first true result of `check`. A failed assertion in it means not yet."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while True:
        last_try = time.monotonic() > deadline
        try:
            if result := check():
                return result
        except AssertionError:
            if last_try:
                raise
        else:
            assert not last_try, f"still {result!r} after {timeout} s"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.3)
