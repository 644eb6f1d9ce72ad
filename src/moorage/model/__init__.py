"""Plain immutable values that the packages exchange. Times are Unix seconds; durations are seconds."""
