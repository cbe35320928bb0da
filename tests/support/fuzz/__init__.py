"""Random specs, held to a scalar interpreter. `python -m tests.support.fuzz` is the long run."""
