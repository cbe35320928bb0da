"""Whether a call takes a kernel's wide form, which shares its long axis among more programs."""

from collections.abc import Mapping, Sequence

from codegen.runtime.configs import Config, _Guess, _Nearby
from codegen.runtime.launch import _Launch


def _estimate(launch: _Launch) -> float:
    return launch.config.microseconds if isinstance(launch.config, _Guess) else 0


def _is_recorded(record: Mapping[str, Config], names: Sequence[str]) -> bool:
    """Whether a form was tuned at these very sizes."""
    return any(name in record and not isinstance(record[name], _Nearby) for name in names)


def _is_starved(launch: _Launch) -> bool:
    """Whether more programs might pay for a second launch."""
    return _estimate(launch) > 6 and launch.shape(launch.config).programs < 2 * launch.gpu.sms


def _is_quicker(launches: Mapping[str, _Launch], wide: Sequence[str], plain: str) -> bool:
    return sum(_estimate(launches[name]) for name in wide) < 0.9 * _estimate(launches[plain])
