"""uPrograms: where each tensor lives, who runs each kernel, and where the workers wait for each other."""
