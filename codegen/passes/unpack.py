"""Spells the coded types in bytes and bits.

Before:
    in  x: i4[M]
    out y: fp4[M]
    kernel k {
      parallel m in M by 64 {
        y[m] = x[m]
      }
    }

After:
    kernel k:
      parallel m in M by 64
      y[m per 2] = Encoded(to_fp4(f32((Unpacked(i4, m per 2, x[m per 2]) & 15 ^ 8) - 8)), m per 2)
"""

from dataclasses import replace

from codegen.ir.build import apply, convert
from codegen.ir.codes import Byte, Encoded, Unpacked, is_coded
from codegen.ir.maths import Apply, Cast, Expr, For, Kernel, Load, Statement, Store
from codegen.ir.multiples import Multiples
from codegen.ir.op import Op
from codegen.ir.types import Type
from codegen.ir.walk import map_kernel, rewriter
from codegen.passes.halves import pairs_of, power_of
from codegen.passes.stage import whole_bytes


def unpack(op: Op) -> Op:
    """Requires stores of whole bytes. Guarantees that only a Byte loads a coded type, that only an
    Encoded is stored to one, and that no cast rounds to one. For a generic type, any other load,
    store or cast stands for its other options."""
    multiples = Multiples.of(op)

    def rule(node: Expr) -> Expr:
        if isinstance(node, Cast) and (code := node.type.coded):
            return _either(node.type, _decoded(code, _encoded(code, node.value)), node)
        if isinstance(node, Load) and not isinstance(node, Byte) and node.tensor.type.coded:
            return _either(node.tensor.type, _loaded(node, multiples), node)
        return node

    kernels = (map_kernel(kernel, rewriter(rule)) for kernel in op.kernels)
    return replace(op, kernels=tuple(replace(k, body=_body(k.body, k, multiples)) for k in kernels))


def _either(type: Type, coded: Expr, plain: Expr) -> Expr:
    coded = convert(coded, plain.dtype)
    return next((apply("where", test, coded, plain) for test in is_coded(type)), coded)


def _loaded(load: Load, multiples: Multiples) -> Expr:
    tensor, code = load.tensor, str(load.tensor.type.coded)
    if not tensor.type.packed:
        return power_of(load, multiples)
    if found := pairs_of(load, multiples):
        return _decoded(code, apply("bit_and", Unpacked("i32", *found, code), 15))
    *outer, last = load.subscripts
    byte = Byte("i32", tensor, (*outer, apply("floordiv", last, 2)))
    shifted = apply("shift_right", byte, apply("mul", apply("bit_and", last, 1), 4))
    return _decoded(code, apply("bit_and", shifted, 15))


def _decoded(code: str, bits: Expr) -> Expr:
    if code == "i4":
        return apply("sub", apply("bit_xor", bits, 8), 8)
    return bits if code == "u4" else Apply("f32", f"from_{code}", (bits,))


def _encoded(code: str, value: Expr) -> Expr:
    match value:
        case _ if code in ("i4", "u4"):
            return apply("bit_and", convert(value, "i32"), 15)
        case Apply(op=op, args=(bits,)) if op == f"from_{code}":
            return bits
        # A GPU's quotient can be an ulp off, and quotients often lie just on a step.
        case Apply(op="div", args=(_, by)) if getattr(by, "op", "") != "from_e8m0":
            value = replace(value, op="exact_div")
    return Apply("i32", f"to_{code}", (convert(value, "f32"),))


def _body(
    body: tuple[Statement, ...], kernel: Kernel, multiples: Multiples
) -> tuple[Statement, ...]:
    done: list[Statement] = []
    for statement in body:
        if isinstance(statement, For):
            done.append(replace(statement, body=_body(statement.body, kernel, multiples)))
        elif isinstance(statement, Store) and (code := statement.tensor.type.coded):
            at, pairs = statement.subscripts, None
            if statement.tensor.type.packed:
                found = whole_bytes(statement, kernel, multiples)
                assert found, f"a store to {statement.tensor.name} was not staged"
                at, pairs = (*at[:-1], found[1]), found[0]
            value = Encoded("i32", _encoded(code, statement.value), pairs)
            done.append(replace(statement, subscripts=at, value=value))
            done += [replace(statement, comment="")] if is_coded(statement.tensor.type) else []
        else:
            done.append(statement)
    return tuple(done)
