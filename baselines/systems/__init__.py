"""One adapter per system. Each has `prepare(job)`, as `baselines.interface` describes."""
