"""Lowers a planned kernel from the Math IR to the Tile IR."""
