"""Describes plans, IR and changes to people. Nothing here affects the generated files."""
