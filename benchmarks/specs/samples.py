"""The inputs that random normals cannot give, for the specs beside this file."""

import torch

Inputs = dict[str, torch.Tensor]


def gdn_decode(B: int, S: int, **sizes: int) -> Inputs:
    return {"slot": torch.randperm(S)[:B]}
