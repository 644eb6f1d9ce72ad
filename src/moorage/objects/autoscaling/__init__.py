"""The objects that Moorage writes for cluster-autoscaler and Karpenter."""
