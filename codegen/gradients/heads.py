"""Gives each head of a group a gradient of its own for what the group shares, and then adds them.

All of a chunk's gradients then lie on one grid, where they share their loads and products.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from codegen.gradients.accounts import indices_of
from codegen.gradients.derive import derive
from codegen.gradients.pieces import Workshop
from codegen.ir.build import apply, chain, known, load
from codegen.ir.maths import Apply, Expr, Index, Kernel, Load, Store, Symbol, Tensor
from codegen.ir.walk import find, map_kernel, rewriter, roots, stores
from codegen.passes.unwanted import only_when


@dataclass(frozen=True)
class _Shared:
    """An input that is only read at `head // size` along `dim`. `each` has a copy for each head."""

    tensor: Tensor
    dim: int
    size: Expr
    each: Tensor

    def at(self, subscripts: tuple[Expr, ...]) -> Load:
        group = apply("floordiv", subscripts[self.dim], self.size)
        return load(self.tensor, *_with(subscripts, self.dim, group))

    @property
    def is_alone(self) -> Expr:
        """Whether each group has one head."""
        counts = (x.shape[self.dim] for x in (self.tensor, self.each))
        return apply("and", apply("eq", *counts), apply("eq", self.size, 1))


def derive_by_heads(
    shop: Workshop, seeds: Mapping[Tensor, Tensor], results: Mapping[Tensor, Tensor]
) -> list[Tensor]:
    """As `derive` does."""
    op, parts = shop.op, dict[Tensor, Tensor]()
    groups = [x for x in (_shared(shop, tensor) for tensor in results) if x]
    for group in groups:
        result, copy = results[group.tensor], group.each
        name = shop.name(f"{result.name}_each")
        parts[copy] = Tensor(name, "tmp", copy.type, copy.shape, when=result.when)
    by_input, by_copy = {x.tensor: x for x in groups}, {x.each: x for x in groups}

    def copied(node: Expr) -> Expr:
        if not (isinstance(node, Load) and (group := by_input.get(node.tensor))):
            return node
        head = node.subscripts[group.dim].operands[0]
        return load(group.each, *_with(node.subscripts, group.dim, head))

    def restored(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in by_copy:
            return by_copy[node.tensor].at(node.subscripts)
        return node

    kernels = tuple(map_kernel(x, rewriter(copied)) for x in op.kernels)
    shop.op = replace(op, tensors=(*op.tensors, *by_copy), kernels=kernels)
    wanted = {x: y for x, y in results.items() if x not in by_input} | parts
    made = dict(zip(wanted, derive(shop, seeds, wanted), strict=True))
    for piece in shop.pieces:
        piece.kernel = map_kernel(piece.kernel, rewriter(restored))
    for group in groups:
        made[group.tensor] = _added_up(shop, group, made[group.each], results[group.tensor])
    shop.op = op
    return [made[x] for x in results]


def _shared(shop: Workshop, tensor: Tensor) -> _Shared | None:
    loads = [x for k in shop.op.kernels for x in find(Load, *roots(k)) if x.tensor == tensor]
    chunked = all((x.origin or x.name) in shop.chunked for x in shop.op.kernels)
    if not chunked or shop.slots or tensor.listed:
        return None
    for dim, extent in enumerate(tensor.shape):
        forms = {_grouping(x.subscripts[dim]) for x in loads}
        form = forms.pop() if len(forms) == 1 else None
        if form and not any(x.kind == "dynamic" for x in find(Symbol, extent, *form)):
            shape = _with(tensor.shape, dim, form[0])
            each = replace(tensor, name=shop.name(f"{tensor.name}_each"), shape=shape)
            return _Shared(tensor, dim, form[1], each)
    return None


def _grouping(at: Expr) -> tuple[Expr, Expr] | None:
    """How many heads there are in all, and in a group."""
    match at:
        case Apply(op="floordiv", args=(Index(role="parallel", by=None) as head, size)):
            if size.sized and head.fixed and known(head.lo) == 0:
                return head.hi, size
    return None


def _added_up(shop: Workshop, group: _Shared, parts: Tensor, result: Tensor) -> Tensor:
    """Groups of one head store straight to the result."""
    others = apply("not", group.is_alone)
    parts = replace(parts, when=chain("and", [*filter(None, [parts.when]), others], True))
    for piece in shop.pieces:
        if own := [x for x in stores(piece.kernel) if x.tensor.name == parts.name]:
            body = [replace(x, tensor=parts) for x in own]
            body += [replace(x, tensor=result, when=group.is_alone) for x in own]
            piece.kernel = replace(piece.kernel, body=tuple(body))
    if group.each.name in shop.unordered:
        shop.unordered ^= {group.each.name, group.tensor.name}
    shop.tensors.append(parts)
    at = indices_of(group.each, untiled=group.dim)
    copy = replace(group.each, role="out")
    kernel = Kernel("heads", at, (Store(copy, at, group.at(at)),), span=group.tensor.span)
    shop.op = replace(shop.op, tensors=(group.tensor, copy), kernels=(kernel,))
    first = len(shop.pieces)
    (made,) = derive(shop, {copy: parts}, {group.tensor: result})
    for piece in shop.pieces[first:]:
        piece.kernel = replace(only_when(piece.kernel, {}, also=(others,)), guard=others)
    return replace(made, zeroed=made.zeroed or parts.zeroed)


def _with(parts: tuple[Expr, ...], dim: int, part: Expr) -> tuple[Expr, ...]:
    return *parts[:dim], part, *parts[dim + 1 :]
