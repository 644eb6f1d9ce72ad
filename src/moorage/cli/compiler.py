"""The child process that compiles kernels into Numba's cache. `background_compiling` starts it.

Standard input is a connection to the parent, which sends a kernel's name and its arguments' types, and gets
an answer once they are compiled. Its end means that the parent has gone, even by SIGKILL, so this process
then exits at once.
"""

import fcntl
import os
import pickle
from contextlib import suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from queue import SimpleQueue
from threading import Thread

from moorage.engine.state.kernels import compile_kernels


def _read(parent: Connection, requests: SimpleQueue[bytes]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.put(parent.recv_bytes())
    os._exit(0)


def _compile(name: str, signature: tuple[object, ...]) -> None:
    """Compile under a lock, since two processes that save one kernel at once can mix up its signatures."""
    kernel = resolve_name(name)
    compile_kernels()  # after the import, which has brought the kernel's subroutines
    dispatcher = kernel.dispatcher
    lock = os.open(dispatcher.stats.cache_path, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        dispatcher.compile(signature)
    finally:
        os.close(lock)


def main() -> None:
    parent, requests = Connection(0), SimpleQueue[bytes]()
    Thread(target=_read, args=(parent, requests), daemon=True).start()
    while True:
        _compile(*pickle.loads(requests.get()))
        parent.send(None)


if __name__ == "__main__":
    main()
