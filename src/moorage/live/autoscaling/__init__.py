"""Asks cluster-autoscaler and Karpenter for nodes, and keeps them from removing promised ones."""
