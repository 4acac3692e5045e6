"""Slack's operations, named as its Web API names them, and the tools that Slack's MCP servers have."""

from pomelo.twins.slack.operations import conversations, files, marks, messages, search, users
from pomelo.twins.slack.operations.base import api

__all__ = ["api", "conversations", "files", "marks", "messages", "search", "users"]

api.alias("slack_send_message", "chat.postMessage", channel_id="channel", message="text")
api.alias("slack_reply_to_thread", "chat.postMessage", requires=["thread_ts"], channel_id="channel")
api.alias("slack_schedule_message", "chat.scheduleMessage", channel_id="channel", message="text")
api.alias(
    "slack_add_reaction", "reactions.add", channel_id="channel", message_ts="timestamp", reaction="name", emoji="name"
)
api.alias("slack_get_reactions", "reactions.get", channel_id="channel", message_ts="timestamp")
api.alias("slack_read_channel", "conversations.history", channel_id="channel")
api.alias("slack_read_thread", "conversations.replies", channel_id="channel", message_ts="ts")
api.alias("slack_get_thread_replies", "conversations.replies", channel_id="channel", thread_ts="ts")
api.alias("slack_read_user_profile", "users.profile.get", user_id="user")
api.alias("slack_read_file", "files.info", file_id="file")
api.alias("slack_read_canvas", "files.info", canvas_id="file")
