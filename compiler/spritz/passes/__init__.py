"""Graph-to-graph passes. Each changes its graph in place and keeps what it computes."""
