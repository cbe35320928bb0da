"""Rewrites of the Math IR. Each takes a checked op and returns one that means the same."""

from collections.abc import Callable

from codegen.ir.op import Op
from codegen.passes.canonicalise import canonicalise
from codegen.passes.contract import contract
from codegen.passes.expand import expand
from codegen.passes.groups import groups
from codegen.passes.halves import halves
from codegen.passes.moves import moves
from codegen.passes.online import online
from codegen.passes.pack import pack
from codegen.passes.positions import positions
from codegen.passes.quantiles import quantiles
from codegen.passes.ranks import ranks
from codegen.passes.serialise import serialise
from codegen.passes.shortlists import shortlists
from codegen.passes.solves import solves
from codegen.passes.split import split
from codegen.passes.stage import stage
from codegen.passes.unpack import unpack
from codegen.passes.unwanted import unwanted

PASSES: tuple[Callable[[Op], Op], ...] = (
    canonicalise,
    ranks,  # before split, which can share out the maximum that an argmax becomes
    online,  # after canonicalise, which brings a softmax out to the sum over its axis
    moves,  # after online, which leaves of a softmax only what it can move
    solves,
    shortlists,  # before split, which can share out the one pass that it leaves
    quantiles,
    positions,
    split,  # before contract, so that it meets plain sums only
    pack,  # after split, which shares out only what has a fixed place
    contract,
    serialise,
    stage,  # after the passes that change tiles
    unwanted,  # after the passes that add kernels and `tmp`s, or that a guard would hold back
    halves,
    groups,  # before unpack, so that a scale is decoded once for its group
    unpack,
    expand,  # last: it hides `exp` and `**` from anything that would look for them
)
