"""The files that systems load. Each format has `export(module, example, traced, path)`."""
