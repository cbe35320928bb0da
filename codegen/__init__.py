"""gencode: a compiler from .kdsl specs to GPU kernels."""
