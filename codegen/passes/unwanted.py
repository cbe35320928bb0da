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
      t[m] = x[m] * 2.0 when want
    kernel second:
      parallel m in M
      only when want
      y[m] = t[m] when want
"""

from dataclasses import replace

from codegen.ir.build import chain
from codegen.ir.demand import conditions_of, demands, launched
from codegen.ir.maths import For, Kernel, Statement, Store
from codegen.ir.op import Op
from codegen.ir.walk import flatten


def unwanted(op: Op) -> Op:
    """Guarantees that a store's `when` holds all that the options say of whether it matters, and
    that a kernel none of whose stores matter is not launched."""
    wanted = demands(op)

    def guard(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return replace(statement, body=tuple(map(guard, statement.body)))
        if isinstance(statement, Store) and (tests := conditions_of(statement, wanted)):
            own = flatten("and", statement.when) if statement.when else []
            return replace(statement, when=chain("and", dict.fromkeys([*own, *tests]), True))
        return statement

    def guarded(kernel: Kernel) -> Kernel:
        tests = [*filter(None, [kernel.guard]), *launched(kernel, wanted)]
        whole = chain("and", tests, True) if tests else None
        return replace(kernel, body=tuple(map(guard, kernel.body)), guard=whole)

    return replace(op, kernels=tuple(map(guarded, op.kernels)))
