"""Decides how an op runs. A plan is plain data, and each decision carries its reason."""
