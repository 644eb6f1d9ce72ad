"""Fixtures for live tests. The tests of one process share a real control plane, wiped after each."""

import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture(scope="session")
def shared_plane():
    from moorage.sandbox.control_plane import ControlPlane
    from tests.support.wipe import Wiper

    with ControlPlane() as plane:
        yield plane, Wiper(plane)


@pytest.fixture
def plane(shared_plane):
    """An empty cluster with Moorage's CRDs. A failed test shows the output of the schedulers that it ran."""
    plane, wiper = shared_plane
    earlier = len(plane.workspace.processes)
    yield plane
    for process in plane.workspace.processes[earlier:]:
        if not process.name.startswith("kube-"):
            print(f"--- {process.log_file.name}\n{process.log()[-6000:]}")
    wiper.wipe()


@pytest.fixture
def api(plane):
    return plane.api


@pytest.fixture
def start_scheduler(plane):
    """Starts `moorage run` with the given flags, and waits for its first sync unless `wait` is false.

    It takes no Lease unless the flags ask for one, so that a restart after a kill does not wait 15 s.
    """
    from moorage.sandbox.scheduler import Scheduler

    def start(*flags, wait=True, **options):
        scheduler = Scheduler(plane, "--leader-elect=false", *flags, **options)
        if wait:
            scheduler.wait_until(scheduler.ready)
        return scheduler

    return start


@pytest.fixture
def kubelets(plane):
    """Simulated kubelets on every node. Their `refusals` list the pods that they rejected."""
    from moorage.sandbox.kubelet.background import Kubelets

    with Kubelets(plane.kubeconfig) as kubelets:
        yield kubelets


@pytest.fixture(scope="session")
def user_namespaces():
    """Skips the test, and says why, on a machine where no real kubelet can run."""
    from tests.support.real_kubelet import launcher

    tried = subprocess.run([sys.executable, "-I", "-S", launcher.__file__], capture_output=True, text=True)
    if tried.returncode:
        pytest.skip(tried.stderr.strip())


@pytest.fixture
def start_real_kubelet(plane, user_namespaces):
    """Starts a RealNode with these arguments and waits until it is ready. Not for use with `kubelets`."""
    from tests.support.real_kubelet.node import RealNode

    def start(*arguments, **options):
        node = nodes.enter_context(RealNode(plane, *arguments, **options))
        nodes.callback(lambda: print(f"--- kubelet of {node.name}\n{node.kubelet.log()[-6000:]}"))
        node.wait_until_ready()
        return node

    with ExitStack() as nodes:
        yield start


@pytest.fixture
def proxy(plane):
    from tests.support.proxy import Proxy

    with Proxy(plane) as proxy:
        yield proxy
