"""Bytes to plain values: text encodings, YAML and JSON."""
