"""The queue tree: what each queue has, may have and should have."""
