"""Cluster state and every decision. No I/O, no clock and no Kubernetes JSON."""
