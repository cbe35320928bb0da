"""Times the shipped specs beside other implementations, and writes the figures in the docs."""
