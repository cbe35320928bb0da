"""The inputs that random normals cannot give, for the specs beside this file."""

import torch

Inputs = dict[str, torch.Tensor]


def varlen(B: int, T: int, **sizes: int) -> Inputs:
    ends = torch.randint(T, (B - 1,)).sort().values
    return {"cu": torch.cat([torch.tensor([0]), ends, torch.tensor([T])])}


def gdn_decode(B: int, S: int, **sizes: int) -> Inputs:
    return {"slot": torch.randperm(S)[:B]}
