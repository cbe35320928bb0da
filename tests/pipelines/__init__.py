"""Pipelined kernels: simulated, compiled for sm90, and run on a Hopper GPU."""
