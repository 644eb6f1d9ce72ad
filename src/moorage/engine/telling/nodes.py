"""Who is on each node, and how much GPU is left."""

from fractions import Fraction

from moorage.engine.cluster import Cluster
from moorage.engine.jobs import Tenancy
from moorage.engine.telling.statuses import gpus_of
from moorage.model.gpus import AMD_GPU, GPU
from moorage.model.nodes import Node
from moorage.model.statuses import GpuTotals, NodeStatus, Occupant
from moorage.resources import NANO

_PLACEHOLDERS = (Tenancy.NOMINATED, Tenancy.RESERVED)


def node_statuses(cluster: Cluster) -> list[NodeStatus]:
    found = []
    for _, row in sorted(cluster.columns.rows.items()):
        if node := cluster.columns.nodes[row]:
            occupants = (
                Occupant(
                    seat.member.task,
                    seat.member.job.queue if seat.member.job.account else None,
                    gpus_of(seat),
                    seat.cards,
                    seat.tenancy in _PLACEHOLDERS,
                )
                for seat in cluster.seats_on(row)
            )
            by_key = tuple(sorted(occupants, key=lambda occupant: occupant.task.key))
            found.append(NodeStatus(node, gpu_count(node), cluster.cards.free_gpus(row), by_key))
    return found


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
