"""What only the stand-in has: its settings, and a record of the calls."""

from types import SimpleNamespace

gpu = SimpleNamespace(arch="gfx950", units=256)
library = SimpleNamespace(sizes_by_cap=True)  # whether `max_split_per_batch` enlarges a buffer
calls = []  # of (name, arguments)
plans = {}  # by the address of the work_meta_data that they were written to


class Breach(AssertionError):
    pass


def need(condition, message):
    if not condition:
        raise Breach(message)


def need_tensor(name, tensor, shape, *dtypes):
    need(tensor is not None, f"{name} is missing")
    need(tuple(tensor.shape) == tuple(shape), f"{name} has shape {tensor.shape}, not {shape}")
    need(tensor.dtype in dtypes, f"{name} is {tensor.dtype}")
    need(tensor.is_contiguous(), f"{name} is not contiguous")


def record(name, arguments):
    calls.append((name, SimpleNamespace(**arguments)))


def last(name):
    return next(arguments for called, arguments in reversed(calls) if called == name)
