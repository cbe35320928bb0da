"""What the examples share."""

from typing import Any

from torch.nn import Module

_HARMLESS = {
    "position_ids",  # they reach the mask, and the rotary embedding
    "use_cache",
    "logits_to_keep",
    "num_items_in_batch",
    "shift_labels",
    "output_hidden_states",
    "output_router_logits",
    "return_dict",
}


def swap(model: Module, stock: type[Module], ours: type[Module]) -> None:
    """Gives each `stock` layer the subclass `ours`. Its weights and their names stay."""
    layers = [x for x in model.modules() if type(x) in (stock, ours)]
    if not layers:
        raise ValueError(f"the model has no {stock.__name__}")
    if any("forward" in vars(x) for x in layers):
        raise ValueError(f"something has replaced the forward of a {stock.__name__}: patch first")
    for layer in layers:
        layer.__class__ = ours


def refuse_others(keywords: dict[str, Any]) -> None:
    """Raises for any keyword that is switched on, unless it is known to leave the maths alone."""
    for name, value in keywords.items():
        if name not in _HARMLESS and value is not None and value is not False:
            raise NotImplementedError(f"the generated op cannot follow `{name}`")
