"""Gangs, queues and priorities that pods take from their owners."""
