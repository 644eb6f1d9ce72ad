"""Finds objects that only the cycle collector would free."""

import gc
from contextlib import contextmanager


@contextmanager
def uncollected(kind):
    """Turns the collector off, and yields a function that counts the objects of that kind made since."""

    def alive():
        return sum(isinstance(each, kind) for each in gc.get_objects())

    gc.disable()
    try:
        before = alive()
        yield lambda: alive() - before
    finally:
        gc.enable()
