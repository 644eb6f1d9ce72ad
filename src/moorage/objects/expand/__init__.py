"""What a workload's controller would create. `moorage.objects.expand.table` lists the kinds."""
