"""What the linker knows of the file that it completes. A test of these is decided as it links.

The values here hold when the run-time code is imported as it stands, with every branch in place.
"""

_HAS_LISTS = True  # a tensor may be given as a list of its slices
_HAS_INOUT = True
_HAS_MEMBERS = True  # a list is updated in place, or holds tensors of any shapes
_HAS_ABSENT = True  # an argument or a result may be None
_HAS_CHECKS = True  # a loaded subscript may be out of range
_HAS_INTEGERS = True  # among the scalar arguments
_HAS_PRODUCTS = True
_HAS_PIPELINES = True  # a kernel has a second form, in Gluon
_HAS_BLOCKS = True  # the copy engine may load a tile
_HAS_COPIES = True  # or Helion may ask it to
_HAS_CODES = True  # a tensor may have one of torch's own dtypes for fp4 and e8m0
_HAS_GRADIENTS = True
_IN_SEQUENCE = True  # each op in the file has several kernels
_OVERLAPS = True  # or one has a wide form
_CALLS_LIBRARY = True  # such as aiter
_IS_SUBMISSION = False
_MODES: tuple[str, ...] = ("f16", "bf16", "i8", "fp8", "tf32", "bf16x3")  # of its products
_USED: tuple[str, ...] = ("_argtop",)  # the run-time names that the templates' own code reads
_LACKING: dict[str, str] = {}  # features that an edited template cannot express, and the error
_OP_NAME = "op"
_GRADED = "x"  # the inputs that get gradients
_PREPARE = "prepare"  # the function that lays weights out for aiter
