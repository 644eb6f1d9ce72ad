"""A control plane with kubelets, tenants, an audit, and replicas that reach it through a faulty proxy."""

import math
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

from bench.support.chaos.audit import HOLDERS, Audit, Fault, Snapshot, is_terminating, job_of, node_of
from bench.support.chaos.tenants import RESERVATIONS, SLOTS, UNBINDABLE, Tenants, cluster
from moorage.sandbox.api import Refused
from moorage.sandbox.control_plane import ETCD_URL, ControlPlane
from moorage.sandbox.kubelet.background import Kubelets
from moorage.sandbox.scheduler import Scheduler
from moorage.sandbox.webhook import start_webhook
from tests.support.cluster import namespace, pod
from tests.support.live import VOLCANO_GROUPS
from tests.support.live_claims import CLAIM_CONTROLLER
from tests.support.proxy import Proxy, Seen
from tests.support.replicas import LEASES, leads, lease_flags
from tests.support.waiting import eventually

TICK = 0.4
GANG_TIMEOUT = 5
COMPACTED = 0.2  # the share of watches that get 410 Gone from the proxy
PATIENCE = 45.0  # a default Lease running out, then the gang timeout, and a few retries
# Refused, throttled, lost on the way there or back, never answered, and delivered after a short Lease ends.
FAULTS = (500, 503, (429, {"Retry-After": "1"}), "drop", "mute", "stall", 3.5)


class Arena:
    """The cluster of a chaos run, with the means to stop its leader and to inject faults."""

    def __init__(self, plane: ControlPlane, proxy: Proxy, seed: int) -> None:
        self.plane = plane
        self.proxy = proxy
        self.audit = Audit(PATIENCE)
        self.tenants = Tenants(plane.api, seed)
        self.random = random.Random(seed)
        self.fault_rate = 0.0
        self.writes: Counter[bool] = Counter()  # by whether each was given a fault
        self.crashes: list[str] = []
        self.replicas: list[Scheduler] = []
        self._fault_rng = random.Random(seed)
        self._flags: tuple[str, ...] = ()
        self._audits = 0
        self._victims = 0
        # By path prefix: how many pods may be evicted before the rest stall, and those that have been tried.
        self._evictable: dict[str, tuple[int, list[str]]] = {}
        self._probes = 0
        self._settings = plane.folder / "chaos.yaml"
        self._settings.write_text("holdAfter: 1h\n")  # the audit would take pods behind a hold as stranded
        proxy.fault = self._fault

    @classmethod
    @contextmanager
    def on(cls, plane: ControlPlane, seed: int) -> Iterator["Arena"]:
        plane.api.create_all([namespace(HOLDERS), *cluster()])
        plane.start_controller_manager(CLAIM_CONTROLLER)
        start_webhook(plane, ["moorage"])
        with ExitStack() as stack:
            stack.enter_context(Kubelets(plane.kubeconfig))
            arena = cls(plane, stack.enter_context(Proxy(plane)), seed)
            done = threading.Event()
            ticking = stack.enter_context(ThreadPoolExecutor(1)).submit(arena._tick_until, done)
            stack.callback(done.set)
            try:
                yield arena
            except Exception as error:  # the logs go with the control plane
                for replica in arena.replicas:
                    error.add_note(
                        f"replica {replica.pid}, running={replica.running}:\n{replica.log()[-3000:]}"
                    )
                raise
        ticking.result()

    def start_replicas(self, replicas: int, lease_seconds: int | None) -> None:
        """Replaces the running schedulers. With no `lease_seconds`, the Lease has its default timing."""
        with self.outage():
            for replica in self.replicas:
                replica.terminate()
            self._flags = lease_flags(lease_seconds) if lease_seconds else ()
            self.replicas = [self._start() for _ in range(replicas)]
            self.leader()

    @contextmanager
    def outage(self) -> Iterator[None]:
        """Stops the audit's clock while no scheduler or API server is up, which is long on a busy machine."""
        self.audit.counts_from = math.inf
        yield
        self.audit.counts_from = time.monotonic()

    def leader(self) -> Scheduler:
        """Waits for a leader and a ready standby, and returns the leader. Replaces replicas that crashed."""

        def find() -> Scheduler | None:
            for replica in [each for each in self.replicas if not each.running]:
                self.crashes.append(replica.log()[-2000:])
                self._replace(replica)
            found = next((each for each in self.replicas if leads(each) and self._has_lease(each)), None)
            return found if any(each.ready() for each in self.replicas if each is not found) else None

        return eventually(find, timeout=180)

    def stop_leader(self, number: signal.Signals, *, compacts: bool = False) -> float:
        """Signals the leader, and returns the seconds from then until a successor has bound a new pod.

        With `compacts`, etcd then drops its history, before a paused leader goes on.
        """
        leader, began = self.leader(), time.monotonic()
        leader.popen.send_signal(number)
        # A signal takes effect later than it is sent, and the old leader must not be the one to bind the pod.
        eventually(lambda: not self._has_lease(leader), timeout=180)
        self.await_a_bind()
        seconds = time.monotonic() - began
        if compacts:
            self.compact_etcd()
        if number is signal.SIGSTOP:
            leader.popen.send_signal(signal.SIGCONT)
        else:
            leader.popen.wait()
            self._replace(leader)
        return seconds

    def compact_etcd(self) -> None:
        """Drops all of etcd's history and cuts the watches. The API server's cache keeps some."""
        version = self.plane.api.request("GET", "/api/v1/namespaces?limit=1")["metadata"]["resourceVersion"]
        options = (f"--endpoints={ETCD_URL}", "--dial-timeout=30s", "--command-timeout=60s")
        self.plane.run("etcdctl", *options, "compact", "--physical", version, cwd=self.plane.folder)
        self.proxy.cut_watches()

    def kill_during_eviction(self) -> int:
        """Kills the leader when a gang is evicted in part. Returns how many of its pods were left running."""
        self._victims += 1
        name, api = f"victim{self._victims}", self.plane.api

        def running() -> int:
            pods = [each for each in api.items("pods") if job_of(each) == name]
            return sum(bool(node_of(each)) and not is_terminating(each) for each in pods)

        self.tenants.submit_victim_gang(name)
        eventually(lambda: running() == SLOTS, timeout=180)
        leader, prefix = self.leader(), f"/api/v1/namespaces/default/pods/{name}-"
        self._evictable[prefix] = self.random.randint(1, SLOTS - 1), []
        self.tenants.submit_evictor(f"evictor{self._victims}")
        eventually(lambda: running() < SLOTS, timeout=180)
        leader.kill()
        left, self._evictable = running(), {}
        self._replace(leader)
        self.await_a_bind()
        return left

    def await_a_bind(self) -> None:
        self._probes += 1
        api, name = self.plane.api, f"probe-{self._probes}"
        api.create(pod(name, priorityClassName="urgent"))
        deadline = time.monotonic() + 180
        while not node_of(api.get("pods", name)):
            if time.monotonic() > deadline:
                raise TimeoutError(f"scheduling did not resume: {name} is still pending")
            time.sleep(0.05)
        api.delete("pods", name)

    def replace_a_node(self) -> None:
        """Deletes a random Node and creates it again. The pods on it stay."""
        chosen = self.random.choice([each for each in cluster() if each["kind"] == "Node"])
        self.plane.api.delete("nodes", chosen["metadata"]["name"])
        time.sleep(TICK)
        self.plane.api.create(chosen)

    def settle(self) -> int:
        """Stops the faults, waits for the scheduler to clear every finding, then lets the jobs finish.

        Returns the number of jobs that never finished.
        """
        self.fault_rate, self.tenants.submitting, self.tenants.finishing = 0.0, False, False
        self._wait(lambda: not self.audit.open)
        self.tenants.finishing = True
        self._wait(lambda: not self.tenants.jobs and not self.audit.open)
        return len(self.tenants.jobs)

    def _wait(self, is_done: Callable[[], bool]) -> None:
        """Waits for `is_done`: until an open finding counts as lasting, and longer while jobs still end."""
        audits = self._audits
        eventually(lambda: self._audits > audits + 1)
        left = -1
        while not is_done() and left != (left := len(self.tenants.jobs)):
            with suppress(AssertionError):
                eventually(is_done, timeout=PATIENCE + 5)

    def _has_lease(self, replica: Scheduler) -> bool:
        """Whether the Lease in the API server names this process, by the identity in its log."""
        lease = self.plane.api.find(LEASES, "moorage") or {}
        holder = lease.get("spec", {}).get("holderIdentity")
        return bool(holder) and f"leading as {holder}," in replica.log()

    def _start(self) -> Scheduler:
        flags = (*self._flags, f"--config={self._settings}", f"--gang-timeout={GANG_TIMEOUT}s")
        return Scheduler(self.plane, *flags, kubeconfig=self.proxy.kubeconfig)

    def _replace(self, replica: Scheduler) -> None:
        self.replicas[self.replicas.index(replica)] = self._start()

    def _fault(self, seen: Seen) -> object:
        if seen.path.endswith(f"/{UNBINDABLE}/binding"):
            return 403
        prefix, allowed = seen.path.rpartition("-")[0] + "-", self._evictable
        if prefix in allowed and seen.path.endswith("/eviction"):
            # Pods are counted and not requests, since one that times out is sent again.
            most, tried = allowed[prefix]
            if seen.path not in tried:
                tried.append(seen.path)
            return None if seen.path in tried[:most] else "stall"
        if not self.fault_rate:
            return None
        if seen.method == "GET":
            return 410 if "watch=true" in seen.path and self._fault_rng.random() < COMPACTED else None
        is_hit = self._fault_rng.random() < self.fault_rate
        self.writes[is_hit] += 1
        return self._fault_rng.choice(FAULTS) if is_hit else None

    def _tick_until(self, done: threading.Event) -> None:
        nodes = self.plane.api.items("nodes")
        while not done.wait(TICK):
            self.proxy.seen.clear()
            with suppress(OSError, Refused):  # the API server is restarting
                kinds = ("pods", VOLCANO_GROUPS, RESERVATIONS, "resourceclaims")
                snapshot, now = Snapshot(nodes, *map(self.plane.api.items, kinds)), time.monotonic()
                self.audit.record(snapshot, now)
                disputed = {each.node for each in self.audit.open if each.fault is not Fault.HOLDER}
                self.tenants.tick(snapshot.pods, disputed, now)
                self._audits += 1
