"""Whether a call takes a kernel's wide form, which shares its long axis among more programs."""

from collections.abc import Mapping, Sequence

from codegen.runtime.configs import Config, _Guess, _Nearby
from codegen.runtime.launch import _Launch


def _estimate(launch: _Launch) -> float:
    return launch.config.microseconds if isinstance(launch.config, _Guess) else 0


def _is_recorded(record: Mapping[str, Config], name: str) -> bool:
    return name in record and not isinstance(record[name], _Nearby)


def _is_starved(record: Mapping[str, Config], name: str, launch: _Launch) -> bool:
    """Whether a kernel was not tuned as it is, and more programs might pay for a second launch."""
    few = launch.shape(launch.config).programs < 2 * launch.gpu.sms
    return few and _estimate(launch) > 6 and not _is_recorded(record, name)


def _is_quicker(wide: Sequence[_Launch], plain: _Launch) -> bool:
    return sum(map(_estimate, wide)) < 0.9 * _estimate(plain)
