"""Prints the expressions that Python evaluates at the call: shapes, defaults and conditions."""

from codegen.emit.code import Code, applied, fill, group, number
from codegen.emit.names import Names
from codegen.ir.bounds import may_be_zero
from codegen.ir.codes import held_shape, is_coded
from codegen.ir.maths import Apply, Cast, Const, Expr, Symbol, Tensor, TypeIs
from codegen.ir.operators import spellings
from codegen.ir.types import STORED, Type
from codegen.ir.walk import flatten

TORCH_TYPES = {name: f"torch.{row.torch}" for name, row in STORED.items() if row.torch}

_FORMS = spellings(lambda row: row.python)
# Python raises where these give inf or NaN, so they go through torch.
_RAISING = {"div", "floordiv", "mod", "pow"}
_TORCH_NAMES = {"floordiv": "floor_divide", "mod": "remainder"}
_BY_ANY = {"floordiv": "_divide({0}, {1})", "mod": "_modulo({0}, {1})"}  # these take a divisor of 0


def is_real(node: Expr) -> bool:
    """Whether the host has torch work an operator out, which gives a float."""
    if not isinstance(node, Apply):
        return False
    return node.op not in _FORMS or node.dtype == "f32" and node.op in _RAISING


class Host:
    """Prints in a function where sizes, generic types and `_device` are local variables."""

    def __init__(self, names: Names) -> None:
        self.names = names

    def code(self, node: Expr) -> Code:
        match node:
            case Const(value=value):
                return number(value)
            case Symbol(name=name):
                return Code(self.names[name])
            case TypeIs(type=type, option="fp8"):
                return fill("{0} in _FP8", self.names[type.name])
            case TypeIs(type=type, option=option):
                return fill("{0} == {1}", self.names[type.name], TORCH_TYPES[option])
            case Cast(dtype=dtype, type=type, value=value) if type.options == (dtype,):
                if dtype == value.dtype == "i32":
                    return fill("({0} + 2**31) % 2**32 - 2**31", self.code(value))
                if dtype == "f32" or value.dtype in ("i32", "i64"):
                    return self.code(value)
                return fill("int({0})", self.code(value))
            case Cast(type=type, value=value):
                return fill("torch.tensor({0}).to({1}).item()", self.code(value), self.dtype(type))
            case Apply(op="min" | "max" as op):
                return Code(f"{op}({', '.join(self.code(x).text for x in flatten(op, node))})")
            case Apply(op=op, args=args):
                codes = [self.code(arg) for arg in args]
                if op == "cdiv" and node.dtype == "f32":
                    return fill('-_real("floor_divide", -{0}, {1})', *codes)
                if op in _BY_ANY and node.dtype != "f32" and may_be_zero(args[1]):
                    return fill(_BY_ANY[op], *codes)
                if not is_real(node):
                    return fill(_FORMS[op], *codes)
                return Code(f'_real("{_TORCH_NAMES.get(op, op)}", {", ".join(map(str, codes))})')
        raise AssertionError(f"{node} is not known at the call")

    def written(self, node: Expr) -> Code:
        """For a reader: as a spec has it."""
        if not isinstance(node, Apply):
            return self.code(node)
        return applied(node.op, [self.written(arg) for arg in node.args])

    def shape(self, tensor: Tensor) -> str:
        return group([self.code(size).text for size in held_shape(tensor)])

    def allocated(self, tensor: Tensor, absent: tuple[int, ...]) -> str:
        """The shape of a tensor that the op makes, and `absent` in its place where it is."""
        if tensor.when is None or not absent:
            return self.shape(tensor)
        return fill(
            "{0} if {1} else {2}", self.shape(tensor), self.code(tensor.when), str(absent)
        ).text

    def dtype(self, type: Type) -> str:
        """The torch dtype of a tensor that the op makes."""
        if type.generic:
            return self.names[type.name]
        return "_fp8(_device)" if type.name == "fp8" else TORCH_TYPES[type.name]

    def kind(self, type: Type, otherwise: str = "") -> str:
        """A type's name where the call's is a coded one, and else `otherwise` or its dtype."""
        plain = otherwise or self.dtype(type)
        tests = [f" if {self.code(test)} else {plain}" for test in is_coded(type)]
        return f'"{type.coded}"{"".join(tests)}' if type.coded else plain
