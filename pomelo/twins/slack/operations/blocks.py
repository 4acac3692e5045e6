"""Block Kit: the blocks that a message may have, with the limits that Slack sets on them."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from pomelo.twins.kit import Json, Problem, Refusal
from pomelo.twins.slack.operations.base import error

MAX_BLOCKS = 50
MAX_MARKDOWN = 12_000  # in all the markdown blocks of a message
# Slack has these too. The twin cannot tell a good one from a bad one, so it takes none.
LACKED_BLOCKS = [
    "alert",
    "auth_provider",
    "call",
    "card",
    "carousel",
    "container",
    "context_actions",
    "data_table",
    "data_visualization",
    "file",
    "input",
    "layout",
    "plan",
    "task_card",
    "video",
]
_LACKED_ELEMENTS = ("rich_text_input", "workflow_button")

Id = Annotated[str, Field(min_length=1, max_length=255)]
Link = Annotated[str, Field(max_length=3_000, pattern=r"^[a-zA-Z][a-zA-Z0-9+.-]*:\S+$")]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


class PlainText(Part):
    type: Literal["plain_text"]
    text: Annotated[str, Field(min_length=1, max_length=3_000)]
    emoji: bool | None = None


class Mrkdwn(Part):
    type: Literal["mrkdwn"]
    text: Annotated[str, Field(min_length=1, max_length=3_000)]
    verbatim: bool | None = None


def _at_most(limit: int) -> BeforeValidator:
    """Return a validator that limits the text of a text object."""

    def check(value: Any) -> Any:
        if isinstance(value, dict) and len(str(value.get("text"))) > limit:
            raise ValueError(f"text must be less than {limit + 1} characters")
        return value

    return BeforeValidator(check)


Text = Annotated[PlainText | Mrkdwn, Field(discriminator="type")]
Label = Annotated[PlainText, _at_most(75)]


class Confirmation(Part):
    title: Annotated[PlainText, _at_most(100)] | None = None
    text: Annotated[Text, _at_most(300)]
    confirm: Annotated[PlainText, _at_most(30)] | None = None
    deny: Annotated[PlainText, _at_most(30)] | None = None
    style: Literal["primary", "danger"] | None = None


class Option(Part):
    text: Annotated[Text, _at_most(75)]
    value: Annotated[str, Field(max_length=150)]
    description: Annotated[Text, _at_most(75)] | None = None
    url: Link | None = None


class Control(Part):
    action_id: Id | None = None
    confirm: Confirmation | None = None


class Button(Control):
    type: Literal["button"]
    text: Label
    value: Annotated[str, Field(min_length=1, max_length=2_000)] | None = None
    url: Link | None = None
    style: Literal["primary", "danger"] | None = None
    accessibility_label: Annotated[str, Field(max_length=75)] | None = None
    agent_prompt: Annotated[str, Field(max_length=4_000)] | None = None
    agent_prompt_display: str | None = None
    visible_to_user_ids: list[str] | None = None


class Overflow(Control):
    type: Literal["overflow"]
    options: Annotated[list[Option], Field(min_length=1, max_length=5)]


class Choices(Control):
    type: Literal["checkboxes", "radio_buttons"]
    options: Annotated[list[Option], Field(min_length=1, max_length=10)]
    initial_option: Option | None = None
    initial_options: list[Option] | None = None
    focus_on_load: bool | None = None


class Picker(Control):
    """Its first value and its filters differ by type, and are not checked."""

    model_config = ConfigDict(extra="allow")

    type: Literal[
        "channels_select",
        "conversations_select",
        "datepicker",
        "datetimepicker",
        "external_select",
        "multi_channels_select",
        "multi_conversations_select",
        "multi_external_select",
        "multi_static_select",
        "multi_users_select",
        "static_select",
        "timepicker",
        "users_select",
    ]
    placeholder: Annotated[PlainText, _at_most(150)] | None = None
    options: Annotated[list[Option], Field(min_length=1, max_length=100)] | None = None
    option_groups: Annotated[list[Json], Field(min_length=1, max_length=100)] | None = None

    @model_validator(mode="after")
    def _has_options(self) -> Self:
        if self.type.endswith("static_select") and bool(self.options) == bool(self.option_groups):
            raise ValueError("must have either options or option_groups")
        return self


class Image(Part):
    type: Literal["image"]
    alt_text: Annotated[str, Field(max_length=2_000)]
    image_url: Link | None = None
    slack_file: Json | None = None

    @model_validator(mode="after")
    def _has_source(self) -> Self:
        if bool(self.image_url) == bool(self.slack_file):
            raise ValueError("must have either image_url or slack_file")
        return self


class Block(Part):
    block_id: Id | None = None


class ImageBlock(Image, Block):
    title: Annotated[PlainText, _at_most(2_000)] | None = None


class Section(Block):
    type: Literal["section"]
    text: Text | None = None
    fields: Annotated[list[Annotated[Text, _at_most(2_000)]], Field(min_length=1, max_length=10)] | None = None
    accessory: Annotated[Button | Overflow | Choices | Picker | Image, Field(discriminator="type")] | None = None
    expand: bool | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if not (self.text or self.fields):
            raise ValueError("must have text or fields")
        return self


class Header(Block):
    type: Literal["header"]
    text: Annotated[PlainText, _at_most(150)]
    level: Literal[1, 2, 3, 4] | None = None


class Divider(Block):
    type: Literal["divider"]


class Markdown(Block):
    type: Literal["markdown"]
    text: Annotated[str, Field(min_length=1)]


class Context(Block):
    type: Literal["context"]
    elements: Annotated[
        list[Annotated[PlainText | Mrkdwn | Image, Field(discriminator="type")]], Field(min_length=1, max_length=10)
    ]


class Actions(Block):
    type: Literal["actions"]
    elements: Annotated[
        list[Annotated[Button | Overflow | Choices | Picker, Field(discriminator="type")]],
        Field(min_length=1, max_length=25),
    ]

    @model_validator(mode="after")
    def _ids_differ(self) -> Self:
        _refuse_repeats("action_id", [element.action_id for element in self.elements])
        return self


_SPAN_NEEDS = {
    "broadcast": "range",
    "channel": "channel_id",
    "color": "value",
    "date": "timestamp",
    "emoji": "name",
    "link": "url",
    "team": "team_id",
    "text": "text",
    "user": "user_id",
    "usergroup": "usergroup_id",
}


def _check_span(span: Any) -> Any:
    kind = str(span.get("type")) if isinstance(span, dict) else ""
    if kind not in _SPAN_NEEDS:
        raise ValueError(f"type must be one of: {', '.join(_SPAN_NEEDS)}")
    if not span.get(_SPAN_NEEDS[kind]):
        raise ValueError(f"missing required field: {_SPAN_NEEDS[kind]}")
    return span


class Paragraph(Part):
    type: Literal["rich_text_section", "rich_text_quote", "rich_text_preformatted"]
    elements: list[Annotated[Json, BeforeValidator(_check_span)]]
    border: int | None = None
    language: str | None = None


class BulletList(Part):
    type: Literal["rich_text_list"]
    style: Literal["bullet", "ordered"]
    elements: list[Paragraph]
    indent: int | None = None
    offset: int | None = None
    border: int | None = None


class RichText(Block):
    type: Literal["rich_text"]
    elements: list[Annotated[Paragraph | BulletList, Field(discriminator="type")]]


class RawCell(Part):
    type: Literal["raw_text", "raw_number"]
    text: Annotated[str, Field(min_length=1)]
    value: float | None = None


class Table(Block):
    type: Literal["table"]
    rows: Annotated[
        list[Annotated[list[Annotated[RawCell | RichText, Field(discriminator="type")]], Field(max_length=20)]],
        Field(min_length=1, max_length=100),
    ]
    column_settings: Annotated[list[Json | None], Field(max_length=20)] | None = None


AnyBlock = Actions | Context | Divider | Header | ImageBlock | Markdown | RichText | Section | Table
_BLOCKS: TypeAdapter[list[AnyBlock]] = TypeAdapter(
    Annotated[list[Annotated[AnyBlock, Field(discriminator="type")]], Field(max_length=MAX_BLOCKS)],
    config=ConfigDict(defer_build=True),
)


def check_blocks(blocks: Any, code: str = "invalid_blocks") -> None:
    """Raise the error `code`, with the place of the first fault, unless Slack would take the blocks."""
    try:
        parsed = _BLOCKS.validate_python(blocks)
        _refuse_repeats("block_id", [block.block_id for block in parsed])
        if sum(len(block.text) for block in parsed if isinstance(block, Markdown)) > MAX_MARKDOWN:
            raise ValueError(f"markdown blocks may have {MAX_MARKDOWN} characters in all")
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        tag = fault.get("ctx", {}).get("tag")
        is_whole_block = len(fault["loc"]) == 1
        lacked = LACKED_BLOCKS if is_whole_block else _LACKED_ELEMENTS
        if tag in lacked:
            raise Refusal(Problem.UNSUPPORTED, f"The slack twin does not implement `{tag}` in blocks") from None
        raise error(code, f"{fault['msg']} [at /blocks/{'/'.join(map(str, fault['loc']))}]") from None
    except ValueError as invalid:
        raise error(code, str(invalid)) from None


def _refuse_repeats(field: str, values: list[str | None]) -> None:
    given = [value for value in values if value]
    if len(set(given)) < len(given):
        raise ValueError(f"each {field} must be unique")
