"""The arithmetic of scores, pass rates and drops."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist

Counts = tuple[int, int]  # passes, runs

_Z = NormalDist().inv_cdf(0.975)
_NEGLIGIBLE = 1e-15


def score(passed: int, total: int) -> int:
    """Return a percentage, with halves rounded up, that is 100 only when everything passed."""
    if passed == total:
        return 100
    return min(99, (200 * passed + total) // (2 * total))


def wilson(passed: int, runs: int) -> tuple[float, float]:
    """Return the 95% Wilson interval of a pass rate."""
    if not runs:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (runs - passed) / runs + _Z**2 / 4)
    low = (centre - spread) / (runs + _Z**2)
    high = (centre + spread) / (runs + _Z**2)
    if passed == 0:
        low = 0.0
    if passed == runs:
        high = 1.0
    return low, high


def pass_all(passed: int, runs: int, k: int) -> float:
    """pass^k: the chance that k runs drawn from these all pass."""
    return math.comb(passed, k) / math.comb(runs, k)


def pass_any(passed: int, runs: int, k: int) -> float:
    """pass@k: the chance that at least one of k runs drawn from these passes."""
    return 1 - pass_all(runs - passed, runs, k)


def chance_of_drop(pairs: Iterable[tuple[Counts, Counts]]) -> float:
    """Return how likely so few passes in the second of each pair are if nothing changed.

    This is Fisher's exact test, one-sided, with each pair as a stratum.
    """
    totals = {0: 1.0}  # the chance of each number of passes over the pairs so far
    seen = 0
    for before, after in pairs:
        seen += after[0]
        summed: dict[int, float] = defaultdict(float)
        for passes, chance in _hypergeometric(before, after).items():
            for total, so_far in totals.items():
                summed[total + passes] += chance * so_far
        totals = {total: chance for total, chance in summed.items() if chance > _NEGLIGIBLE}
    return min(1.0, sum(chance for total, chance in totals.items() if total <= seen))


def _hypergeometric(before: Counts, after: Counts) -> dict[int, float]:
    """Return the chance of each number of passes in `after`, were all the runs shuffled."""
    passes = before[0] + after[0]
    runs = before[1] + after[1]
    misses = runs - passes
    drawn = after[1]
    chances = {}
    for k in range(max(0, drawn - misses), min(passes, drawn) + 1):
        chance = math.exp(_log_comb(passes, k) + _log_comb(misses, drawn - k) - _log_comb(runs, drawn))
        if chance > _NEGLIGIBLE:
            chances[k] = chance
    return chances


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
