"""The two forms of the rule for protections give the same answers."""

from collections import Counter

import numpy as np

from moorage.engine.state.records import BOUND
from tests.support.world import World


def compare(engine):
    """Yield the cause, or None, of each running preemptible pod's protection, against each queue."""
    cluster, protections = engine.cluster, engine.protections
    table = cluster.table()
    # The array form leaves an unready pod's PDB to the trial.
    pods = [
        alloc.pod
        for alloc in cluster.allocations()
        if alloc.status is BOUND and alloc.pod.preemptible and alloc.pod.task.ready is not False
    ]
    slots = np.array([table.slot_of(pod) for pod in pods], np.int64)
    started = np.array([-np.inf if pod.job.is_gang else pod.start_time(cluster.now) for pod in pods])
    for evictor in cluster.queues.queues.values():
        for pod, until in zip(pods, protections.until(table, slots, evictor, started), strict=True):
            for at in (cluster.now, cluster.now + 100):
                protection = protections.of(pod, evictor, at, elastic=pod.job.is_gang)
                assert (protection is not None) == (until > at), (pod.task.key, protection, until)
                yield protection and protection.cause


def test_the_array_form_agrees_with_the_form_for_one_pod():
    causes = Counter()
    for seed in range(10):
        world = World(seed)
        for _ in world.play(80):
            causes.update(compare(world.engine))
    assert causes.keys() >= {
        None,
        "the running pods are in their cool-down",
        "the running jobs have not had their minimum run time",
        "a PodDisruptionBudget allows no eviction",
    }
