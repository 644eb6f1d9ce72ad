"""KAI Scheduler's objects and keys."""
