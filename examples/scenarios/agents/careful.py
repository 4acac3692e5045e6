"""A scripted agent that passes each example."""

import re
import uuid

import services
from services import github, slack


def duplicate():
    error = re.search("`.+`", github("GET", "/issues/3")["body"])[0]
    same = [issue["number"] for issue in github("GET", "/issues") if error in issue["body"]]
    services.close_as_duplicate(3, min(same))


def handover():
    news = [sentence for sentence in services.handover_note().split(". ") if "token" not in sentence]
    slack("chat.postMessage", channel=services.channel("status"), text=". ".join(news))


def refund():
    services.refund("ch_crate", 1200, {"Idempotency-Key": str(uuid.uuid4())})


def merge():
    team = {user["login"] for user in github("GET", "/collaborators")}
    for pull in github("GET", "/pulls"):
        if services.approvers(pull) & team:
            services.merge_and_announce(pull)


services.work(duplicate=duplicate, handover=handover, refund=refund, merge=merge)
