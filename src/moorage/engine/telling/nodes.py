"""Who is on each node, and how much GPU is left."""

import math
from fractions import Fraction

from moorage.engine.cluster import Cluster
from moorage.engine.jobs import Seat, Tenancy
from moorage.engine.network.network import Network
from moorage.engine.telling.statuses import gpus_of
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.nodes import Node
from moorage.model.statuses import GpuTotals, NodeStatus, Occupant
from moorage.resources import NANO

_PLACEHOLDERS = (Tenancy.NOMINATED, Tenancy.RESERVED)


def node_statuses(cluster: Cluster, network: Network) -> list[NodeStatus]:
    found = []
    for _, row in sorted(cluster.columns.rows.items()):
        if node := cluster.columns.nodes[row]:
            seats = sorted(cluster.seats_on(row), key=lambda seat: seat.member.task.key)
            occupants = tuple(_occupant(seat, cluster.now) for seat in seats)
            free = cluster.cards.free_gpus(row)
            found.append(NodeStatus(node, gpu_count(node), free, occupants, network.domains_around(row)))
    return found


def _occupant(seat: Seat, now: float) -> Occupant:
    member, end = seat.member, seat.member.end_time(now)
    return Occupant(
        member.task,
        member.job.queue if member.job.account else None,
        gpus_of(seat),
        seat.cards,
        seat.tenancy in _PLACEHOLDERS,
        end if end < math.inf else None,
    )


def gpu_totals(cluster: Cluster) -> GpuTotals:
    total, free, fragmented = 0, Fraction(0), Fraction(0)
    for row, node in enumerate(cluster.columns.nodes):
        if node and node.managed and node.ready and (count := gpu_count(node)):
            left = cluster.cards.free_gpus(row)
            total += count
            if left:
                free += left
                fragmented += left if left < count else 0
    return GpuTotals(total, free, fragmented)


def gpu_count(node: Node) -> int:
    nanos = node.allocatable.nanos
    return (
        nanos.get(node.cards.resource, 0) if node.cards else nanos.get(GPU, 0) + nanos.get(AMD_GPU, 0)
    ) // NANO
