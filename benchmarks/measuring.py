"""Timing, checking what was timed, and printing each figure beside its target."""

import json
import statistics
import time

from pydantic import BaseModel


def ms(work, proof):
    """How long the work took. Afterwards its result must bear the proof.

    A proof is a text that the result holds, or a function of the result that returns True.
    """
    began = time.perf_counter()
    result = work()
    took = (time.perf_counter() - began) * 1000
    if callable(proof):
        assert proof(result), f"the timed work gave {str(result)[:2000]}"
    else:
        assert proof in as_text(result), f"{proof!r} is not in {as_text(result)[:2000]!r}"
    return took


def as_text(result):
    """A command's output as it is, but JSON and models in one compact form, so that one proof serves for all."""
    if isinstance(result, bytes):
        result = result.decode()
    if isinstance(result, str):
        if not result.startswith("{"):
            return result
        if result.startswith("{\n"):
            result = json.loads(result)
        else:
            result = [json.loads(line) for line in result.splitlines() if line]
    return json.dumps(result, separators=(",", ":"), default=BaseModel.model_dump)


def race(rounds, **contenders):
    """The median ms of each, given as (work, proof). They take turns, so that a busy moment costs all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (work, proof) in contenders.items():
            times[name].append(ms(work, proof))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def p99(values):
    return sorted(values)[int(len(values) * 0.99)]


def report(what, value, unit="ms", at_most=None):
    verdict = "" if at_most is None else f"target {at_most:,.1f}: {'met' if value <= at_most else 'MISSED'}"
    print(f"{what:<62}{value:>10,.1f} {unit:<4} {verdict}", flush=True)
