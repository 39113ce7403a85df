"""Kernels: one `Compute` as a loop nest, the primitives that reshape it, and its lowering to statements."""
