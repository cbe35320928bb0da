"""Says when a spec would be better off with another back end."""

import statistics
from collections.abc import Mapping

import torch

from codegen.ir.backends import SERVED

_CLEAR_GAIN = 1.05


def advice(times: Mapping[tuple[str, str], float], chosen: str) -> str | None:
    """`times` are by back end and case, on NVIDIA. `chosen` is what the op runs on there.

    A gain is the geometric mean over the cases that both back ends ran.
    """
    gains = {}
    for other in SERVED["nvidia"] if not torch.version.hip else ():
        cases = [case for name, case in times if name == other and (chosen, case) in times]
        if cases:
            gains[other] = statistics.geometric_mean(
                times[chosen, case] / times[other, case] for case in cases
            )
    best = max(gains, key=gains.__getitem__, default=chosen)
    if best == chosen or gains[best] <= _CLEAR_GAIN:
        return None
    found = f"{best.capitalize()} measured {gains[best]:.2f}x as fast as {chosen.capitalize()}"
    return f"{found}: consider `backend nvidia = {best}`"
