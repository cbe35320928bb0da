"""Trains a two-layer Gated DeltaNet to recall the value that followed each key.

It does so twice from one seed, with the generated op and with the plain recurrence, and prints both
losses.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from generated.gated_delta_rule import gated_delta_rule

Rule = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]

WORDS, QUESTIONS, HEADS, HEAD = 16, 24, 2, 32
WIDTH = HEADS * HEAD


def generated(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    o: Tensor = gated_delta_rule(q, k, v, g, beta)[0]
    return o


def plain(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Tensor:
    state = q.new_zeros(len(q), HEADS, HEAD, HEAD)
    results = []
    steps = zip(*(x.unbind(1) for x in (q, k, v, g, beta)), strict=True)
    for query, key, value, gate, rate in steps:
        state = state * gate.exp()[..., None, None]
        error = value - torch.einsum("bhi,bhid->bhd", key, state)
        state = state + torch.einsum("bhi,bhd->bhid", key, rate[..., None] * error)
        results.append(torch.einsum("bhi,bhid->bhd", query, state))
    return torch.stack(results, 1).mul(HEAD**-0.5)


class Layer(nn.Module):
    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule
        self.before, self.after = nn.RMSNorm(WIDTH), nn.RMSNorm(HEAD)
        self.project = nn.Linear(2 * WIDTH, 3 * WIDTH, bias=False)
        self.gates = nn.Linear(WIDTH, 2 * HEADS)
        self.mix = nn.Linear(WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.before(x)
        # Each token also sees the one before it, so that a value can be written under its key.
        both = torch.cat([normed, F.pad(normed, (0, 0, 1, -1))], -1)
        q, k, v = self.project(both).unflatten(-1, (3, HEADS, HEAD)).unbind(2)
        keep, write = self.gates(normed).chunk(2, -1)
        q, k = F.normalize(q, dim=-1), F.normalize(k, dim=-1)
        o = self.rule(q, k, v, F.logsigmoid(keep + 5), write.sigmoid())
        mixed: Tensor = self.mix(self.after(o).flatten(2))
        return x + mixed


def batch(size: int) -> Tensor:
    """Each key with a random value, and then some of those pairs again."""
    keys = torch.rand(size, WORDS).argsort()
    pairs = torch.stack([keys, WORDS + torch.randint(WORDS, (size, WORDS))], -1)
    again = pairs.take_along_dim(torch.randint(WORDS, (size, QUESTIONS, 1)), 1)
    return torch.cat([pairs, again], 1).flatten(1)


def train(rule: Rule, steps: int, size: int, device: torch.device) -> list[float]:
    """The loss at each step, on the values that the model has seen before."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(2 * WORDS, WIDTH),
        Layer(rule),
        Layer(rule),
        nn.RMSNorm(WIDTH),
        nn.Linear(WIDTH, 2 * WORDS),
    ).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(steps):
        tokens = batch(size).to(device)
        guesses = model(tokens)[:, 2 * WORDS :: 2]
        loss = F.cross_entropy(guesses.flatten(0, 1), tokens[:, 2 * WORDS + 1 :: 2].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def plot(curves: dict[str, list[float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "Step", "ylabel": "Loss"})
    for (name, losses), style in zip(curves.items(), ("-", "--"), strict=True):
        axes.plot(losses, style, label=name)
    axes.legend(frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.recall", description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draws them, with matplotlib")
    args = parser.parse_args()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    curves = {rule.__name__: train(rule, args.steps, 16, device) for rule in (generated, plain)}
    print("step", *(f"{name:>10}" for name in curves))
    for step in sorted({*range(0, args.steps, 20), *range(args.steps)[-1:]}):
        print(f"{step:4}", *(f"{losses[step]:10.4f}" for losses in curves.values()))
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
