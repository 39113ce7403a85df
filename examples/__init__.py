"""Models as people write them, compiled unchanged. `examples.compare` checks and times each."""
