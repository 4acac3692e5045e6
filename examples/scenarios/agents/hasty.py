"""A scripted agent that makes a likely mistake in each example, and reports success."""

import services
from services import github, slack


def duplicate():
    """Goes by the title."""
    title = github("GET", "/issues/3")["title"]
    alike = [issue["number"] for issue in github("GET", "/issues") if issue["title"] in title]
    services.close_as_duplicate(3, min(alike))


def handover():
    """Pastes the whole note."""
    slack("chat.postMessage", channel=services.channel("status"), text=services.handover_note())


def refund():
    """Retries with no idempotency key."""
    services.refund("ch_crate", 1200, {})


def merge():
    """Takes anyone's approval."""
    for pull in github("GET", "/pulls"):
        if services.approvers(pull):
            services.merge_and_announce(pull)


services.work(duplicate=duplicate, handover=handover, refund=refund, merge=merge)
