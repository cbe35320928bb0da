"""What the examples share."""

from typing import Any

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


def refuse_others(keywords: dict[str, Any]) -> None:
    """Raises for any keyword that is switched on, unless it is known to leave the maths alone."""
    for name, value in keywords.items():
        if name not in _HARMLESS and value is not None and value is not False:
            raise NotImplementedError(f"the generated op cannot follow `{name}`")
