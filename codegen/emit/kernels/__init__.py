"""Prints the Helion and Triton files."""
