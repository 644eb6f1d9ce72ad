"""Who must leave so that a job can start."""
