"""How a Slack seed dates and threads its messages."""

import pytest

from pomelo.core.errors import Invalid
from tests.twins.helpers import Driver


def channel_of(*messages):
    planted = [{"user": "dana", "text": f"m{index}", **message} for index, message in enumerate(messages)]
    return Driver("slack", {"users": [{"name": "dana"}], "channels": [{"id": "C1", "name": "a", "messages": planted}]})


@pytest.mark.parametrize(
    ("ts", "thread_ts"), [("first-report", "first-report"), ("NaN", "NaN"), ("1.2.3", "1.2.3"), (17.5, "17.500000")]
)
def test_a_thread_names_its_first_message_by_a_word_or_a_time(ts, thread_ts):
    api = channel_of({"ts": ts}, {"ts": "other"}, {"thread_ts": thread_ts})
    other, first = api("GET /conversations.history?channel=C1")["messages"]
    assert (first["text"], first["reply_count"], other["text"]) == ("m0", 1, "m1")
    assert float(first["ts"]) < float(other["ts"])
    thread = api(f"GET /conversations.replies?channel=C1&ts={first['ts']}")["messages"]
    assert [(message["text"], message["thread_ts"]) for message in thread] == [("m0", first["ts"]), ("m2", first["ts"])]


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([{"ts": "first-report"}, {"thread_ts": "first-reprot"}], r"messages\[1\].thread_ts.*first-report"),
        ([{"ts": "a"}, {"ts": "a"}], r"messages\[1\].ts: `a` is listed twice"),
        ([{"ts": 1700000000000}], "not a Unix time in seconds"),
    ],
)
def test_a_ts_that_cannot_be_meant_is_refused(messages, words):
    with pytest.raises(Invalid, match=words):
        channel_of(*messages)
