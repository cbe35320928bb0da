"""Finds the parts of an op that a vendor library computes. The patterns themselves are data."""
