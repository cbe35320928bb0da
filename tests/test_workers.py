"""The processes that tuning candidates run in."""

import os
import time

from codegen.tuning.workers import Failure, Workers


def misbehave(task, take_turn, end_turn):
    grant = take_turn()
    if task == "crash":
        os._exit(1)
    time.sleep(600 * (task == "hang"))
    return 1 / (task != "raise") * grant


def test_a_crash_a_hang_or_an_error_costs_one_task():
    pending, results = ["fine", "crash", "hang", "raise", "after"], {}
    with Workers(misbehave, 1, patience=8) as workers:
        while pending or workers.busy:
            workers.assign(lambda last: pending.pop(0) if pending else None)
            results.update(workers.poll(lambda task: 7))
    assert results == {
        "fine": 7,
        "crash": Failure("it crashed"),
        "hang": Failure("it hung"),
        "raise": Failure("ZeroDivisionError: division by zero"),
        "after": 7,
    }
