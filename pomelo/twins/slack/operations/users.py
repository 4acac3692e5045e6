"""The team and its people."""

from typing import Annotated

from pomelo.twins.kit import Json, Row
from pomelo.twins.slack.operations.base import Cursor, Encoded, Workspace, error, found, method


def show_user(slack: Workspace, row: Row) -> Json:
    profile = {"real_name": row["real_name"], "display_name": row["name"], "email": row["email"]}
    return {
        **{key: row[key] for key in ("id", "name", "real_name", "is_bot", "is_admin", "tz")},
        "team_id": slack.team["id"],
        **dict.fromkeys(("deleted", "is_owner", "is_restricted", "is_ultra_restricted", "is_app_user"), False),
        "profile": {"status_text": "", "status_emoji": "", **profile, **row["profile"]},
    }


@method("api.test", reads=True, tool=False)
def test_api() -> Json:
    return {"args": {}}


@method("auth.test", reads=True)
def whoami(slack: Workspace) -> Json:
    """Get the user and the team that the token belongs to."""
    team = slack.team
    me = {"user": slack.user(slack.me)["name"], "user_id": slack.me}
    return {"url": f"https://{team['domain']}.slack.example/", "team": team["name"], "team_id": team["id"], **me}


@method("team.info", reads=True)
def get_team(slack: Workspace) -> Json:
    """Get the team."""
    return {"team": {key: slack.team[key] for key in ("id", "name", "domain")}}


@method("emoji.list", reads=True)
def list_emoji(slack: Workspace) -> Json:
    """List the team's custom emoji."""
    return {"emoji": {row["name"]: row["url"] for row in slack.db.rows("emoji")}}


@method("users.list", reads=True)
def get_users(slack: Workspace, cursor: Cursor) -> Json:
    """List the team's users."""
    rows = slack.db.rows("users")
    return cursor.page("members", rows, "id", lambda row: show_user(slack, row), usual=len(rows))


@method("users.info", reads=True)
def get_user(slack: Workspace, user: str) -> Json:
    """Get a user by id or name."""
    return {"user": show_user(slack, slack.user(user))}


@method("users.lookupByEmail", reads=True)
def find_user_by_email(slack: Workspace, email: str) -> Json:
    """Get a user by email address."""
    return {"user": show_user(slack, found(slack.db.find("users", email=email), "users_not_found"))}


@method("users.profile.get", reads=True)
def get_user_profile(slack: Workspace, user: str = "") -> Json:
    """Get a user's profile, or your own."""
    return {"profile": show_user(slack, slack.user(user or slack.me))["profile"]}


@method("users.profile.set")
def set_user_profile(
    slack: Workspace, user: str = "", profile: Annotated[Json | None, Encoded] = None, name: str = "", value: str = ""
) -> Json:
    """Set fields of your profile, or of anyone's if you are an admin."""
    row = slack.user(user or slack.me)
    if row["id"] != slack.me and not slack.user(slack.me)["is_admin"]:
        raise error("not_admin")
    slack.db.update("users", row, profile=row["profile"] | (profile or {}) | ({name: value} if name else {}))
    return get_user_profile(slack, row["id"])
