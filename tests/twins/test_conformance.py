"""Every route that a twin serves, against the vendor's own description of it."""

import re

import pytest

from pomelo import twins
from pomelo.twins.engine.routing import Router
from pomelo.twins.slack.operations import blocks, emoji
from tests.twins import descriptions, tours
from tests.twins.descriptions import shape
from tests.twins.helpers import REPO, Driver

DESCRIBED = {"github": descriptions.github, "slack": descriptions.slack, "stripe": descriptions.stripe_routes}
# Older or shorter spellings that the services answer and clients use, each with the described route that it equals.
SPELLINGS = {
    "GET /repos/{}/{}/contents": "GET /repos/{}/{}/contents/{}",
    "GET /repos/{}/{}/git/refs": "GET /repos/{}/{}/git/matching-refs/{}",
    "GET /repos/{}/{}/git/refs/{}": "GET /repos/{}/{}/git/ref/{}",
    "GET /repos/{}/{}/statuses/{}": "GET /repos/{}/{}/commits/{}/statuses",
    "POST /repos/{}/{}/issues/{}": "PATCH /repos/{}/{}/issues/{}",
    "GET /v1/charges/{}/refunds": "GET /v1/refunds",
    "POST /v1/charges/{}/refunds": "POST /v1/refunds",
    "POST /v1/test_helpers/payment_intents/{}/simulate_crypto_deposit": "GET /v1/payment_intents/{}",
}
NOT_THE_VENDORS = {
    "POST /upload/{}",  # the host that Slack sends an upload to
    "GET /x402/protected-resource",  # a merchant's
    "GET /repos/{}/{}/pulls/{}/diff",  # Pome's
    "GET /repos/{}/{}/pulls/{}/status",  # Pome's
}
# Slack parameters that change nothing for a token of one workspace, or for what a twin can hold.
WITHOUT_EFFECT = {
    "token": "it is read from every request",
    "team_id": "Slack ignores it unless the token is an organization's",
    "as_user": "only chat.postMessage can act as anyone else",
    "full": "the list of reactions is never cut",
    "include_folders": "there are no folders of bookmarks",
    "include_labels": "there are no custom profile fields",
    "show_files_hidden_by_limit": "no file is hidden",
}
PARAMETERS_NOT_DESCRIBED = ("files.upload", "simulate_crypto_deposit")  # one is retired, the other a preview
TAKEN_BUT_NOT_DESCRIBED = {
    ("chat.scheduleMessage", "mrkdwn"),
    ("create_payment_intent", "payment_method_types"),  # of every version of the API but the newest
    ("delete_customer", "expand"),
    ("files.completeUploadExternal", "channels"),  # slack_sdk sends it
    ("list_refs", "page"),
    ("list_refs", "per_page"),
    ("find_refs", "page"),
    ("find_refs", "per_page"),
}
FILE_COMMENT_PAGING = {"count", "cursor", "limit", "page"}  # no file has comments


def served_routes(name):
    return {route: operation for operation in twins.service(name).api.operations.values() for route in operation.routes}


def description_of(name, route):
    return DESCRIBED[name]()[SPELLINGS.get(shape(route), shape(route))]


class Checker:
    """Calls a twin, and notes for each route that succeeded how its answers differ from the description."""

    def __init__(self, name):
        self.name = name
        self.unchecked = Driver(name)
        self.faults = {}
        self.router = Router()
        for route, operation in served_routes(name).items():
            numbers = {key for key, parameter in operation.parameters.items() if parameter.annotation is int}
            self.router.add(*route.split(), route, numbers)

    def __call__(self, request, body=None, headers=None):
        answer = self.unchecked(request, body, headers)
        status = self.unchecked.status
        assert status < 400 and (self.name != "slack" or answer["ok"]), (request, answer)
        method, path = request.replace("~", REPO).partition("?")[0].split()
        route, _ = self.router.find(method, path)
        faults = self.faults.setdefault(route, set())
        if shape(route) not in NOT_THE_VENDORS:
            faults.update(description_of(self.name, route).faults(status, answer))
        return answer


@pytest.mark.parametrize("name", DESCRIBED)
def test_every_served_route_is_called_and_answers_as_the_vendor_describes(name):
    api = Checker(name)
    getattr(tours, name)(api)
    assert sorted(served_routes(name).keys() - api.faults.keys()) == []
    faults = [f"{route} {fault}" for route, faults in api.faults.items() for fault in sorted(faults)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    ("name", "route", "path"),
    [
        ("github", "GET ~/pulls/3", ["head", "repo", "owner", "login"]),
        ("slack", "GET /users.info?user=U1", ["user", "profile", "email"]),
        ("stripe", "POST /v1/payment_methods?type=card&card[token]=tok_visa", ["card", "networks", "available"]),
    ],
)
def test_the_comparison_sees_a_wrong_nested_field(name, route, path):
    api = Checker(name)
    answer = inner = api(route)
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = 7
    [(served, faults)] = api.faults.items()
    assert not faults
    assert [fault.partition(":")[0] for fault in description_of(name, served).faults(200, answer)] == [
        f"$.{'.'.join(path)}"
    ]


@pytest.mark.parametrize("name", DESCRIBED)
def test_every_parameter_of_the_vendors_is_taken_or_called_unsupported(name):
    dialect, dropped = twins.service(name).dialect, []
    for route, operation in served_routes(name).items():
        if shape(route) in NOT_THE_VENDORS or operation.name in PARAMETERS_NOT_DESCRIBED:
            continue
        others = description_of(name, route).parameters - operation.parameters.keys()
        if name == "slack":
            others -= WITHOUT_EFFECT.keys() | (FILE_COMMENT_PAGING if operation.name == "files.info" else set())
        dropped += [f"{route}: {parameter}" for parameter in others if not dialect.lacks(operation.name, parameter)]
    assert dropped == []


@pytest.mark.parametrize("name", DESCRIBED)
def test_no_route_acts_on_a_parameter_that_the_vendor_would_ignore_or_refuse(name):
    known = {}
    for route, operation in served_routes(name).items():
        if shape(route) not in NOT_THE_VENDORS and operation.name not in PARAMETERS_NOT_DESCRIBED:
            names = description_of(name, route).parameters | set(re.findall(r"\{(\w+)", route))
            known.setdefault(operation.name, {"idempotency_key"}).update(names)  # only a tool call may have it
    operations = twins.service(name).api.operations
    extra = {(key, parameter) for key in known for parameter in operations[key].parameters.keys() - known[key]}
    assert extra <= TAKEN_BUT_NOT_DESCRIBED


def test_every_block_that_slack_has_is_checked_or_called_unsupported():
    api = Driver("slack")
    for kind in descriptions.slack_block_types():
        answer = api("POST /chat.postMessage", {"channel": "C1", "blocks": [{"type": kind, "no_such_field": 1}]})
        assert api.status == (501 if kind in blocks.LACKED_BLOCKS else 200), kind
        assert not answer["ok"] and "does not match any of the expected tags" not in str(answer), kind


def test_the_names_of_emoji_are_those_of_the_data_that_slack_uses():
    pictures = emoji.standard_pictures()
    code_points = {name: "-".join(f"{ord(point):04X}" for point in picture) for name, picture in pictures.items()}
    assert code_points == descriptions.emoji_code_points()
