"""Seeded pods churn on eight real kubelets that enforce `restricted` or `single-numa-node`."""

from collections.abc import Iterator

from bench.figures import Figure, Options
from bench.support.numa_churn import churn
from moorage.sandbox.control_plane import ControlPlane

QUIET = 130.0  # an export with no fingerprint may be in doubt for two minutes


def measure(options: Options) -> Iterator[Figure]:
    with ControlPlane() as plane:
        outcome = churn(plane, nodes=8, pods=round(1000 * options.scale), seed=1, quiet=QUIET)
    for kind, pods in outcome.admitted.items():
        yield Figure(f"pods admitted, {kind}", pods, at_least=1000 if kind == "in all" else 1)
    yield Figure("exports made in the middle of an admission", outcome.torn_exports, at_least=1)
    named = "".join(f", {pod} ({reason})" for pod, reason in outcome.refusals)
    yield Figure(f"pods that a kubelet refused{named}", len(outcome.refusals), at_most=0)
    yield Figure("pods and gangs that wait in the end", outcome.waiting)
    named = "".join(f", {pod}" for pod in outcome.needlessly_waiting)
    yield Figure(f"of them, those that kubelets admit{named}", len(outcome.needlessly_waiting), at_most=0)
