"""Measures configs on a GPU, and fits the cost model of `codegen/runtime/configs.py` to them."""
