"""Bounds on a spec. They keep every stage fast and within Python's stack, whatever the text."""

CHARACTERS = 256 * 1024  # in a spec and the files that it uses
FILES = 64  # that a spec uses
WORD = 100  # characters in a name or a number
BLOCKS = 16  # braces open at once
NESTING = 100  # brackets open at once, and operands within operands, through defs
DEPTH = 400  # operations on the longest path through a value, through names and defs
TERMS = 4096  # parts of a def, a sum, a product or an expression of sizes, once written out
RANK = 16  # dimensions of a tensor
INDICES = 100  # indices and axes in a kernel
WORK = 200_000  # steps to check a file
ERRORS = 100  # reported for a file
