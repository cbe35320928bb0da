"""Prints the expressions that Python evaluates at the call: shapes, defaults and conditions."""

from codegen.emit.code import Code, fill, group, number
from codegen.emit.names import Names
from codegen.ir.maths import Apply, Cast, Const, Expr, Symbol, Tensor, TypeIs
from codegen.ir.operators import spellings
from codegen.ir.types import STORED, Type

TORCH_TYPES = {name: f"torch.{row.torch}" for name, row in STORED.items() if row.torch}

_FORMS = spellings(lambda row: row.python)
# Python raises where these give inf or NaN, so they go through torch.
_RAISING = {"div", "floordiv", "mod", "pow"}
_TORCH_NAMES = {"floordiv": "floor_divide", "mod": "remainder"}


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
                if dtype == "f32" or value.dtype in ("i32", "i64"):
                    return self.code(value)
                return fill("int({0})", self.code(value))
            case Cast(type=type, value=value):
                return fill("torch.tensor({0}).to({1}).item()", self.code(value), self.dtype(type))
            case Apply(op=op, args=args):
                codes = [self.code(arg) for arg in args]
                if op in _FORMS and not (node.dtype == "f32" and op in _RAISING):
                    return fill(_FORMS[op], *codes)
                return Code(f'_real("{_TORCH_NAMES.get(op, op)}", {", ".join(map(str, codes))})')
        raise AssertionError(f"{node} is not known at the call")

    def shape(self, tensor: Tensor) -> str:
        return group([self.code(size).text for size in tensor.shape])

    def dtype(self, type: Type) -> str:
        """The torch dtype of a tensor that the op makes."""
        if type.generic:
            return self.names[type.name]
        return "_fp8(_device)" if type.name == "fp8" else TORCH_TYPES[type.name]
