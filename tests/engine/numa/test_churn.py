"""Pods come and go on the sandbox's kubelets while binds, pod events and exports all arrive late."""

import heapq
import json
from collections import Counter
from copy import copy
from itertools import count
from random import Random

import pytest

from bench.support.numa_mix import admits, machine_of, node_of, random_layout, random_pod
from moorage.model.format import format_time
from moorage.sandbox.kubelet.exporter import export
from moorage.sandbox.kubelet.numa import Allocation
from moorage.sandbox.kubelet.refusal import Refusal
from tests.support.numa import LiveEngine

LAG = 0.4  # the longest delay of a bind, an admission or an event
TORN = 0.1  # the share of admissions during which an export is made


class Churn:
    """A discrete-event cluster. Times are seconds; each event stream keeps its order."""

    def __init__(self, seed, node_count, *, fingerprint):
        self.random = Random(seed)
        self.machines, self.nodes, self.exports, self.pods = {}, [], {}, {}
        self.refusals, self.admitted = [], 0
        for name in (f"n{index}" for index in range(node_count)):
            layout = random_layout(self.random, fingerprint=fingerprint)
            self.nodes.append(node_of(name, layout))
            self.machines[name] = machine_of(name, layout)
            self.exports[name] = export(name, self.machines[name].numa)
        self.scheduler = LiveEngine(self.nodes, self.exports.values())
        self._agenda, self._serial, self._last = [], count(), {}
        self._exporting, self._binding = set(), 0
        self._ended = set()

    def later(self, longest, action, *arguments, stream=None, soonest=0.0):
        time = max(self.scheduler.now + self.random.uniform(soonest, longest), self._last.get(stream, 0))
        if stream:
            self._last[stream] = time
        heapq.heappush(self._agenda, (time, next(self._serial), action, arguments))

    def run(self):
        while self._agenda:
            self.scheduler.now, _, action, arguments = heapq.heappop(self._agenda)
            action(*arguments)
            if (
                self.random.random() < 0.3
                or not self._agenda
                or self._agenda[0][0] > self.scheduler.now + 0.01
            ):
                for placement in self.scheduler.step():
                    self._binding += 1
                    self.later(LAG, self.bind, placement, stream=placement.node)

    def create(self, name, lifetime):
        self.pods[name] = random_pod(self.random, name)
        self.pods[name]["metadata"]["creationTimestamp"] = format_time(self.scheduler.now)
        self.announce(name)
        if lifetime:
            self.later(lifetime, self.delete, name)

    def bind(self, placement):
        self._binding -= 1
        if pod := self.pods.get(placement.task.name):
            record = {str(zone): taken.to_dict() for zone, taken in (placement.zones or {}).items()}
            pod["metadata"]["annotations"]["volcano.sh/topology-decision"] = json.dumps({"numa": record})
            pod["spec"]["nodeName"] = placement.node
            scheduled = {"type": "PodScheduled", "status": "True"}
            pod["status"] = {
                "conditions": [scheduled | {"lastTransitionTime": format_time(self.scheduler.now)}]
            }
            self.announce(placement.task.name)
            self.later(LAG, self.admit, pod, stream=f"kubelet {placement.node}")

    def admit(self, pod):
        name = pod["metadata"]["name"]
        if name in self._ended:
            return
        try:
            self.machines[pod["spec"]["nodeName"]].admit(pod)
        except Refusal as refusal:
            self.refusals.append((name, refusal.reason))
        else:
            if self.random.random() < TORN:
                self.export_midway(pod["spec"]["nodeName"], f"default/{name}")
        self.admitted += 1
        pod["status"] |= {"phase": "Running", "startTime": format_time(self.scheduler.now)}
        self.announce(name)
        self.changed(pod["spec"]["nodeName"])

    def delete(self, name):
        """Half of the bound pods end with no warning, some before they are admitted."""
        if "nodeName" not in self.pods[name]["spec"]:
            self.remove(name)
        elif self.random.random() < 0.5:
            self.release(name)
        else:
            self.pods[name]["metadata"]["deletionTimestamp"] = format_time(self.scheduler.now + 30)
            self.announce(name)
            self.later(1.0, self.release, name)

    def release(self, name):
        node = self.pods[name]["spec"]["nodeName"]
        self.machines[node].release(f"default/{name}")
        self.changed(node)
        self._ended.add(name)
        self.remove(name)

    def remove(self, name):
        del self.pods[name]
        self.later(LAG, lambda: self.scheduler.delete(name), stream="pods")

    def announce(self, name):
        seen = json.loads(json.dumps(self.pods[name]))
        self.later(LAG, lambda: self.scheduler.put(seen), stream="pods")

    def changed(self, node):
        if node not in self._exporting:
            self._exporting.add(node)
            self.later(4.0, self.export, node)

    def export(self, node):
        self._exporting.remove(node)
        self.publish(node, export(node, self.machines[node].numa))

    def export_midway(self, node, key):
        """Export while the pod has only some of its resources, or none."""
        numa = copy(self.machines[node].numa)
        given = {
            where: amount for where, amount in numa.pods[key].taken.items() if self.random.random() < 0.4
        }
        numa.pods = numa.pods | {key: Allocation(Counter(given))}
        self.publish(node, export(node, numa))

    def publish(self, node, exported):
        self.exports[node] = exported
        self.later(LAG, lambda: self.scheduler.put(exported), stream="exports")

    def restart(self):
        """Restart the scheduler, once no bind or event is in flight to the old one."""
        if self._binding or any(
            self._last.get(stream, 0) >= self.scheduler.now for stream in ("pods", "exports")
        ):
            self.later(0.05, self.restart)
        else:
            self.scheduler.engine.validate()
            self.scheduler = LiveEngine(
                self.nodes, self.exports.values(), self.pods.values(), now=self.scheduler.now
            )

    def needlessly_waiting(self):
        waiting = [pod for pod in self.pods.values() if "nodeName" not in pod["spec"]]
        return [
            pod["metadata"]["name"] for pod in waiting if any(admits(m, pod) for m in self.machines.values())
        ]


def play(seed, pods, *, fingerprint, restarts=0):
    cluster = Churn(seed, 6, fingerprint=fingerprint)
    period = pods / 4
    for index in range(pods):
        start = period * index / pods
        cluster.later(start, cluster.create, f"p{index}", 12 * (index < pods - 30), soonest=start)
    for _ in range(restarts):
        cluster.later(period, cluster.restart)
    cluster.run()
    for wait in range(30, 600, 30):  # let time pass, so that exports are matched and nodes become calm
        cluster.later(wait, lambda: None, soonest=wait)
    cluster.run()
    cluster.scheduler.engine.validate()
    return cluster


@pytest.mark.parametrize(("seed", "fingerprint", "restarts"), [(1, True, 0), (47, False, 0), (138, True, 5)])
def test_no_pod_is_refused_and_none_waits_needlessly(seed, fingerprint, restarts):
    cluster = play(seed, 120, fingerprint=fingerprint, restarts=restarts)
    assert cluster.refusals == []
    assert cluster.needlessly_waiting() == []
    assert cluster.admitted > 60
