"""The leader is killed and paused, over and over, while writes fail and etcd is compacted."""

import signal
import time
from collections import Counter
from collections.abc import Iterator
from statistics import median

from bench.figures import Figure
from bench.support.chaos.arena import Arena
from bench.support.chaos.audit import Fault

EXTRA_LEADER_SECONDS = 3.0
FAULT_RATE = 0.05
MOST_PAUSES = 50
MOST_EVICTION_KILLS = 20
EVICTIONS = ("Preempted", "GangReleased", "LateBind", "DeviceLost")


def failover_times(arena: Arena, times: int) -> Iterator[Figure]:
    """Times failover with the default Lease, under load but with no write failing."""
    arena.start_replicas(2, lease_seconds=None)
    kills = [arena.stop_leader(signal.SIGKILL) for _ in range(times)]
    yield Figure(f"resumed after SIGKILL, default Lease, worst of {times}", max(kills), "s", at_most=20)
    # Any sooner, and the old leader could still be writing; or the kill missed it.
    yield Figure("the same, best", min(kills), "s", at_least=5)
    terms = [arena.stop_leader(signal.SIGTERM) for _ in range(times)]
    yield Figure(f"resumed after SIGTERM, worst of {times}", max(terms), "s", at_most=2)


def storm(arena: Arena, kills: int, restarts: int, replicas: int = 3, lease: int = 2) -> Iterator[Figure]:
    """Kills the leader `kills` times. Pauses, and more kills during evictions, are spread among those."""
    pauses = min(kills, MOST_PAUSES)
    rounds = kills + pauses
    pause_in = {rounds * (index + 1) // pauses: index for index in range(pauses)}
    eviction_period = max(rounds // MOST_EVICTION_KILLS, 10)
    arena.start_replicas(replicas, lease)
    arena.fault_rate = FAULT_RATE
    restart_after = {rounds * (index + 1) // (restarts + 1) for index in range(restarts)}
    seconds, left_running, compactions = [], [], 0
    for number in range(1, rounds + 1):
        arena.leader()
        if number % 3 == 0:
            arena.proxy.cut_watches()
        if number % 5 == 0:
            arena.replace_a_node()
        if number == rounds:
            arena.tenants.submit_unbindable_gang()
        # The signal may come at any stage. Some leaders live long enough to retry what failed.
        time.sleep(arena.random.uniform(0.1, 0.7) + (EXTRA_LEADER_SECONDS if number % 8 == 0 else 0))
        compacts = number in pause_in and pause_in[number] % 3 == 0
        stop = signal.SIGSTOP if number in pause_in else signal.SIGKILL
        seconds.append(arena.stop_leader(stop, compacts=compacts))
        compactions += compacts
        if number % eviction_period == 1:
            left_running.append(arena.kill_during_eviction())
        if number in restart_after:
            with arena.outage():
                arena.plane.restart_api_server()
            arena.await_a_bind()
    yield Figure("SIGKILLs of the leader", kills)
    yield Figure("pauses of the leader", pauses)
    yield Figure("compactions of etcd, each while a leader was paused", compactions, at_least=1)
    yield Figure("more SIGKILLs, each with a gang evicted in part", sum(map(bool, left_running)), at_least=1)
    yield Figure("API server restarts", len(restart_after))
    yield Figure(f"writes given a fault, of {arena.writes.total():,}", arena.writes[True])
    yield Figure(f"resumed, with faults and a {lease} s Lease, median", median(seconds), "s")
    yield Figure(f"resumed, with faults and a {lease} s Lease, worst", max(seconds), "s")


def audit_figures(arena: Arena) -> Iterator[Figure]:
    """Lets the cluster settle, then yields what completed, what was evicted and what the audit found."""
    yield Figure("jobs that never ran", arena.settle(), at_most=0)
    for kind, count in sorted(arena.tenants.completed.items()):
        yield Figure(f"{kind} completed", count)
    reasons = Counter(event["reason"] for event in arena.plane.api.items("events"))
    for reason in EVICTIONS:
        yield Figure(f"Events for pods evicted as {reason}", reasons[reason])
    # Events are no proof, as a leader that loses its Lease drops those that it has yet to write.
    yield Figure("gangs released as a member cannot be bound", arena.tenants.evicted["doomed"], at_least=1)
    for fault in (Fault.NODE, Fault.CARD, Fault.DEVICE):
        yield Figure(f"{fault}, however briefly", sum(each.fault is fault for each in arena.audit.seen))
    for fault in Fault:
        subjects = sorted(each.subject for each in arena.audit.lasting if each.fault is fault)
        yield Figure(" ".join([f"lasting {fault}", *subjects]), len(subjects), at_most=0)
    yield Figure("\n".join(["schedulers that crashed", *arena.crashes]), len(arena.crashes), at_most=0)
