"""Reads what a leaderboard hands to a submission."""

from collections.abc import Mapping

import torch


def _check_const(table: Mapping[str, object], key: str, value: int) -> None:
    if table.get(key, value) != value:
        raise ValueError(f"{key} is {table[key]}, but this file was generated for {value}")


def _numbered(table: Mapping[str, torch.Tensor], key: str) -> list[torch.Tensor]:
    """The tensors whose keys have 0, 1, 2 and so on in the place of the braces."""
    tensors: list[torch.Tensor] = []
    while (name := key.replace("{}", str(len(tensors)))) in table:
        tensors.append(table[name])
    return tensors
