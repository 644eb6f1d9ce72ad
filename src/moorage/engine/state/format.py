"""Formats amounts, requests and refusals for status messages."""

import traceback
from collections.abc import Sequence
from math import ceil

from moorage.engine.state.records import JobInfo
from moorage.engine.state.shapes import Amount, Shape
from moorage.model.dra import DeviceRequest
from moorage.model.format import counted
from moorage.model.gpus import VGPU_MEMORY
from moorage.model.moves import REPLACEMENT_SUFFIX
from moorage.model.reasons import Refusal
from moorage.resources import NANO, Resources
from moorage.resources.names import PODS


def amount_of(resource: str, nanos: Amount) -> str:
    """Format an amount. Devices are shown as decimals, since few read `1500m` as one and a half GPUs."""
    if "/" in resource:
        return f"{round(float(nanos / NANO), 3):.12g}"
    return str(Resources.from_nanos({resource: ceil(nanos)})[resource])


def describe_duration(seconds: int) -> str:
    hours, minutes = divmod(seconds // 60, 60)
    return f"{hours}h" * bool(hours) + f"{minutes}m" * bool(minutes or not hours)


def describe_fault(error: Exception, *, set_aside: bool) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    what = "trying it" if set_aside else "working out its status"
    effect = ", so it is set aside for a while" if set_aside else ""
    return f"{what} hit a bug in Moorage{effect}: {error!r} in {frame.name}, line {frame.lineno}"


def describe_ask(shape: Shape) -> str:
    asked = shape.requirements.request.nonzero().items()
    parts = [f"{amount} {name}" for name, amount in sorted(asked) if name != PODS and name in shape.request]
    if (share := shape.share) and VGPU_MEMORY not in shape.request:
        amount = f"{float(share.fraction):g}" if share.fraction else f"{float(share.memory or 0):g} MiB"
        cards = "a GPU" if share.devices == 1 else f"each of {share.devices} GPUs"
        parts.append(f"{amount} of {cards}")
    if claims := shape.requirements.claims:
        parts += (_describe_request(alternatives) for spec in claims for alternatives in spec.requests)
    return ", ".join(parts) or "no resources"


def _describe_request(alternatives: Sequence[DeviceRequest]) -> str:
    counts = (counted(each.count, "device") if each.count else "all devices" for each in alternatives)
    return " or ".join(
        f"{n} of class {r.device_class.key}" for n, r in zip(counts, alternatives, strict=True)
    )


def describe_refusals(refusals: Sequence[Refusal], nodes: int) -> str:
    if not nodes:
        return "the cluster has no nodes"
    return f"of {counted(nodes, 'node')}: {', '.join(map(str, refusals)) or 'none suits the gang as a whole'}"


def title_of(job: JobInfo) -> str:
    if job.reservation is not None:
        return job.reservation.key
    if job.key.endswith(REPLACEMENT_SUFFIX):
        return f"the replacement of {job.key.removesuffix(REPLACEMENT_SUFFIX)}"
    return job.group.title if job.group else job.key
