"""The CUDA and HIP dialects. They differ only in ``cuda.h`` and ``hip.h``."""
