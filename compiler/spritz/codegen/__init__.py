"""Source code for kernels and plans, in C and its GPU dialects."""
