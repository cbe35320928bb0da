"""What `gencode explain` says of an op's sharding rules."""

from dataclasses import replace

from codegen.ir.op import Op
from codegen.ir.walk import rewriter
from codegen.plan.sharding import PARTS, sharding
from codegen.report.facts import Facts
from codegen.report.maths import expression
from codegen.report.text import table


def describe(op: Op) -> Facts:
    found, seen = sharding(op), [x.name for x in op.tensors if x.role != "tmp"]
    worded = rewriter(given={PARTS: replace(PARTS, name="devices")})
    rules = [
        {
            "sizes": [size.name for size in rule.sizes],
            "sharded": {name: rule.dims[name] for name in seen if name in rule.dims},
            "partial": [name for name in seen if name in rule.partial],
            "conditions": [expression(worded(x)) for x in (*rule.options, *rule.conditions)],
        }
        for rule in found.rules
    ]
    return {"rules": rules, "replicated": dict(found.refusals)}


def summary(facts: Facts) -> list[str]:
    rows = []
    for rule in facts["rules"]:
        sharded = ", ".join(f"{name}[{dim}]" for name, dim in rule["sharded"].items())
        partial = f"; partial sums: {', '.join(rule['partial'])}" * bool(rule["partial"])
        rows.append([", ".join(rule["sizes"]), sharded + partial])
        rows += [["", f"if {'; '.join(rule['conditions'])}"]] * bool(rule["conditions"])
    rows += [[size, f"replicated, since {why}"] for size, why in facts["replicated"].items()]
    return ["sharding of DTensors: by size, the dimensions that are cut", *table(rows)] * bool(rows)
