"""Prints the Math IR's expressions as PyTorch, in terms of the helpers in the template."""

from collections.abc import Iterator
from contextlib import contextmanager

from codegen.emit.code import Code, fill
from codegen.emit.host import Host, is_real
from codegen.emit.names import Names
from codegen.emit.reference.layout import Layout, is_number
from codegen.emit.reference.products import as_product
from codegen.ir.build import known
from codegen.ir.maths import Apply, Cast, Expr, Index, Load, Over, Solve
from codegen.ir.operators import OPERATORS, spellings
from codegen.ir.ranges import range_of
from codegen.ir.types import Type
from codegen.ir.walk import find

_FORMS = spellings(lambda row: row.torch)
_NEED_TENSORS = {"min", "max", "shift_left"}
_EMPTY = {
    ("max", "i32"): "-(2**31)",
    ("min", "i32"): "2**31 - 1",
    ("max", "i64"): "-(2**63)",
    ("min", "i64"): "2**63 - 1",
}
_LONGEST_INLINE = 72


class Values:
    """Gives the code of a node, after appending to `lines` the assignments that it needs."""

    def __init__(self, layout: Layout, names: Names, wanted: dict[Expr, str]) -> None:
        self.layout, self.names, self.host = layout, names, Host(names)
        self.lines: list[str] = []
        self.bound: dict[Expr, str] = {}  # what is assigned at this point in the code
        self._wanted = wanted
        self._given: dict[Expr, str] = {}
        self._indent = ""

    def line(self, text: str) -> None:
        self.lines.append(self._indent + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """An indented block. What it assigns is forgotten afterwards, as it may never run."""
        self.line(head)
        outer, count = (self._indent, dict(self.bound)), len(self.lines)
        self._indent += "    "
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[count:]):
            self.line("pass")
        self._indent, self.bound = outer

    def name(self, node: Expr, wanted: str) -> str:
        """Binds `node` to its variable, which is the same one in every block."""
        if node not in self._given:
            self._given[node] = self.names.fresh(wanted)
        self.bound[node] = self._given[node]
        return self._given[node]

    def code(self, node: Expr, whole: bool = False) -> Code:
        """With `whole`, the code is most of a statement, so it is not named for being long."""
        if node in self.bound:
            return Code(self.bound[node])
        code = self._spell(node)
        long = len(code.text) > _LONGEST_INLINE and not whole
        shared = self.layout.uses[node] > 1 and not _is_short(node)
        if not (isinstance(node, Index) or node in self._wanted or shared or long):
            return code
        name = self.name(node, self._wanted.get(node) or _describe(node))
        self.line(f"{name} = {code}")
        return Code(name)

    def tensor(self, node: Expr, whole: bool = False) -> Code:
        code = self.code(node, whole)
        return fill("_tensor({0})", code) if is_number(node) else code

    def subscripts(self, subscripts: tuple[Expr, ...]) -> str:
        return ", ".join(self.code(subscript).text for subscript in subscripts) or "()"

    def _spell(self, node: Expr) -> Code:
        if is_number(node):
            code = self.host.code(node)
            maybe_int = node.dtype == "f32" and find(Cast, node) and not is_real(node)
            return fill("float({0})", code) if maybe_int else code
        match node:
            # A quotient in f64 may lie just short of the whole number that it is in f32.
            case Apply(op="floor" | "round" as op, args=(Apply(op="div") as quotient,)):
                return fill(_FORMS[op], self._in_f32(quotient))
            case Cast(dtype="i32" | "i64", type=type, value=Apply(op="div") as quotient):
                return self._cast(self._in_f32(quotient), type)
            case Index(lo=lo, hi=hi):
                return Code(f"_axis({self.layout.dims[node]}, {self.code(lo)}, {self.code(hi)})")
            case Load(tensor=tensor, subscripts=subscripts):
                return Code(f"{self.names[tensor.name]}[{self.subscripts(subscripts)}]")
            case Cast(type=type, value=value):
                return self._cast(self.code(value), type)
            case Apply(op=op, args=args):
                operand = self.tensor if op in _NEED_TENSORS else self.code
                return fill(_form(node), *map(operand, args))
            case Over():
                return self._over(node)
        raise AssertionError(f"{node} has no value here")

    def _cast(self, code: Code, type: Type) -> Code:
        return Code(f"{'_recode' if type.coded else '_cast'}({code}, {self.host.kind(type)})")

    def _in_f32(self, node: Expr) -> Code:
        return Code(f"_cast({self.code(node)}, torch.float32)")

    def _over(self, node: Over) -> Code:
        axis = self.code(node.axis)
        if product := as_product(node):
            return Code(f"_dot({axis}, {', '.join(self.code(x).text for x in product.operands)})")
        operands = (node.axis, node.body, *node.row.operands) if isinstance(node, Solve) else None
        arguments = [self.code(operand).text for operand in operands or node.operands]
        if (node.op, node.dtype) in _EMPTY and not range_of(node.body).is_i32:
            # Its terms may lie beyond the value that it has when it is empty.
            found = f"_{node.op}({', '.join(arguments)}, empty={_EMPTY[node.op, 'i64']})"
            return Code(f"_where({axis}.length > 0, {found}, {_EMPTY[node.op, node.dtype]})")
        elif (node.op, node.dtype) in _EMPTY:
            arguments.append(f"empty={_EMPTY[node.op, node.dtype]}")
        return Code(f"_{node.op}({', '.join(arguments)})")


def _form(node: Apply) -> str:
    """Integer division by what may be 0 goes through a helper, since torch would raise."""
    if node.op == "mod" and node.dtype == "f32":
        return "_float_remainder({0}, {1})"
    if node.op in ("floordiv", "mod") and node.dtype != "f32" and known(node.args[1]):
        return f"{{0}} {OPERATORS[node.op].symbol} {{1}}"
    return _FORMS[node.op]


def _is_short(node: Expr) -> bool:
    """Whether repeating the node reads better than naming it."""
    if isinstance(node, Load):
        return all(isinstance(x, Index) or is_number(x) for x in node.subscripts)
    return is_number(node)


def _describe(node: Expr) -> str:
    match node:
        case Index(name=name):
            return name
        case Load(tensor=tensor):
            return f"{tensor.name}_at"
        case Over(op=op, axis=axis):
            return f"{op}_{axis.name}"
    return "value"
