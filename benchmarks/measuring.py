"""Timing, and printing each figure beside its target."""

import statistics
import time


def ms(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def race(rounds, **contenders):
    """The median ms of each. They take turns, so that a busy moment costs all alike."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            times[name].append(ms(work))
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def p99(values):
    return sorted(values)[int(len(values) * 0.99)]


def report(what, value, unit="ms", at_most=None):
    verdict = "" if at_most is None else f"target {at_most:,.1f}: {'met' if value <= at_most else 'MISSED'}"
    print(f"{what:<62}{value:>10,.1f} {unit:<4} {verdict}", flush=True)
