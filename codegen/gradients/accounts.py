"""Gathers the shares of each tensor's gradient, and decides how they are added up."""

from dataclasses import dataclass, field, replace
from itertools import combinations

from codegen.gradients.addresses import are_apart
from codegen.gradients.flows import inside
from codegen.gradients.pieces import Piece, Workshop
from codegen.gradients.placing import Share
from codegen.ir.build import apply, chain, const, convert, load, scan
from codegen.ir.maths import Expr, Index, Kernel, Store, Tensor
from codegen.ir.op import gradient_name
from codegen.ir.types import TYPES, Type

_F32 = TYPES["f32"]


@dataclass
class Account:
    """Each share has its place among the pieces, and gets its store once all are known."""

    shop: Workshop
    tensor: Tensor
    shares: list[tuple[Share, Piece]] = field(default_factory=list)
    total: Tensor | None = None

    def add(self, share: Share, source: Kernel) -> None:
        name = f"{source.name}_{gradient_name(self.tensor.name)}"
        kernel = Kernel(name, share.parallel, (), share.positions, span=source.span)
        self.shares.append((share, self.shop.add(kernel, source.name)))

    def read(self, subscripts: tuple[Expr, ...]) -> Expr | None:
        """For a tensor that the op makes. No share may come later."""
        if self.shares and self.total is None:
            narrow = self._is_direct and self.tensor.type.may_be_half
            self.total = self._tmp(self.tensor.type if narrow else _F32, self.tensor.when)
            self._fill(self.total, self.shares, self._is_direct)
        return load(self.total, *subscripts) if self.total else None

    def close(self, result: Tensor) -> Tensor:
        """Leaves the sum in a result, and returns that as it must be declared."""
        if self.tensor.sizes:
            self._flatten(self.tensor.sizes, result)
        shares, last = self.shares, self.shares[-1][0] if self.shares else None
        if shares and (self._is_direct or result.type == _F32):
            result = replace(result, zeroed=not self._starts_whole(self._is_direct))
            self._fill(result, shares, self._is_direct)
            return result
        if not (last and last.covers):
            self.add(_whole(result), Kernel("finish", (), (), span=self.tensor.span))
        (last, piece), value = shares[-1], shares[-1][0].value
        if shares[:-1]:
            total = self._tmp(_F32, result.when)
            self._fill(total, shares[:-1], direct=False)
            earlier = load(total, *last.subscripts)
            value = earlier if value is const(0.0) else apply("add", earlier, value)
        _store(piece, Store(result, last.subscripts, value))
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

    @property
    def _is_direct(self) -> bool:
        """Whether no element gets two values."""
        shares = [share for share, _ in self.shares]
        apart = (are_apart(a.subscripts, b.subscripts) for a, b in combinations(shares, 2))
        return all(share.exclusive for share in shares) and all(apart)

    def _starts_whole(self, direct: bool) -> bool:
        """Whether the first share sets every element, and none adds to it."""
        return self.shares[0][0].covers and direct

    def _tmp(self, type: Type, when: Expr | None) -> Tensor:
        name = self.shop.name(f"{gradient_name(self.tensor.name)}_sum")
        zeroed = not self._starts_whole(self._is_direct)
        made = Tensor(name, "tmp", type, self.tensor.shape, zeroed, when=when)
        self.shop.tensors.append(made)
        return made

    def _fill(self, total: Tensor, shares: list[tuple[Share, Piece]], direct: bool) -> None:
        for n, (share, piece) in enumerate(shares):
            adds = not (direct or n == 0 and share.exclusive)
            _store(piece, Store(total, share.subscripts, share.value, adds))
            if adds and not share.exclusive:
                self.shop.unordered.add(self.tensor.name)


def _store(piece: Piece, store: Store) -> None:
    piece.kernel = replace(piece.kernel, body=(replace(store, span=piece.kernel.span),))


def _whole(tensor: Tensor) -> Share:
    """Zeros for every element."""
    indices = [
        Index(size.dtype, f"i{n}", "parallel", n, convert(const(0), size.dtype), size)
        for n, size in enumerate(tensor.shape)
    ]
    indices[-2:] = [replace(index, by="auto") for index in indices[-2:]]
    return Share(tuple(indices), (), tuple(indices), const(0.0), exclusive=True, covers=True)
