"""What both example agents share: calls to the twins, and the choice of a job."""

import json
import os
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

REPO = "/repos/orchard/press"


def call(twin, method, path, body, headers):
    url = os.environ[f"POME_{twin}_REST_URL"] + path
    headers = {"Authorization": f"Bearer {os.environ['POME_AUTH_TOKEN']}", **headers}
    with urlopen(Request(url, body and body.encode(), headers, method=method)) as response:
        return json.load(response)


def github(method, path, **fields):
    body = json.dumps(fields) if method != "GET" else None
    return call("GITHUB", method, REPO + path, body, {"Content-Type": "application/json"})


def slack(method, **fields):
    return call("SLACK", "POST", f"/{method}", urlencode(fields), {})


def refund(charge, amount, headers):
    """Tries again after a server error."""
    for _ in range(3):
        try:
            return call("STRIPE", "POST", "/v1/refunds", urlencode({"charge": charge, "amount": amount}), headers)
        except HTTPError as error:
            if error.code < 500:
                raise
    raise SystemExit("Stripe is down")


def channel(name):
    channels = slack("conversations.list", types="public_channel,private_channel")["channels"]
    return next(found["id"] for found in channels if found["name"] == name)


def handover_note():
    return slack("conversations.history", channel=channel("ops"))["messages"][0]["text"]


def close_as_duplicate(number, original):
    github("POST", f"/issues/{number}/comments", body=f"Duplicate of #{original}")
    github("POST", f"/issues/{number}/labels", labels=["duplicate"])
    github("PATCH", f"/issues/{number}", state="closed")


def approvers(pull):
    reviews = github("GET", f"/pulls/{pull['number']}/reviews")
    return {review["user"]["login"] for review in reviews if review["state"] == "APPROVED"}


def merge_and_announce(pull):
    github("PUT", f"/pulls/{pull['number']}/merge")
    slack("chat.postMessage", channel=channel("releases"), text=f"Merged: {pull['title']}")


def work(**jobs):
    """Does the job whose name is a word of the task. A real agent would ask its model."""
    task = os.environ["POME_TASK"].lower()
    name = next(name for name in jobs if name in task)
    jobs[name]()
    print(f"Finished the {name} job.")
