"""The driver for a live cluster: watches in, and binds, evictions and status out."""
