"""The arithmetic of scores, pass rates and drops."""

import math
from collections import defaultdict
from collections.abc import Iterable
from statistics import NormalDist

Counts = tuple[int, int]  # passes, runs

_Z = NormalDist().inv_cdf(0.975)
_NEGLIGIBLE = 1e-15


def score(passed: int, total: int) -> int:
    """A percentage, with halves rounded up, that is 100 only when everything passed."""
    return 100 if passed == total else min(99, (200 * passed + total) // (2 * total))


def wilson(passed: int, runs: int) -> tuple[float, float]:
    """The 95% Wilson interval of a pass rate."""
    if not runs:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (runs - passed) / runs + _Z**2 / 4)
    low, high = (centre - spread) / (runs + _Z**2), (centre + spread) / (runs + _Z**2)
    return 0.0 if passed == 0 else low, 1.0 if passed == runs else high


def pass_all(passed: int, runs: int, k: int) -> float:
    """pass^k: the chance that k runs drawn from these all pass."""
    return math.comb(passed, k) / math.comb(runs, k)


def pass_any(passed: int, runs: int, k: int) -> float:
    """pass@k: the chance that at least one of k runs drawn from these passes."""
    return 1 - pass_all(runs - passed, runs, k)


def chance_of_drop(pairs: Iterable[tuple[Counts, Counts]]) -> float:
    """How likely so few passes in the second of each pair are if nothing changed.

    This is Fisher's exact test, one-sided, with each pair as a stratum.
    """
    totals, seen = {0: 1.0}, 0
    for before, after in pairs:
        seen += after[0]
        summed: dict[int, float] = defaultdict(float)
        for passes, chance in _shuffles(before, after).items():
            for total, so_far in totals.items():
                summed[total + passes] += chance * so_far
        totals = {total: chance for total, chance in summed.items() if chance > _NEGLIGIBLE}
    return min(1.0, sum(chance for total, chance in totals.items() if total <= seen))


def _shuffles(before: Counts, after: Counts) -> dict[int, float]:
    """The hypergeometric chance of each number of passes in `after`, were all the runs dealt again."""
    passes, runs, drawn = before[0] + after[0], before[1] + after[1], after[1]
    chances = {
        k: math.exp(_log_comb(passes, k) + _log_comb(runs - passes, drawn - k) - _log_comb(runs, drawn))
        for k in range(max(0, drawn - (runs - passes)), min(passes, drawn) + 1)
    }
    return {k: chance for k, chance in chances.items() if chance > _NEGLIGIBLE}


def _log_comb(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
