"""JAX versions of the second suite."""
