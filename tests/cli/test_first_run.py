"""The first run after an install, when Numba's cache is empty."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

KERNELS = """
from moorage.engine.state.kernels import lean_kernel, lean_subroutine, pinned_kernel

@lean_kernel
def double(x):
    return 2 * x

@pinned_kernel
def square(x):
    return times(x, x)

@lean_subroutine
def times(x, y):
    return x * y
"""

START = """
import sys, time
from moorage.cli.background_compiling import compile_in_background
from moorage.engine.state import kernels
from toy_kernels import double, square

compile_in_background()
{before}
kernels.compile_kernels()
assert (double.run(2), square.run(3)) == (4, 9)
print("plain" if kernels.compiler.is_working else "compiled", flush=True)
"""

FINISH = """
for argument in (2, 2.5):
    assert double.run(argument) == 2 * argument
    while kernels.compiler.is_working:
        time.sleep(0.02)
    assert (double.run(argument), square.run(3)) == (2 * argument, 9)
assert (len(double.dispatcher.signatures), len(square.dispatcher.signatures)) == (2, 1)
print(len(double.dispatcher.stats.cache_hits) + len(square.dispatcher.stats.cache_hits), "loaded")
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "toy_kernels.py").write_text(KERNELS)
    (tmp_path / "tmp").mkdir()

    def start(rest=FINISH, before="", **variables):
        env = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        return subprocess.Popen(
            [
                sys.executable,
                "-c",
                f"import sys; sys.path.append({str(tmp_path)!r})\n" + START.format(before=before) + rest,
            ],
            env=env | {"TMPDIR": str(tmp_path / "tmp")} | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return start


def test_kernels_answer_at_once_while_children_fill_the_cache_for_the_next_run(start):
    outputs = [each.communicate()[0] for each in [start(), start()]]
    assert "plain\n3 loaded\n" in outputs and all(each.endswith("\n3 loaded\n") for each in outputs)
    assert start().communicate()[0] == "compiled\n3 loaded\n"


def test_a_read_only_install_compiles_into_a_temporary_folder(start, tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # not even root can make a folder there
    assert start(HOME=str(blocked), XDG_CACHE_HOME=str(blocked)).communicate()[0] == "plain\n3 loaded\n"
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("executable", ["/bin/false", "/absent"])
def test_kernels_are_compiled_in_the_process_if_the_child_fails(start, executable):
    assert start(before=f"sys.executable = {executable!r}").communicate()[0].endswith("\n0 loaded\n")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_the_child_ends_with_its_parent(start, tmp_path, ending):
    stuck = 'import sys, time\nif sys.argv[0].endswith("compiler.py"):\n    time.sleep(600)\n'
    (tmp_path / "toy_kernels.py").write_text(stuck + KERNELS)
    with start("time.sleep(600)", "import signal; signal.signal(2, signal.default_int_handler)") as parent:
        assert parent.stdout.readline() == "plain\n"
        while not (children := psutil.Process(parent.pid).children()):
            time.sleep(0.02)
        parent.send_signal(ending)
    with contextlib.suppress(psutil.NoSuchProcess):
        while children[0].status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.02)
    assert parent.returncode == -ending
