"""From a model to graphs."""
