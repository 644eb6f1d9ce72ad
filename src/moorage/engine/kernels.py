"""Loops that run as plain Python on small clusters and are compiled by Numba for large ones.

Importing Numba and loading its cache takes longer than planning a small file, so nothing is compiled until
`compile_kernels` is called. Both forms must give the same answers: no fast-math, and no wrapping integers.
Numba's disk cache watches only the file that defines a kernel, so its subroutines belong in that file.
"""

from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

_waiting_kernels: list["Kernel[..., Any]"] = []
_waiting_subroutines: list[Callable[..., Any]] = []
_compiling = False


class Kernel(Generic[P, R]):
    """Call `run`, which is `source` until kernels are compiled."""

    def __init__(self, source: Callable[P, R]) -> None:
        self.source = source
        self.run = source


def kernel(source: Callable[P, R]) -> Kernel[P, R]:
    """Marks a loop that Python code calls."""
    made = Kernel(source)
    _waiting_kernels.append(made)
    if _compiling:
        compile_kernels()
    return made


def subroutine(source: Callable[P, R]) -> Callable[P, R]:
    """Marks a function that kernels call."""
    _waiting_subroutines.append(source)
    return source


def compile_kernels() -> None:
    """From now on, each kernel is compiled or loaded from disk at its first call."""
    global _compiling
    if _compiling and not _waiting_kernels:
        return
    import numba
    from numba.extending import register_jitable

    _compiling = True
    while _waiting_subroutines:
        register_jitable(_waiting_subroutines.pop())
    while _waiting_kernels:
        waiting = _waiting_kernels.pop()
        try:
            waiting.run = numba.njit(cache=True)(waiting.source)
        except RuntimeError:  # nowhere to write a cache
            waiting.run = numba.njit(waiting.source)
