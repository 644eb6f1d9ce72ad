"""The short form of `--nodes`, such as `64x8` or `8x8,model=H100,cpu=96,memory=1Ti+4x0`."""

import re

from moorage.errors import InputError
from moorage.resources import NANO, Resources
from moorage.resources.names import CPU, MEMORY
from moorage.simulate.trace import AMPLE_CPU_MILLI, AMPLE_MEMORY_MIB, MAX_CARDS, TraceNode

_COUNTS = re.compile(r"\s*(\d{1,9})\s*[x\u00d7]\s*(\d{1,9})\s*", re.ASCII | re.IGNORECASE)
_MOST_NODES = 100_000
_EXAMPLE = "such as 64x8 or 8x8,model=H100,cpu=96,memory=1Ti+4x0"


def is_short_form(text: str) -> bool:
    return _COUNTS.fullmatch(re.split("[,+]", text)[0]) is not None


def uniform_nodes(text: str) -> list[TraceNode]:
    """Return the nodes. Where `cpu` or `memory` is not given, they have more than any job needs."""
    nodes: list[TraceNode] = []
    for part in text.split("+"):
        counts, *pairs = part.split(",")
        stated = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}
        found = _COUNTS.fullmatch(counts)
        if not found or not stated.keys() <= {CPU, MEMORY, "model"} or not all(stated.values()):
            raise InputError(f"--nodes: {part!r} is not NODESxGPUS with cpu, memory and model, {_EXAMPLE}")
        count, gpus = int(found[1]), int(found[2])
        if not 0 < count <= _MOST_NODES - len(nodes) or gpus > MAX_CARDS:
            raise InputError(f"--nodes: give 1 to {_MOST_NODES:,} nodes, of up to {MAX_CARDS:,} GPUs each")
        cpu_milli = _amount(stated, CPU, NANO // 1000, AMPLE_CPU_MILLI)
        memory_mib = _amount(stated, MEMORY, NANO << 20, AMPLE_MEMORY_MIB)
        model, first = stated.get("model", ""), len(nodes)
        nodes += [TraceNode(f"node-{first + n}", cpu_milli, memory_mib, gpus, model) for n in range(count)]
    return nodes


def _amount(stated: dict[str, str], name: str, unit: int, ample: int) -> int:
    if name not in stated:
        return ample
    try:
        amount = Resources({name: stated[name]}).nanos[name] // unit
    except ValueError as error:
        raise InputError(f"--nodes: {error}") from None
    if amount <= 0:
        raise InputError(f"--nodes: {name}={stated[name]} is too little; write it {_EXAMPLE}")
    return min(amount, ample)
