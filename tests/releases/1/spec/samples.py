"""Inputs that look like a model's, for the specs beside this file."""

import math

import torch
import torch.nn.functional as F

CHUNK = 64

Inputs = dict[str, torch.Tensor]


def _gated_delta(B: int, T: int, H: int, K: int, V: int) -> Inputs:
    """Every stage's inputs. The decay is mild, so that the state matters."""
    chunks = -(-T // CHUNK)

    def normal(*tail: int) -> torch.Tensor:
        return torch.randn(B, chunks, H, CHUNK, *tail)

    def by_token(x: torch.Tensor) -> torch.Tensor:
        return x.transpose(2, 3).flatten(1, 2)[:, :T].contiguous()

    q, k, v = normal(K), F.normalize(normal(K), dim=-1), normal(V)
    beta = normal(1).sigmoid()
    g = (-0.02 * normal(1).abs()).cumsum(-2)
    mix = beta * (k @ k.mT) * (g - g.mT).tril().exp()
    rhs = beta * torch.cat([k * g.exp(), v], -1)
    solved = torch.linalg.solve_triangular(mix, rhs, upper=False, unitriangular=True)
    w, u = solved.split([K, V], -1)

    state, states, fresh = torch.zeros(B, H, K, V), [], []
    for c in range(chunks):
        states.append(state)
        fresh.append(u[:, c] - w[:, c] @ state)
        last = g[:, c, :, -1:]
        state = state * last.exp() + k[:, c].mT @ (fresh[-1] * (last - g[:, c]).exp())

    tokens = {"q": q, "k": k, "w": w, "u": u, "g": g[..., 0], "v": torch.stack(fresh, 1)}
    return {name: by_token(x) for name, x in tokens.items()} | {"h": torch.stack(states, 1)}


def deltanet_o(**sizes: int) -> Inputs:
    inputs = _gated_delta(**sizes)
    return {name: inputs[name] for name in ("q", "k", "v", "h", "g")}


def deltanet_h(**sizes: int) -> Inputs:
    inputs = _gated_delta(**sizes)
    return {name: inputs[name] for name in ("k", "w", "u", "g")}


def mla_decode(B: int, N: int, H: int, D: int) -> Inputs:
    """Sequences of equal length when B divides N, otherwise ragged."""
    ends = torch.arange(1, B) * (N // B) if N % B == 0 else torch.randint(N, (B - 1,)).sort().values
    kv = torch.randn(N, 1, D)
    scale = kv.abs().max().reshape(1) / 240
    indptr = torch.cat([torch.tensor([0]), ends, torch.tensor([N])])
    return {"kv": kv / scale, "kv_scale": scale, "kv_indptr": indptr}


def moe(M: int, D: int, E: int, F: int, S: int) -> Inputs:
    def weights(*shape: int, fan: int) -> torch.Tensor:
        return torch.randn(*shape) * math.pow(fan, -0.5)

    return {
        "router": weights(E, D, fan=D),
        "w_gate": weights(E, D, F, fan=D),
        "w_up": weights(E, D, F, fan=D),
        "w_down": weights(E, F, D, fan=F),
        "s_gate": weights(D, S, fan=D),
        "s_up": weights(D, S, fan=D),
        "s_down": weights(S, D, fan=S),
    }


def paged_decode(B: int, H: int, KH: int, D: int, P: int, S: int, W: int) -> Inputs:
    """Pages in random order, and sequences that fill half to all of their W pages."""
    return {
        "pages": torch.randperm(B * W).reshape(B, W) % P,
        "lengths": torch.randint(W * S // 2, W * S + 1, (B,)),
    }


def lora(M: int, D: int, A: int, R: int, N: int) -> Inputs:
    """Some tokens have no adapter."""
    return {
        "adapter": torch.randint(-1, A, (M,)),
        "down": torch.randn(A, D, R) * D**-0.5,
        "up": torch.randn(A, R, N) * R**-0.5,
    }
