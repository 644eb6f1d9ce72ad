"""Which node, and which of its cards, a pod should take."""
