"""The team and its people."""

from typing import Annotated

from pydantic import BaseModel, ValidationError

from pomelo.twins.kit import ApiError, Json, Lacked, Row
from pomelo.twins.slack.operations.base import LOCALE, Cursor, Encoded, Workspace, error, found, method
from pomelo.twins.slack.operations.emoji import is_emoji

MAX_STATUS = 100


class Profile(BaseModel):
    """The fields that can be set. Slack ignores any other."""

    display_name: str | None = None
    email: str | None = None
    first_name: str | None = None
    last_name: str | None = None
    phone: str | None = None
    pronouns: str | None = None
    real_name: str | None = None
    status_emoji: str | None = None
    status_expiration: int | None = None
    status_text: str | None = None
    title: str | None = None
    fields: Annotated[Json | None, Lacked] = None


def show_user(slack: Workspace, row: Row, include_locale: bool = False) -> Json:
    profile = {"real_name": row["real_name"], "display_name": row["name"]}
    if row["email"]:
        profile["email"] = row["email"]
    if row["is_bot"]:
        profile["bot_id"] = slack.bot_ids[row["id"]]
    view = {key: row[key] for key in ("id", "name", "real_name", "is_bot", "is_admin", "tz")}
    if include_locale:
        view["locale"] = LOCALE
    return view | {
        "team_id": slack.team["id"],
        **dict.fromkeys(("deleted", "is_owner", "is_restricted", "is_ultra_restricted", "is_app_user"), False),
        "profile": {"status_text": "", "status_emoji": "", **profile, **row["profile"]},
    }


@method("api.test", reads=True, tool=False)
def test_api(error: str = "") -> Json:
    if error:
        raise ApiError(200, {"ok": False, "error": error, "args": {"error": error}})
    return {"args": {}}


@method("auth.test", reads=True)
def whoami(slack: Workspace) -> Json:
    """Get the user and the team that the token belongs to."""
    team = slack.team
    me = {"user": slack.user(slack.me)["name"], "user_id": slack.me, "bot_id": slack.bot_ids[slack.me]}
    return {"url": f"https://{team['domain']}.slack.example/", "team": team["name"], "team_id": team["id"], **me}


@method("team.info", reads=True)
def get_team(
    slack: Workspace, team: str = "", domain: str = "", include_slackbot_availability: Annotated[bool, Lacked] = False
) -> Json:
    """Get the team."""
    if team not in ("", slack.team["id"]) or domain not in ("", slack.team["domain"]):
        raise error("team_not_found")
    return {"team": {key: slack.team[key] for key in ("id", "name", "domain")}}


@method("emoji.list", reads=True)
def list_emoji(slack: Workspace, include_categories: Annotated[bool, Lacked] = False) -> Json:
    """List the team's custom emoji."""
    return {"emoji": {row["name"]: row["url"] for row in slack.db.rows("emoji")}}


@method("users.list", reads=True)
def get_users(slack: Workspace, cursor: Cursor, include_locale: bool = False) -> Json:
    """List the team's users."""
    rows = slack.db.rows("users")
    return cursor.page("members", rows, "id", lambda row: show_user(slack, row, include_locale), usual=len(rows))


@method("users.info", reads=True)
def get_user(slack: Workspace, user: str, include_locale: bool = False) -> Json:
    """Get a user by id."""
    return {"user": show_user(slack, slack.user(user), include_locale)}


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
    try:
        values = Profile.model_validate(profile or {name: value}).model_dump(exclude_none=True)
    except ValidationError as invalid:
        raise error("invalid_profile", invalid.errors()[0]["msg"]) from None
    if len(values.get("status_text", "")) > MAX_STATUS:
        raise error("too_long")
    if values.get("status_emoji") and not is_emoji(slack.db, values["status_emoji"].strip(":")):
        raise error("profile_status_set_failed_not_valid_emoji")
    if "email" in values and not slack.user(slack.me)["is_admin"]:
        raise error("not_admin")
    columns = {key: values[key] for key in ("real_name", "email") if key in values}
    slack.db.update("users", row, profile=row["profile"] | values, **columns)
    return get_user_profile(slack, row["id"])
