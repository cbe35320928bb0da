"""Times calls on the GPU, in microseconds."""

import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch

from codegen.ir.cost import Cost
from codegen.ir.targets import TARGETS

Call = Callable[[], object]

_FLUSH_BYTES = 2**28  # several times any L2 cache
_ROUNDS = 7
_MOST_CALLS = 40


@dataclass(frozen=True)
class Roofline:
    """What a GPU sustains: bytes per microsecond, and 16-bit matrix flops per microsecond."""

    bandwidth: float
    compute: float

    def floor_us(self, cost: Cost) -> float:
        return max(cost.bytes / self.bandwidth, cost.flops / self.compute)

    def memory_bound(self, cost: Cost) -> bool:
        return cost.bytes / self.bandwidth >= cost.flops / self.compute


@cache
def roofline() -> Roofline:
    """Of the current GPU: known figures, or else those of a large copy and a large product."""
    for target in TARGETS.values():
        if target.peak and target.name == torch.cuda.get_device_name():
            return Roofline(*target.peak)
    size = 8192
    source = torch.randn(size, size, device="cuda", dtype=torch.float16)
    copy, product = graph_us(source.clone), graph_us(lambda: source @ source)
    return Roofline(2 * source.nbytes / copy, 2 * size**3 / product)


def graph_us(call: Call, seconds: float = 0.1) -> float:
    """The median over replays of a CUDA graph, which flushes L2 before each call.

    The time of the flushes alone is subtracted. The replays take about `seconds` in all.
    """
    call()
    flush = _flush_buffer().zero_
    flush()
    each = _elapsed_us(call) + 2 * _elapsed_us(flush)
    count = int(max(1, min(_MOST_CALLS, seconds * 1e6 / _ROUNDS / each)))
    graph, flushes = _capture(count, flush, call), _flushes(count)
    graph.replay()
    rounds = [_elapsed_us(graph.replay) - _elapsed_us(flushes.replay) for _ in range(_ROUNDS)]
    return max(statistics.median(rounds) / count, 1e-3)


def eager_us(call: Call, seconds: float = 0.1) -> float:
    """The median of plain calls, for code that waits for the host. It must be compiled already."""
    times: list[float] = []
    while len(times) < _ROUNDS and sum(times) < seconds * 1e6:
        _flush_buffer().zero_()
        times.append(_elapsed_us(call))
    return statistics.median(times)


def waits_for_host(call: Call) -> bool:
    """Whether a compiled call synchronises, which no graph can capture."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    return any("called a synchronizing" in str(warning.message) for warning in caught)


def host_us(call: Call, count: int = 30) -> float:
    """The time for which a call holds the CPU. `count` calls must not fill the launch queue."""
    rounds = []
    for _ in range(_ROUNDS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        rounds.append((time.perf_counter() - start) / count * 1e6)
    torch.cuda.synchronize()
    return statistics.median(rounds)


def _elapsed_us(call: Call) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    torch.cuda.synchronize()
    return float(start.elapsed_time(end)) * 1e3


def _capture(count: int, *calls: Call) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # The outer context restores the stream if the capture fails.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        for call in calls * count:
            call()
    return graph


@cache
def _flush_buffer() -> torch.Tensor:
    return torch.empty(_FLUSH_BYTES, dtype=torch.int8, device="cuda")


@cache
def _flushes(count: int) -> torch.cuda.CUDAGraph:
    graph = _capture(count, _flush_buffer().zero_)
    graph.replay()
    return graph
