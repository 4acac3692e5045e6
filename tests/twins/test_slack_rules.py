"""What Slack refuses, ignores or defaults to, the twin does too."""

import json
import time

import pytest
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError
from slack_sdk.models import blocks as kit

from tests.twins.helpers import SEEDS, Driver, served

TS = "1700000000.000100"
MESSAGE = {"channel": "C1", "timestamp": TS}
WITH_A_BOT = {
    "users": [*SEEDS["slack"]["users"], {"id": "U2", "name": "ci", "is_bot": True, "profile": {"title": "Builds"}}],
    "channels": [
        *SEEDS["slack"]["channels"],
        {"id": "C5", "name": "alerts", "messages": [{"user": name, "text": f"{name} says"} for name in ("ci", "dana")]},
        {"id": "C6", "name": "sales", "members": ["dana"], "messages": [{"user": "dana", "text": "dana says more"}]},
        {"id": "C7", "name": "old-sales", "is_archived": True},
    ],
    "emoji": [{"name": "partyparrot"}],
}


@pytest.fixture
def api():
    return Driver("slack", WITH_A_BOT)


def plain(text):
    return {"type": "plain_text", "text": text}


def section(text, **more):
    return {"type": "section", "text": {"type": "mrkdwn", "text": text}, **more}


def button(**more):
    return {"type": "button", "text": plain("Go"), **more}


@pytest.mark.parametrize(
    "blocks",
    [
        [section("x" * 5_000)],
        [{"type": "sectoin", "text": plain("x")}],
        [section("")],
        [{"type": "section"}],
        [{"type": "section", "text": "x"}],
        [{"type": "section", "text": {"type": "markdown", "text": "x"}}],
        [{"type": "section", "text": {"type": "mrkdwn", "text": "x", "emoji": True}}],
        [section("x", color="red")],
        [section("x", fields=[plain("x")] * 11)],
        [section("x", fields=[plain("x" * 2_001)])],
        [section("x")] * 51,
        [section("x", block_id="a")] * 2,
        [{"type": "header", "text": plain("x" * 151)}],
        [{"type": "header", "text": {"type": "mrkdwn", "text": "x"}}],
        [{"type": "context", "elements": []}],
        [{"type": "image", "image_url": "https://example.com/a.png"}],
        [{"type": "actions", "elements": [button(style="default")]}],
        [{"type": "actions", "elements": [button(action_id="a")] * 2}],
        [{"type": "actions", "elements": [{"type": "static_select"}]}],
        [{"type": "rich_text", "elements": [{"type": "text", "text": "x"}]}],
        [{"type": "markdown", "text": "x" * 7_000}] * 2,
        [button()],
        ["x"],
    ],
)
def test_blocks_that_slack_refuses_are_invalid_wherever_they_are_sent(api, blocks):
    own = api("POST /chat.postMessage", {"channel": "C1", "text": "x"})["ts"]
    message = {"channel": "C1", "blocks": json.dumps(blocks), "ts": own, "post_at": int(time.time()) + 600}
    for method in ("postMessage", "update", "scheduleMessage"):
        assert api(f"POST /chat.{method}", message)["error"] == "invalid_blocks"
    attached = api("POST /chat.postMessage", {"channel": "C1", "attachments": [{"blocks": blocks}]})
    assert attached["error"] == "invalid_attachments"


def test_blocks_that_slacks_own_library_builds_are_taken():
    options = [kit.Option(label="One", value="1")]
    confirm = kit.ConfirmObject(title="Sure?", text="Really")
    line = kit.RichTextSectionElement(elements=[kit.RichTextElementParts.Text(text="one")])
    picture = {"image_url": "https://example.com/a.png", "alt_text": "a"}
    controls = [
        kit.ButtonElement(text="Go", action_id="go", value="1", style="primary", confirm=confirm),
        kit.LinkButtonElement(text="Open", url="https://example.com"),
        kit.StaticSelectElement(placeholder="Pick", options=options, action_id="pick"),
        kit.CheckboxesElement(options=options, action_id="tick"),
        kit.DatePickerElement(action_id="day", initial_date="2030-01-01"),
    ]
    blocks = [
        kit.HeaderBlock(text="Release"),
        kit.SectionBlock(text="x" * 3_000, fields=["a", "b"], accessory=kit.ImageElement(**picture)),
        kit.DividerBlock(),
        kit.ImageBlock(title="A", **picture),
        kit.ContextBlock(elements=[kit.MarkdownTextObject(text="*a*")]),
        kit.ActionsBlock(elements=controls),
        kit.RichTextBlock(elements=[line, kit.RichTextListElement(style="bullet", elements=[line])]),
        kit.MarkdownBlock(text="# a"),
    ]
    with served("slack") as twin:
        sent = WebClient(twin.token, base_url=twin.rest_url).chat_postMessage(channel="C1", text="x", blocks=blocks)
        with pytest.raises(SlackApiError) as raised:
            WebClient("wrong", base_url=twin.rest_url).auth_test()
    assert sent["message"]["blocks"] == [block.to_dict() for block in blocks]
    assert (raised.value.response.status_code, raised.value.response["error"]) == (200, "invalid_auth")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        *((name, None) for name in ("large_green_circle", "thumbsup", "+1::skin-tone-3", "flag-fr", "partyparrot")),
        *((name, "invalid_name") for name in ("no_such_emoji", "green_circle", ":tada:", "👍", "+1::skin-tone-9", "")),
    ],
)
def test_a_reaction_is_an_emoji_of_slacks_or_of_the_team(api, name, error):
    assert api("POST /reactions.add", MESSAGE | {"name": name}).get("error") == error


def test_the_messages_of_bots_and_of_the_agent_have_a_bot_id_and_those_of_people_do_not(api):
    sent = api("POST /chat.postMessage", {"channel": "C5", "text": "seen"})
    assert sent["message"]["bot_id"] == api("GET /auth.test")["bot_id"]
    mine, danas, bots = api("GET /conversations.history?channel=C5")["messages"]
    assert (mine["bot_id"], "bot_id" in danas) == (sent["message"]["bot_id"], False)
    assert bots["bot_id"] == api("GET /users.info?user=U2")["user"]["profile"]["bot_id"] != mine["bot_id"]


@pytest.mark.parametrize(
    ("method", "arguments", "code"),
    [
        ("chat.postMessage", {"channel": "C6", "text": "x"}, "not_in_channel"),
        ("conversations.history", {"channel": "C6"}, "not_in_channel"),
        ("conversations.setTopic", {"channel": "C6", "topic": "x"}, "not_in_channel"),
        ("conversations.invite", {"channel": "C6", "users": "U2"}, "not_in_channel"),
        ("conversations.archive", {"channel": "C6"}, "not_in_channel"),
        ("conversations.history", {"channel": "#general"}, "channel_not_found"),
        ("reactions.add", MESSAGE | {"channel": "general", "name": "tada"}, "channel_not_found"),
        ("users.info", {"user": "dana"}, "user_not_found"),
        ("chat.postMessage", {"channel": "C1", "blocks": "[{"}, "invalid_blocks_format"),
        ("chat.postMessage", {"channel": "C1", "blocks": section("x")}, "invalid_blocks_format"),
        ("chat.postMessage", {"channel": "C1", "text": "x", "markdown_text": "x"}, "markdown_text_conflict"),
        ("chat.postMessage", {"channel": "C1", "attachments": [{"text": "x"}] * 101}, "too_many_attachments"),
        ("chat.postMessage", {"channel": "C1", "text": "x", "metadata": {"a": 1}}, "invalid_metadata_schema"),
        ("chat.postMessage", {"channel": "C1", "text": "x", "thread_ts": "first"}, "invalid_thread_ts"),
        ("chat.postMessage", {"channel": "C1", "blocks": [{"type": "video"}]}, "unsupported_endpoint"),
        ("conversations.setTopic", {"channel": "C1", "topic": "x" * 251}, "too_long"),
        ("conversations.create", {"name": "--"}, "invalid_name_punctuation"),
        ("conversations.list", {"types": "public"}, "invalid_types"),
        ("conversations.join", {"channel": "C3"}, "method_not_supported_for_channel_type"),
        ("conversations.open", {"users": "U1", "prevent_creation": True}, "channel_not_found"),
        ("bookmarks.add", {"channel_id": "C1", "title": "a", "link": "https://example.com"}, "invalid_arguments"),
        ("bookmarks.add", {"channel_id": "C1", "title": "a", "type": "link", "link": "wiki"}, "invalid_link"),
        ("files.getUploadURLExternal", {"filename": "a"}, "invalid_arguments"),
        ("users.profile.set", {"profile": {"status_text": "x" * 101}}, "too_long"),
        ("users.profile.set", {"profile": {"status_emoji": ":nope:"}}, "profile_status_set_failed_not_valid_emoji"),
    ],
)
def test_a_call_that_slack_would_not_carry_out_changes_nothing(api, method, arguments, code):
    assert api(f"POST /{method}", arguments)["error"] == code
    assert api.twin.evidence().dump()["diff"] == {}


def test_joining_a_channel_opens_it(api):
    assert api.tool("slack_read_channel", channel_id="C6")["messages"]
    assert api.tool("slack_send_message", channel_id="C6", message="x")["error"] == "not_in_channel"
    api("POST /conversations.join", {"channel": "C6"})
    assert api("POST /chat.postMessage", {"channel": "#sales", "text": "x"})["ok"]


def test_a_message_keeps_its_icon_and_metadata_and_links_names_when_asked(api):
    metadata = {"event_type": "shipped", "event_payload": {"tag": "v1"}}
    text = "@dana @here #random a@dana @nobody"
    api("POST /chat.postMessage", {"channel": "C2", "text": text, "icon_emoji": ":tada:", "metadata": metadata})
    api("POST /chat.postMessage", {"channel": "C2", "text": text, "link_names": True})
    linked, first = api("GET /conversations.history?channel=C2&include_all_metadata=1")["messages"]
    assert (first["text"], first["icons"], first["metadata"]) == (text, {"emoji": ":tada:"}, metadata)
    assert linked["text"] == "<@U1> <!here> <#C2> a@dana @nobody"
    assert api("GET /conversations.history?channel=C2")["messages"][1]["metadata"] == {"event_type": "shipped"}


def test_a_scheduled_message_is_posted_when_it_is_due(api, monkeypatch):
    due = int(time.time()) + 600
    api.tool("slack_schedule_message", channel_id="C1", message="x", post_at=due - 550)
    assert api.failed
    api.tool(
        "slack_schedule_message", channel_id="C1", message="later", post_at=due, thread_ts=TS, reply_broadcast=True
    )
    assert len(api("GET /conversations.history?channel=C1")["messages"]) == 1
    monkeypatch.setattr(time, "time", lambda: due + 5)
    posted = api("GET /conversations.history?channel=C1")["messages"][0]
    assert (posted["text"], posted["ts"], posted["thread_ts"]) == ("later", f"{due}.000000", TS)
    assert api("GET /chat.scheduledMessages.list")["scheduled_messages"] == []


def test_an_upload_is_a_file_only_once_it_is_sent_and_completed(api):
    id_ = api("POST /files.getUploadURLExternal", {"filename": "a", "length": 1})["file_id"]
    completion = {"files": [{"id": id_}], "channel_id": "C1"}
    assert not api("POST /files.completeUploadExternal", completion)["ok"]
    api(f"POST /upload/{id_}", b"a")
    assert api("GET /files.list")["files"] == []
    assert [api("POST /files.completeUploadExternal", completion)["ok"] for _ in range(2)] == [True, False]
    assert [len(api(f"GET /files.list?types={kind}")["files"]) for kind in ("snippets", "images")] == [1, 0]


def test_the_tool_creates_channels_and_direct_messages(api):
    channel = api.tool("slack_create_conversation", channel_name="Launch Plan", user_ids=["U1", "U2"])["channel"]
    assert channel["name"] == "launch-plan"

    def members(**more):
        return api.tool("slack_list_channel_members", channel_id=channel["id"], **more)["members"]

    assert [member["name"] for member in members()] == ["dana", "pome-agent"]
    assert members(include_bots=True, response_format="concise")[1] == {"id": "U2", "name": "ci", "real_name": "ci"}
    assert sorted(members(response_format="ids_only")) == ["U1", "U2", "U_PRIMARY"]
    direct = api.tool("slack_create_conversation", user_ids=["U1"])["channel"]
    api.tool("slack_send_message", channel_id=direct["id"], message="hi")
    [read] = api.tool("slack_read_channel", channel_id="U1", response_format="concise")["messages"]
    assert (read["text"], read.keys()) == ("hi", {"user", "text", "ts"})
    assert api.tool("slack_search_public_and_private", query="in:<@U1>")["messages"]["total"] == 1


def test_the_tool_lets_a_repeated_reaction_pass_and_the_method_does_not(api):
    for _ in range(2):
        assert api.tool("slack_add_reaction", channel_id="C1", message_ts=TS, emoji="tada")["ok"]
    assert api("POST /reactions.add", MESSAGE | {"name": "tada"})["error"] == "already_reacted"


@pytest.mark.parametrize(
    ("arguments", "texts"),
    [
        ({}, ["dana says", "dana says more"]),
        ({"include_bots": True, "sort_dir": "asc", "limit": 1}, ["ci says"]),
        ({"only_my_channels": True}, ["dana says"]),
        ({"context_channel_id": "C6"}, ["dana says more", "dana says"]),
        ({"before": TS}, []),
        ({"channel_types": "private_channel"}, []),
        ({"content_types": "files"}, []),
    ],
)
def test_the_search_tool_obeys_its_arguments(api, arguments, texts):
    found = api.tool("slack_search_public_and_private", query="says", **arguments)
    assert [match["text"] for match in found["messages"]["matches"]] == texts


def test_the_search_tools_page_and_find_files_people_and_channels(api):
    first = api.tool("slack_search_public", query="says", limit=1, max_context_length=2)
    assert first["messages"]["matches"][0]["context"]["before"]["text"] == "ci"
    cursor = first["response_metadata"]["next_cursor"]
    [second] = api.tool("slack_search_public", query="says", cursor=cursor, include_context=False)["messages"][
        "matches"
    ]
    assert (second["text"], "context" in second) == ("dana says more", False)
    api.tool("slack_create_canvas", title="Plan", content="ship it")
    assert api.tool("slack_search_public", query="ship type:canvases", content_types="files")["files"]["total"] == 1
    assert [user["id"] for user in api.tool("slack_search_users", query="builds -dana")["members"]] == ["U2"]
    for archived, ids in ((False, ["C6"]), (True, ["C6", "C7"])):
        found = api.tool("slack_search_channels", query="sales", include_archived=archived)["channels"]
        assert [channel["id"] for channel in found] == ids


def test_a_canvas_is_edited_by_sections_whose_ids_then_expire(api):
    canvas = {
        "canvas_id": api.tool("slack_create_canvas", title="Plan", content="# A\n- one\n- two\n\nend")["canvas_id"]
    }
    heading, items, end = api.tool("slack_read_canvas", **canvas)["section_id_mapping"]
    edits = [
        {"edit_type": "append", "section_id": heading, "content": "intro"},
        {"edit_type": "replace", "section_id": items, "content": "- three"},
        {"edit_type": "delete", "section_id": end},
    ]
    api.tool("slack_update_canvas", sections=edits, **canvas)
    api.tool("slack_update_canvas", action="append", content="more", **canvas)
    assert api.tool("slack_read_canvas", **canvas)["content"] == "# A\n\nintro\n\n- three\n\nmore"
    assert api.tool("slack_update_canvas", sections=edits, **canvas)["error"] == "canvas_editing_failed"


def test_mcp_answers_a_bad_token_with_401_although_slack_does_not(api):
    api("POST /mcp", {"id": 1, "method": "ping"}, {"authorization": "Bearer wrong"})
    assert api.status == 401


@pytest.mark.parametrize(("query", "total"), [("morn", 1), ("orning", 0), ("mor", 0), ("morni*", 1), ("has::eyes:", 1)])
def test_a_search_finds_part_of_a_word_only_with_a_star(api, query, total):
    assert api("POST /search.messages", {"query": query})["messages"]["total"] == total


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"message": "x" * 5_001}, "msg_too_long"),
        ({"message": "x", "draft_id": "Dr1"}, "unsupported_endpoint"),
        ({"message": "x", "blocks": [section("x")]}, "invalid_arguments"),
    ],
)
def test_the_tool_sends_no_message_that_it_cannot_send_as_asked(api, arguments, error):
    assert api.tool("slack_send_message", channel_id="C1", **arguments)["error"] == error
    assert api.twin.evidence().dump()["diff"] == {}


@pytest.mark.parametrize("kind", ["", "application/x-www-form-urlencoded", "text/plain"])
def test_a_json_body_without_its_content_type_is_refused(kind):
    api, message = Driver("slack"), {"channel": "C1", "text": "hi"}
    answer = api("POST /chat.postMessage", message, {"content-type": kind})
    assert answer["error"] == "invalid_arguments" and "Content-Type" in answer["response_metadata"]["messages"][0]
    assert api.passes("No mutation was made")
    assert api("POST /mcp/tools/slack_post_message", {"channel_id": "C1", "text": "hi"}, {"content-type": kind})["ok"]
    assert api("POST /chat.postMessage", message, {"content-type": "application/json;charset=utf-8"})["ok"]
