"""One question to a model, through Anthropic's SDK or OpenAI's, and the text of its finished reply.

The SDKs load only when a judge is asked, since they would double an idle worker's memory. Requests
hold no other optional field than the schema: current models refuse `temperature`, and OpenAI's
refuse `max_tokens`. They ask for no stream, which the SDKs could not retry once it has begun, but
some gateways send one all the same.
"""

import os
import re
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

RETRIES = 3  # by the SDKs, on 429, 5xx and lost connections
TIMEOUT = 120
MAX_TOKENS = 16_000  # Anthropic requires a limit, and counts a model's thinking towards it

# Compatible endpoints have many words for a normal end, so the bad ones are listed.
_UNFINISHED = (
    "length",
    "max_tokens",
    "model_length",
    "model_context_window_exceeded",
    "pause_turn",
    "refusal",
    "content_filter",
    "schema_enforcement_failed",
    "error",
    "abort",
    "insufficient_system_resource",
)


class Anthropic:
    """The Messages API."""

    def __init__(self, key: str, base_url: str) -> None:
        import anthropic

        self._client = anthropic.Anthropic(api_key=key, base_url=base_url, max_retries=RETRIES, timeout=TIMEOUT)

    def ask(self, model: str, instructions: str, question: str, schema: Json | None) -> str:
        import anthropic

        shape: Any = {"format": {"type": "json_schema", "schema": schema}}
        response = self._client.messages.with_raw_response.create(
            model=model,
            max_tokens=MAX_TOKENS,
            system=instructions,
            messages=[{"role": "user", "content": question}],
            output_config=shape if schema else anthropic.omit,
        ).http_response
        if _is_stream(response):
            return self._streamed(anthropic.Stream(cast_to=object, response=response, client=self._client))
        reply = response.json()
        _require_finished(reply.get("stop_reason"), reply.get("stop_details"))
        return _text(reply.get("content"), reply)

    def _streamed(self, events: Iterable[Any]) -> str:
        pieces = []
        ending = {}
        for event in events:
            if event["type"] == "content_block_delta" and event["delta"]["type"] == "text_delta":
                pieces.append(event["delta"]["text"])
            elif event["type"] == "message_delta":
                ending = event["delta"]
        _require_ended(ending.get("stop_reason"), ending.get("stop_details"))
        return "".join(pieces)


class OpenAI:
    """The Chat Completions API, of OpenAI or of a `third_party` that follows it."""

    def __init__(self, key: str, base_url: str, third_party: bool) -> None:
        import openai

        headers: Json = {}
        if third_party:  # the SDK would send it the headers that this process's environment holds for OpenAI
            custom = re.findall(r"^\s*([^:\n]+?)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""), re.MULTILINE)
            headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.omit)
            headers["Authorization"] = f"Bearer {key}"
        self._client = openai.OpenAI(
            api_key=key, base_url=base_url, max_retries=RETRIES, timeout=TIMEOUT, default_headers=headers
        )

    def ask(self, model: str, instructions: str, question: str, schema: Json | None) -> str:
        import openai

        shape: Any = {"type": "json_schema", "json_schema": {"name": "verdict", "strict": True, "schema": schema}}
        response = self._client.chat.completions.with_raw_response.create(
            model=model,
            messages=[{"role": "system", "content": instructions}, {"role": "user", "content": question}],
            response_format=shape if schema else openai.omit,
        ).http_response
        if _is_stream(response):
            return self._streamed(openai.Stream(cast_to=object, response=response, client=self._client))
        reply = response.json()
        if not reply.get("choices"):  # a gateway may report its provider's failure with status 200
            raise ValueError(f"its reply holds no text: {reply}")
        choice = reply["choices"][0]
        refusal = choice["message"].get("refusal")
        reason = "refusal" if refusal else choice.get("finish_reason")
        _require_finished(reason, refusal)
        return _text(choice["message"].get("content"), reply)

    def _streamed(self, chunks: Iterable[Any]) -> str:
        text = ""
        refusal = ""
        reason = None
        for chunk in chunks:
            for choice in chunk.get("choices") or ():
                text += _text(choice["delta"].get("content") or "", chunk)
                refusal += choice["delta"].get("refusal") or ""
                reason = choice.get("finish_reason") or reason
        _require_ended("refusal" if refusal else reason, refusal)
        return text


def _is_stream(response: Any) -> bool:
    return "text/event-stream" in response.headers.get("content-type", "")


def _text(content: object, reply: Json) -> str:
    """Return a message's text. Its content may be a list of blocks, some of which hold thinking."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "".join(block["text"] for block in content if block["type"] == "text")
    raise ValueError(f"its reply holds no text: {reply}")


def _require_ended(reason: str | None, detail: object) -> None:
    """Raise unless a stream ended well. One that breaks off has no reason for its end."""
    if reason is None:
        raise ValueError("its reply broke off before the end of the stream")
    _require_finished(reason, detail)


def _require_finished(reason: str | None, detail: object) -> None:
    """Raise if a reply was refused or cut short.

    Such a reply comes with status 200, and what there is of it may look like a verdict.
    """
    if reason and reason.lower() in _UNFINISHED:
        message = f"its reply ended with `{reason}`"
        if detail:
            message += f": {detail}"
        raise ValueError(message)
