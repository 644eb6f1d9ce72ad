"""Readers of job histories in the forms in which they are published."""
