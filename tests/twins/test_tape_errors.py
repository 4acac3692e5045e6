"""The tape names the cause of a failed call, whatever HTTP status the service gave it."""

import pytest

from tests.twins.helpers import Driver


@pytest.mark.parametrize(
    ("twin", "route", "status", "error"),
    [
        ("slack", "GET /conversations.history?channel=C9", 200, "channel_not_found"),
        ("slack", "GET /conversations.history?channel=C1", 200, None),
        ("github", "GET ~/issues/99", 404, "Not Found"),
        ("stripe", "GET /v1/charges/ch_9", 404, "resource_missing"),
    ],
)
def test_a_failed_call_has_its_cause_on_the_tape(twin, route, status, error):
    api = Driver(twin)
    api(route)
    [call] = api.twin.evidence().calls()
    assert (call["status"], call["ok"], call["error"]) == (status, error is None, error)
