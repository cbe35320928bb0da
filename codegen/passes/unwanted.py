"""Leaves out the work that only an absent tensor needs.

Before:
    in  x: f32[M]
    in  want: bool
    tmp t: f32[M]
    out y: f32[M] when want
    kernel first {
      parallel m in M {
        t[m] = x[m] * 2
      }
    }
    kernel second {
      parallel m in M {
        y[m] = t[m]
      }
    }

After:
    kernel first:
      parallel m in M
      only when want
      t[m] = x[m] * 2.0
    kernel second:
      parallel m in M
      only when want
      y[m] = t[m]
"""

from collections.abc import Mapping
from dataclasses import replace

from codegen.ir.build import chain, known
from codegen.ir.demand import Tests, conditions_of, demands, launched
from codegen.ir.maths import For, Kernel, Statement, Store, Tensor
from codegen.ir.op import Op
from codegen.ir.walk import flatten


def unwanted(op: Op) -> Op:
    """Guarantees that a kernel's guard and a store's `when` hold all that the options say of
    whether the store matters. What all the stores share is in the guard alone."""
    wanted = demands(op)

    def guarded(kernel: Kernel) -> Kernel:
        certain = launched(kernel, wanted)
        tests = [*filter(None, [kernel.guard]), *certain]
        kernel = only_when(kernel, wanted, certain=certain)
        return replace(kernel, guard=chain("and", tests, True) if tests else None)

    return replace(op, kernels=tuple(map(guarded, op.kernels)))


def only_when(
    kernel: Kernel, wanted: Mapping[Tensor, Tests], also: Tests = (), certain: Tests = ()
) -> Kernel:
    """Gives each store's `when` what `wanted` demands of it and `also`, less what is `certain`."""

    def guard(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, body=tuple(map(guard, statement.body)))
        if isinstance(statement, Store) and (tests := [*conditions_of(statement, wanted), *also]):
            tests[:0] = flatten("and", statement.when) if statement.when else []
            kept = [x for x in dict.fromkeys(tests) if x not in certain and known(x) is not True]
            return replace(statement, when=chain("and", kept, True) if kept else None)
        return statement

    return replace(kernel, body=tuple(map(guard, kernel.body)))
