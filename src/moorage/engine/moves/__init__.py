"""Moves running pods to gather scattered room. `loop/replacements.py` keeps the room that they move to."""
