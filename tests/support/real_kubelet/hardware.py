"""The files in /sys and /proc, and the kubelet's settings, that make a machine of a sandbox Layout."""

from pathlib import Path

from moorage.resources import Resources
from moorage.sandbox.kubelet.layout import Layout

HUGE_PAGES = "hugepages-1Gi"
GIB = 1 << 30
UNLISTED_MEMORY = 64 * GIB  # of a zone that lists none
RESERVED_MEMORY = GIB  # The first zone has this on top of what it lists.


class Hardware:
    """Each zone is a socket. CPUs are numbered zone by zone, and a zone's first ones are the reserved."""

    def __init__(self, layout: Layout, threads_per_core: int) -> None:
        self.layout, self._threads = layout, threads_per_core
        self.cpus: dict[int, range] = {}
        for zone in layout.zones:
            first = sum(map(len, self.cpus.values()))
            self.cpus[zone.id] = range(first, first + int(zone.capacity["cpu"]))

    def write(self, folder: Path) -> None:
        for name, content in self._files():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"{content}\n")

    def settings(self) -> dict:
        """Returns the managers' part of the KubeletConfiguration. A static CPU manager must reserve a CPU."""
        zones = self.layout.zones
        reserved = [cpu for zone in zones for cpu in self.cpus[zone.id][: int(zone.reserved.get("cpu", 0))]]
        settings = {
            "cpuManagerPolicy": "static" if reserved else "none",
            "reservedSystemCPUs": ",".join(map(str, reserved)),
            "systemReserved": {"memory": str(RESERVED_MEMORY)},
            "topologyManagerPolicy": self.layout.policy,
            "topologyManagerScope": self.layout.scope,
        }
        if self.layout.prefer_closest:
            settings["topologyManagerPolicyOptions"] = {"prefer-closest-numa-nodes": "true"}
        if "memory" in zones[0].capacity:
            settings["memoryManagerPolicy"] = "Static"
            settings["reservedMemory"] = [{"numaNode": zones[0].id, "limits": settings["systemReserved"]}]
        return settings

    def _files(self):
        zones, processors = self.layout.zones, []
        all_memory = all_pages = 0
        for socket, zone in enumerate(zones):
            amounts = Resources({"memory": UNLISTED_MEMORY, HUGE_PAGES: 0, **zone.capacity})
            pages = amounts[HUGE_PAGES].units // GIB
            memory = amounts["memory"].units + pages * GIB + (0 if socket else RESERVED_MEMORY)
            all_memory, all_pages = all_memory + memory, all_pages + pages
            yield f"node/node{zone.id}/meminfo", f"Node {zone.id} MemTotal: {memory >> 10} kB"
            yield f"node/node{zone.id}/distance", " ".join(str(zone.cost(other.id)) for other in zones)
            yield f"node/node{zone.id}/hugepages/hugepages-1048576kB/nr_hugepages", pages
            for index, cpu in enumerate(self.cpus[zone.id]):
                core = index // self._threads
                fields = {"processor": cpu, "cpu MHz": "2000.000", "physical id": socket, "core id": core}
                processors.append("".join(f"{name}\t: {value}\n" for name, value in fields.items()))
                for parent in (f"node/node{zone.id}", "cpu"):
                    yield f"{parent}/cpu{cpu}/topology/core_id", core
                    yield f"{parent}/cpu{cpu}/topology/physical_package_id", socket
        yield "hugepages/hugepages-1048576kB/nr_hugepages", all_pages
        yield "cpu/online", f"0-{len(processors) - 1}"
        yield "cpuinfo", "\n".join(processors)
        kibibytes = all_memory >> 10
        yield "meminfo", f"MemTotal: {kibibytes} kB\nMemFree: {kibibytes} kB\nSwapTotal: 0 kB\nSwapFree: 0 kB"
