"""JAX versions of the models. `build(weights)` returns a function of the model's inputs."""
