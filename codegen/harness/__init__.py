"""Runs generated files: checks their results and times them. Generating never needs it."""
