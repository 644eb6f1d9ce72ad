"""Has a child process compile the kernels that Numba's cache lacks, while they go on as plain Python.

Both forms of a kernel give the same answers, so no decision depends on when the child is done. The child ends
with the command, and the next command compiles what is left. If the child fails, or no folder can be written
to, the command compiles each kernel itself and waits for it.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Any, NamedTuple

from moorage.engine.state import kernels
from moorage.engine.state.kernels import Compiler, Kernel, P, R


def compile_in_background() -> None:
    """From now on, no caller of a kernel waits for the compiler."""
    kernels.compiler = _BackgroundCompiler()


class _NotCached(Exception):
    """Stops Numba as it begins to compile. The argument is the types that it would compile for."""


class _Request(NamedTuple):
    kernel: str  # module:name
    signature: tuple[object, ...]
    done: Event  # also set if the child failed


class _BackgroundCompiler(Compiler):
    def __init__(self) -> None:
        self._guarded: set[object] = set()  # the dispatchers that may only load from the cache
        self._requests = deque[_Request]()
        self._lock = Lock()
        self._child: subprocess.Popen[bytes] | None = None
        self._folder = ""  # the temporary cache, if there is one
        self._exiting = False
        atexit.register(self._stop)

    def _install_guard(self) -> None:
        from numba.core import event

        guarded = self._guarded

        class Guard(event.Listener):  # type: ignore[misc]
            def on_start(self, compiling: Any) -> None:
                if compiling.data["dispatcher"] in guarded:
                    raise _NotCached(tuple(compiling.data["args"]))

            def on_end(self, compiling: Any) -> None:
                pass

        event.register("numba:compile", Guard())

    def _make_temporary_cache(self) -> bool:
        """Give Numba a folder where neither the installation nor the home folder can be written to."""
        import numba

        try:
            self._folder = tempfile.mkdtemp(prefix="moorage-kernels-")
        except OSError:
            return False
        os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = self._folder
        return True

    def runner(self, kernel: Kernel[P, R]) -> Callable[P, R]:
        dispatcher = kernel.dispatcher
        if dispatcher.stats.cache_path is None:
            if self._folder or not self._make_temporary_cache():
                return super().runner(kernel)  # a child could not hand its work over
            kernel.compile()
            return kernel.run
        if not self._guarded:
            self._install_guard()
        self._guarded.add(dispatcher)
        compiled, request = super().runner(kernel), None

        def run(*arguments: P.args, **named: P.kwargs) -> R:
            nonlocal request
            if request:
                if not request.done.is_set():
                    return kernel.source(*arguments, **named)
                self._load(dispatcher, request.signature)
                request = None
            try:
                return compiled(*arguments, **named)
            except _NotCached as missing:
                name = f"{kernel.source.__module__}:{kernel.source.__name__}"
                request = _Request(name, missing.args[0], Event())
            self._submit(request)
            return kernel.source(*arguments, **named)

        return run

    def _load(self, dispatcher: Any, signature: tuple[object, ...]) -> None:
        """Load what the child compiled, or compile it here if the child failed."""
        self._guarded.remove(dispatcher)
        dispatcher.compile(signature)
        self._guarded.add(dispatcher)

    def _submit(self, request: _Request) -> None:
        with self._lock:
            self._requests.append(request)
            if not self.is_working:
                self.is_working = True
                Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        """Pass the requests to a child in turn. It exits after the last, when its connection is closed."""
        from multiprocessing import Pipe

        ours, theirs = Pipe()
        with theirs:
            child = self._start_child(theirs.fileno())
        with ours:
            while request := self._next_request():
                with suppress(EOFError, OSError):
                    ours.send((request.kernel, request.signature))
                    ours.recv()
                request.done.set()
        if child:
            child.wait()

    def _next_request(self) -> _Request | None:
        with self._lock:
            self.is_working = bool(self._requests)
            return self._requests.popleft() if self._requests else None

    def _start_child(self, connection: int) -> subprocess.Popen[bytes] | None:
        """Start it in a session of its own, so that Ctrl-C reaches only this process."""
        command = [sys.executable, "-P", "-m", "moorage.cli.compiler"]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with self._lock, suppress(OSError):
            if not self._exiting:
                self._child = subprocess.Popen(
                    command,
                    stdin=connection,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    env=environment,
                    start_new_session=True,
                )
                return self._child
        return None

    def _stop(self) -> None:
        with self._lock:
            self._exiting = True
        if self._child:
            self._child.kill()
            self._child.wait()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
