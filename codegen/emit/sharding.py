"""An op's sharding rules, as the run-time code reads them."""

from dataclasses import dataclass

from codegen.emit.host import Host
from codegen.ir.build import chain
from codegen.ir.maths import Tensor
from codegen.ir.op import Op, Scalar
from codegen.plan.sharding import PARTS, Rule, sharding


@dataclass(frozen=True)
class ShardRule:
    sizes: str
    marks: tuple[int | str | None, ...]  # for each argument, and then each result
    needs_equal: bool
    condition: str  # empty if it always fits


def shard_rules(op: Op, host: Host) -> list[ShardRule]:
    host = Host(host.names.child())
    host.names.bind(PARTS.name)
    return [
        ShardRule(
            ", ".join(size.name for size in rule.sizes),
            tuple(_mark(rule, x) for x in (*op.params, *op.outputs)),
            bool(rule.conditions),
            host.code(chain("and", tests, True)).text if tests else "",
        )
        for rule in sharding(op).rules
        for tests in [(*rule.options, *rule.conditions)]
    ]


def _mark(rule: Rule, x: Tensor | Scalar) -> int | str | None:
    place = rule.place(x.name)
    if not isinstance(place, int) or isinstance(x, Scalar):
        return place
    return "*" + "." * (len(x.shape) - 1) if x.leading and not place else place - len(x.shape)
