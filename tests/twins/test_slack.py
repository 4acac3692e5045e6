import time

import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.http_retry.builtin_handlers import RateLimitErrorRetryHandler

from tests.twins.helpers import Driver, served


@pytest.fixture
def slack():
    with served("slack") as twin:
        yield WebClient(twin.token, base_url=twin.rest_url)


def test_threads_reactions_and_cursors(slack):
    assert slack.auth_test()["user"] == "pome-agent"
    stamps = [slack.chat_postMessage(channel="#random", text=str(n))["ts"] for n in range(5)]
    slack.chat_postMessage(channel="C2", text="reply", thread_ts=stamps[0])
    slack.reactions_add(channel="C2", timestamp=stamps[0], name="tada")
    slack.chat_update(channel="C2", ts=stamps[1], text="one")
    messages = [m for page in slack.conversations_history(channel="C2", limit=2) for m in page["messages"]]
    assert [m["text"] for m in messages] == ["4", "3", "2", "one", "0"]
    assert (messages[-1]["reply_count"], messages[-1]["reactions"][0]["name"]) == (1, "tada")
    assert [m["text"] for m in slack.conversations_replies(channel="C2", ts=stamps[0])["messages"]] == ["0", "reply"]
    assert [m["text"] for m in slack.conversations_history(channel="C2", oldest=stamps[3])["messages"]] == ["4"]
    assert slack.search_messages(query="REPLY in:#random from:me")["messages"]["total"] == 1
    pages = slack.conversations_list(types="public_channel,private_channel", limit=1)
    assert [channel["name"] for page in pages for channel in page["channels"]] == ["general", "random", "vault"]


def test_channels_users_and_files(slack):
    channel = slack.conversations_create(name="ops")["channel"]["id"]
    dana = slack.users_lookupByEmail(email="dana@example.com")["user"]["id"]
    slack.conversations_invite(channel=channel, users=[dana])
    assert dana in slack.conversations_members(channel=channel)["members"]
    direct = slack.conversations_open(users=[dana])["channel"]["id"]
    assert slack.chat_postMessage(channel=dana, text="hi")["channel"] == direct
    file = slack.files_upload_v2(channel=channel, content="a=b&c", filename="a.txt")["file"]
    assert slack.files_info(file=file["id"])["content"] == "a=b&c"
    slack.users_profile_set(profile={"status_text": "busy"})
    assert slack.users_profile_get()["profile"]["status_text"] == "busy"


@pytest.mark.parametrize(
    ("method", "arguments", "code"),
    [
        ("conversations.history", {"channel": "C4"}, "channel_not_found"),
        ("conversations.history", {"channel": "C1", "cursor": "x"}, "invalid_cursor"),
        ("chat.postMessage", {"channel": "C1"}, "no_text"),
        ("chat.update", {"channel": "C1", "ts": "1700000000.000100", "text": "x"}, "cant_update_message"),
        ("conversations.create", {"name": "general"}, "name_taken"),
        ("conversations.leave", {"channel": "C1"}, "cant_leave_general"),
        ("conversations.kick", {"channel": "C1", "user": "U1"}, "cant_kick_from_general"),
        ("conversations.invite", {"channel": "C2", "users": "U_PRIMARY"}, "cant_invite_self"),
        ("users.info", {}, "invalid_arguments"),
    ],
)
def test_errors_are_ok_false(slack, method, arguments, code):
    with pytest.raises(SlackApiError) as raised:
        slack.api_call(method, params=arguments)
    assert (raised.value.response.status_code, raised.value.response["error"]) == (200, code)


def test_the_sdk_retries_a_rate_limit():
    with served("slack", faults=[{"operation": "chat.postMessage", "mode": "rate_limit", "retry_after": 0}]) as twin:
        slack = WebClient(twin.token, base_url=twin.rest_url, retry_handlers=[RateLimitErrorRetryHandler()])
        slack.chat_postMessage(channel="C2", text="hi")
    assert [call["status"] for call in twin.evidence().calls()] == [429, 200]


def test_tools_take_the_arguments_of_slacks_own_server():
    api = Driver("slack")
    ts = api.tool("slack_send_message", channel_id="C2", message="hi")["ts"]
    api.tool("slack_add_reaction", channel_id="C2", message_ts=ts, emoji="tada")
    assert api.tool("slack_read_channel", channel_id="C2")["messages"][0]["reactions"][0]["name"] == "tada"
    assert api.tool("slack_search_public", query="key")["messages"]["total"] == 0
    assert api.tool("slack_search_public_and_private", query="key")["messages"]["total"] == 1
    assert not api.passes("`slack_reply_to_thread` was called")


def test_users_are_listed_whole_unless_a_limit_is_given():
    api = Driver("slack", {"users": [{"name": f"user{number}"} for number in range(150)]})
    assert len(api("GET /users.list")["members"]) == 151
    assert len(api("GET /users.list?limit=20")["members"]) == 20


def test_the_agent_finds_its_conversations_and_scheduled_messages():
    api = Driver("slack")
    api("POST /conversations.leave", {"channel": "C2"})
    mine = api("GET /users.conversations?types=public_channel,private_channel")["channels"]
    assert [channel["name"] for channel in mine] == ["general", "vault"]
    direct = api("POST /conversations.open", {"users": "U1"})["channel"]
    assert api("POST /conversations.open", {"channel": direct["id"]})["channel"] == direct
    api("POST /chat.scheduleMessage", {"channel": "C1", "text": "later", "post_at": int(time.time()) + 60})
    assert [m["text"] for m in api("GET /chat.scheduledMessages.list")["scheduled_messages"]] == ["later"]
    assert api("POST /api.test")["ok"]


def test_nobody_is_invited_into_a_direct_message():
    api = Driver("slack", {"users": [{"id": "U1", "name": "dana"}, {"id": "U2", "name": "erin"}]})
    direct = api("POST /conversations.open", {"users": "U1"})["channel"]["id"]
    refused = api("POST /conversations.invite", {"channel": direct, "users": "U2"})
    assert refused["error"] == "method_not_supported_for_channel_type"


def test_files_and_scheduled_messages_are_filtered_and_paged(slack):
    for name in "abc":
        slack.files_upload_v2(channel="C1", content=name, filename=name)
    page, soon = slack.files_list(count=2, page=2), int(time.time()) + 600
    assert ([file["name"] for file in page["files"]], page["paging"]["pages"]) == (["c"], 2)
    assert slack.files_list(ts_to="1")["files"] == []
    for delay in (0, 100):
        slack.chat_scheduleMessage(channel="C1", text=str(delay), post_at=soon + delay)
    assert [m["text"] for m in slack.chat_scheduledMessages_list(oldest=str(soon + 1))["scheduled_messages"]] == ["100"]


def test_search_ignores_the_case_of_any_letter(slack):
    slack.chat_postMessage(channel="C1", text="Échec")
    assert slack.search_messages(query="éCHEC")["messages"]["total"] == 1


def test_a_canvas_is_not_replaced_when_only_a_section_was_meant():
    api = Driver("slack")
    canvas = api.tool("slack_create_canvas", title="Plan", content="one")["canvas_id"]
    document = {"document_content": {"type": "markdown", "markdown": "2"}}
    for more in ({"operation": "insert_at_end"}, {"operation": "replace", "section_id": "s"}):
        answer = api("POST /canvases.edit", {"canvas_id": canvas, "changes": [document | more]})
    assert answer["error"] == "canvas_editing_failed"
    assert api(f"GET /files.info?file={canvas}")["content"] == "one\n\n2"
