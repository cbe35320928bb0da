"""Tests of reading a spec, which need neither torch nor a GPU."""
