"""The settings of property tests: the same examples in every run, and no limit on how long they take."""

from hypothesis import HealthCheck, settings


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )
