"""Convolution, matmul and pooling as oneDNN's primitives, which the native program calls on its own team."""
