"""The bill: how the GPU time of pods is measured, counted once, stored and read."""
