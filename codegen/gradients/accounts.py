"""Gathers the shares of each tensor's gradient, and decides how they are added up."""

from dataclasses import dataclass, field, replace
from itertools import combinations

from codegen.gradients.addresses import are_apart
from codegen.gradients.flows import inside
from codegen.gradients.pieces import Piece, Workshop
from codegen.gradients.placing import Share
from codegen.ir.build import apply, chain, const, convert, load, scan
from codegen.ir.maths import Expr, Index, Kernel, Load, Store, Tensor
from codegen.ir.op import gradient_name
from codegen.ir.types import TYPES, Type

_F32 = TYPES["f32"]

Shares = list[tuple[Share, Piece]]


@dataclass
class Account:
    """Each share has its place among the pieces, and gets its store once all are known."""

    shop: Workshop
    tensor: Tensor
    shares: Shares = field(default_factory=list)
    total: Tensor | None = None

    def add(self, share: Share, source: Kernel) -> None:
        name = f"{source.name}_{gradient_name(self.tensor.name)}"
        kernel = Kernel(name, share.parallel, (), share.positions, span=source.span)
        self.shares.append((share, self.shop.add(kernel, source.name, bool(share.around))))

    def read(self, subscripts: tuple[Expr, ...]) -> Expr | None:
        """For a tensor that the op makes. No share may come later."""
        if len(self.shares) == 1 and (source := _copied(self.shares[0][0], subscripts)):
            return source
        if self.shares and self.total is None:
            narrow = _are_direct(self.shares) and self.tensor.type.may_be_half
            type = self.tensor.type if narrow else _F32
            self.total = self._tmp(type, self.tensor.when, self.shares)
            self._fill(self.total, self.shares)
        return load(self.total, *subscripts) if self.total else None

    def close(self, result: Tensor) -> Tensor:
        """Leaves the sum in a result, and returns that as it must be declared."""
        if self.tensor.sizes:
            self._flatten(self.tensor.sizes, result)
        shares, last = self.shares, self.shares[-1][0] if self.shares else None
        if shares and (_are_direct(shares) or result.type == _F32):
            result = replace(result, zeroed=not self._starts_whole(shares))
            self._fill(result, shares)
            return result
        if not (last and last.covers):
            self.add(_whole(result), Kernel("finish", (), (), span=self.tensor.span))
        (last, piece), value = shares[-1], shares[-1][0].value
        if shares[:-1]:
            once = len(shares) == 2 and shares[0][0].exclusive and self.shop.chunked
            narrow = once and result.type.may_be_half
            total = self._tmp(result.type if narrow else _F32, result.when, shares[:-1])
            self._fill(total, shares[:-1])
            earlier = load(total, *last.subscripts)
            value = earlier if value is const(0.0) else apply("add", earlier, value)
        _store(piece, Store(result, last.subscripts, value), last)
        return result

    def _flatten(self, sizes: Tensor, result: Tensor) -> None:
        """The gradients of a list of any shapes lie end to end."""
        shop, zero = self.shop, convert(const(0), sizes.shape[0].dtype)
        starts = shop.tmp(f"{self.tensor.name}_starts", TYPES["i64"], sizes.shape)
        each = Index(zero.dtype, "e", "axis", 0, zero, sizes.shape[0])
        size = convert(load(sizes, each), "i64")
        store = Store(starts, (each,), apply("sub", scan("cumsum", each, size), size))
        shop.pieces.insert(0, Piece(Kernel(starts.name, (), (store,)), "", alone=True))
        for n, (share, piece) in enumerate(self.shares):
            member, at = share.subscripts
            tests = inside(replace(self.tensor, when=None), share.subscripts)
            place = apply("add", load(starts, member), at)
            place = apply("where", chain("and", tests, True), place, -1) if tests else place
            self.shares[n] = replace(share, subscripts=(place,)), piece
        self.tensor = replace(result, name=self.tensor.name)

    def _starts_whole(self, shares: Shares) -> bool:
        """Whether the first share sets every element that is read, and none adds to it."""
        prepared = len(shares) == 1 and self.tensor in self.shop.prepared
        return (shares[0][0].covers or prepared) and _are_direct(shares)

    def _tmp(self, type: Type, when: Expr | None, shares: Shares) -> Tensor:
        name = self.shop.name(f"{gradient_name(self.tensor.name)}_sum")
        zeroed = not self._starts_whole(shares)
        made = Tensor(name, "tmp", type, self.tensor.shape, zeroed, when=when)
        self.shop.tensors.append(made)
        return made

    def _fill(self, total: Tensor, shares: Shares) -> None:
        direct = _are_direct(shares)
        for n, (share, piece) in enumerate(shares):
            adds = not (direct or n == 0 and share.exclusive)
            _store(piece, Store(total, share.subscripts, share.value, adds), share)
            if adds and not share.exclusive:
                self.shop.unordered.add(self.tensor.name)


def _copied(share: Share, subscripts: tuple[Expr, ...]) -> Load | None:
    """An element of a share that only copies another tensor, from there."""
    source, places = share.value, dict(zip(share.subscripts, subscripts, strict=True))
    if not (share.covers and isinstance(source, Load) and places.keys() >= {*source.subscripts}):
        return None
    return load(source.tensor, *(places[x] for x in source.subscripts))


def _are_direct(pairs: Shares) -> bool:
    """Whether no element gets two values."""
    shares = [share for share, _ in pairs]
    apart = (are_apart(a.subscripts, b.subscripts) for a, b in combinations(shares, 2))
    return all(share.exclusive for share in shares) and all(apart)


def _store(piece: Piece, store: Store, share: Share) -> None:
    store = replace(store, span=piece.kernel.span)
    piece.kernel = replace(
        piece.kernel, body=tuple(share.around(store) if share.around else [store])
    )


def indices_of(tensor: Tensor, untiled: int | None = None) -> tuple[Index, ...]:
    """A grid over all its elements, with tiles along its last two dimensions but `untiled`."""
    tiled = [n for n in range(len(tensor.shape)) if n != untiled][-2:]
    indices = (
        Index(size.dtype, f"i{n}", "parallel", n, convert(const(0), size.dtype), size)
        for n, size in enumerate(tensor.shape)
    )
    return tuple(replace(x, by="auto") if x.order in tiled else x for x in indices)


def _whole(tensor: Tensor) -> Share:
    """Zeros for every element."""
    indices = indices_of(tensor)
    return Share(indices, (), indices, const(0.0), exclusive=True, covers=True)
