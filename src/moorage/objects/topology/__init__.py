"""NUMA zones and the network's tree."""
