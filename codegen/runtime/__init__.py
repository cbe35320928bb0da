"""The code that generated files run. `emit/link.py` copies into each file what it uses.

Generating reads these modules as text, and imports only `printed`. See docs/runtime.md.
"""
