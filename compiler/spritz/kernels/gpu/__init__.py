"""Kernels for a GPU. A uTask belongs to a thread block, and its tile to the block's threads."""
