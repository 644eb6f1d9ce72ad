"""Loops that run as plain Python on small clusters and are compiled by Numba for large ones.

Importing Numba and loading its cache takes longer than planning a small file, so nothing is compiled until
`compile_kernels` is called. Both forms must give the same answers: no fast-math, and no wrapping integers.
Numba's disk cache watches only the file that defines a kernel, so its subroutines belong in that file.

Code that allocates no array and never divides by zero can be marked lean. Numba then skips the reference
counting of array arguments, which can cost ten times as much as the work itself.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
Options = Mapping[str, object]

_LEAN: Options = {"_nrt": False, "error_model": "numpy"}

KERNELS: list["Kernel[..., Any]"] = []
_waiting_kernels: list["Kernel[..., Any]"] = []
_waiting_subroutines: list[tuple[Callable[..., Any], Options]] = []
_compiling = False


class Compiler:
    """Decides where kernels are compiled. This one compiles in the calling thread, at the first call."""

    is_working = False  # True while kernels run as plain Python because they are being compiled elsewhere

    def runner(self, kernel: "Kernel[P, R]") -> Callable[P, R]:
        """Return what `kernel.run` becomes."""

        def pin(*arguments: P.args, **named: P.kwargs) -> R:
            kernel.pin(arguments)
            return kernel.run(*arguments, **named)

        return pin if kernel.pinned else kernel.dispatcher


compiler = Compiler()


class Kernel(Generic[P, R]):
    """A function that Numba may compile. Call `run`, which is the plain `source` until `compile_kernels`."""

    def __init__(self, source: Callable[P, R], options: Options, *, pinned: bool = False) -> None:
        self.source = source
        self.run = source
        self._options = options
        self.pinned = pinned
        KERNELS.append(self)
        _waiting_kernels.append(self)
        if _compiling:
            compile_kernels()

    def compile(self) -> None:
        import numba

        if numba.config.DISABLE_JIT:
            return
        try:
            self.dispatcher = numba.njit(cache=True, **self._options)(self.source)
        except RuntimeError:  # nowhere to write a cache
            self.dispatcher = numba.njit(**self._options)(self.source)
        self.run = compiler.runner(self)

    def pin(self, arguments: Iterable[object]) -> None:
        """Make `run` the machine code for these arguments' types."""
        import numba

        self.run = self.dispatcher.compile(tuple(map(numba.typeof, arguments)))


def kernel(source: Callable[P, R]) -> Kernel[P, R]:
    """Mark a loop that Python code calls."""
    return Kernel(source, {})


def lean_kernel(source: Callable[P, R]) -> Kernel[P, R]:
    return Kernel(source, _LEAN)


def pinned_kernel(source: Callable[P, R]) -> Kernel[P, R]:
    """Mark a lean kernel that skips type dispatch: arguments must keep the types of the first call."""
    return Kernel(source, _LEAN, pinned=True)


def subroutine(source: Callable[P, R]) -> Callable[P, R]:
    """Mark a function that kernels call."""
    _waiting_subroutines.append((source, {}))
    return source


def lean_subroutine(source: Callable[P, R]) -> Callable[P, R]:
    _waiting_subroutines.append((source, {**_LEAN, "forceinline": True, "no_cfunc_wrapper": True}))
    return source


def compile_kernels() -> None:
    """From now on, each kernel is compiled or loaded from disk at its first call."""
    global _compiling
    if _compiling and not _waiting_kernels and not _waiting_subroutines:
        return
    from numba.extending import register_jitable

    _compiling = True
    while _waiting_subroutines:
        source, options = _waiting_subroutines.pop()
        register_jitable(nopython=True, **options)(source)
    while _waiting_kernels:
        _waiting_kernels.pop().compile()
