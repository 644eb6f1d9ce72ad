"""Volcano's objects and keys."""
