"""Prints finished plans as Python files."""
