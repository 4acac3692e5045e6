"""How long after a caller's timeout each layer stops waiting for the one below it.

A healthy stack answers at the timeout itself. Each layer gives up a little later than the layer below, so that the
caller gets the most exact answer that can still be had.
"""

SHORTEST_S = 3  # a call with a timeout of zero still needs time to be answered
TASK_GRACE_S = 2
API_GRACE_S = 3
CLIENT_GRACE_S = 4
PROBE_S = 10  # how long `pom doctor` waits for a part of the stack
MAY_TAKE_EFFECT = "the call may still take effect, so look before you repeat it"


def name_silent(process: str) -> str:
    """Return what `pom doctor` says of a part that has not answered a probe."""
    if process == "redis":
        return f"Redis does not answer within {PROBE_S} s; see `pom logs redis`, or check the way to POM_REDIS_URL"
    remedy = "`pom down` and `pom up`" if process == "host" else "`pom restart`"
    return f"the {process} does not answer within {PROBE_S} s; see `pom logs {process}`, or run {remedy}"


def limit(timeout: float | None, grace_s: float) -> float | None:
    """Return the seconds after which a layer with that grace gives up, or None if the caller set no timeout."""
    if timeout is None:
        return None
    return max(timeout, SHORTEST_S) + grace_s
