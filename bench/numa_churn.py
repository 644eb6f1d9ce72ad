"""10,000 seeded pods churn on 60 nodes whose kubelets enforce `restricted` or `single-numa-node`."""

from collections.abc import Iterator

from bench.figures import Figure, Options
from bench.support.numa_churn import churn
from moorage.sandbox.control_plane import ControlPlane


def measure(options: Options) -> Iterator[Figure]:
    with ControlPlane() as plane:
        outcome = churn(plane, nodes=60, pods=max(round(10_000 * options.scale), 600), seed=1)
    yield Figure("pods bound", outcome.started)
    named = "".join(f", {pod} ({reason})" for pod, reason in outcome.refusals)
    yield Figure(f"pods that a kubelet refused{named}", len(outcome.refusals), at_most=0)
    yield Figure("pods that wait in the end", outcome.waiting)
    yield Figure("of them, those that a kubelet would admit", len(outcome.needlessly_waiting), at_most=0)
