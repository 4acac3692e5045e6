"""Metering Claude Code's messages and pricing them. The price list's own calculation is the reference."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime

import genai_prices
import pytest
from genai_prices.data import providers
from genai_prices.types import TieredPrices

from pomelo.agents.claude.side_work import SideWork
from pomelo.agents.claude.usage import Meter, model_of
from pomelo.core import costs, metering, money, wire
from pomelo.core.errors import Invalid
from pomelo.workspaces import config

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
DAY = date(2026, 12, 1)
SONNET = "claude-sonnet-4-5"
MILLION_OUT = {"output_tokens": 1_000_000}


def message(name, model, uncached=0, out=0, read=0, write=0, write_1h=0, speed="standard"):
    usage = {
        "input_tokens": uncached,
        "output_tokens": out,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": write + write_1h,
        "cache_creation": {"ephemeral_5m_input_tokens": write, "ephemeral_1h_input_tokens": write_1h},
        "speed": speed,
    }
    return {"id": name, "model": model, "usage": usage}


def estimate(*messages):
    meter = Meter()
    for each in messages:
        meter.count_message(each, each["model"])
    return costs.estimate(meter.take(), {}, DAY)


def listed_cost(sent, when=NOON):
    usage = sent["usage"]
    cached = usage["cache_read_input_tokens"] + usage["cache_creation_input_tokens"]
    counts = genai_prices.Usage(
        input_tokens=usage["input_tokens"] + cached,
        output_tokens=usage["output_tokens"],
        cache_read_tokens=usage["cache_read_input_tokens"],
        cache_write_tokens=usage["cache_creation_input_tokens"],
        cache_write_1h_tokens=usage["cache_creation"]["ephemeral_1h_input_tokens"],
    )
    found = genai_prices.calc_price(
        counts,
        sent["model"],
        genai_request_timestamp=when,
        price_context={"speed": usage["speed"]},
    )
    return float(found.total_price)


def own_prices(folder, text):
    (folder / "pom.yml").write_text(text)
    return config.load(folder).prices


@pytest.mark.parametrize("model", [SONNET, "claude-haiku-5-5", "claude-opus-4-8", "gemini-2.5-pro", "gpt-5"])
def test_a_sum_of_requests_costs_what_the_list_charges_for_each(model):
    sent = []
    for size in (10_000, 100_000, 100_001, 150_000, 200_000, 200_001, 600_000):
        for speed in ("standard", "fast"):
            counts = {"uncached": 500, "out": 900, "read": size - 3500, "write": 1000, "write_1h": 2000}
            sent.append(message(f"{size}{speed}", model, speed=speed, **counts))
    assert estimate(*sent).priced_usd == pytest.approx(sum(map(listed_cost, sent)))


def test_a_long_context_goes_by_request_and_not_by_sum():
    halves = estimate(message("a", SONNET, uncached=150_000), message("b", SONNET, uncached=150_000))
    whole = estimate(message("a", SONNET, uncached=300_000))
    assert (halves.priced_usd, whole.priced_usd) == (0.9, 1.8)


def test_a_message_that_grows_into_a_higher_tier_counts_once_at_that_tier():
    grown = message("a", SONNET, uncached=300_000, out=50)
    found = estimate(message("a", SONNET, uncached=10, out=1), grown, grown)
    assert found.priced_usd == pytest.approx(listed_cost(grown))
    assert found.by_model[SONNET].input_tokens == 300_000


def test_every_tier_of_a_model_that_can_be_looked_up_is_metered():
    starts = set()
    for provider in providers:
        if provider.model_match or provider.id == "aws":
            for model in provider.models:
                for price in vars(model.get_prices(datetime.now(UTC))).values():
                    if isinstance(price, TieredPrices):
                        starts.update(tier.start for tier in price.tiers)
    assert 200_000 in starts and starts <= set(metering.CONTEXT_TIERS)


@pytest.mark.parametrize(
    ("name", "usd"),
    [
        ("claude-sonnet-4-5-20250929", 15),
        ("Claude-Sonnet-4-5[1M]", 15),
        ("claude-opus-5[1m]", 25),
        ("claude-sonnet-4-5@20250929", 15),
        ("anthropic/claude-sonnet-4.5", 15),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", 15),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0[1m]", 16.5),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-5-20250929-v1:0", 16.5),
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc123", None),
        ("claude-sonnet-99", None),
        ("our-model", None),
        (None, None),
    ],
)
def test_a_model_is_found_under_each_of_its_names_and_an_unknown_one_has_no_price(name, usd):
    [usage] = costs.estimate(metering.of_request(name, MILLION_OUT), {}, DAY).by_model.values()
    assert usage.cost_usd == usd


def test_the_requested_name_counts_only_if_it_is_bedrocks_for_the_model_that_answered():
    regional = "eu.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert model_of({"message": {"model": f"{SONNET}-20250929"}, "requestedModel": regional}) == regional
    assert model_of({"message": {"model": "claude-opus-5"}, "requestedModel": regional}) == "claude-opus-5"
    assert model_of({"message": {"model": SONNET}, "requestedModel": f"{SONNET}[1m]"}) == SONNET


def test_a_total_with_unpriced_tokens_has_no_cost_but_tells_its_priced_part():
    turn = wire.Turn(turn=1, origin="human", prompt="", usage=wire.Usage(cache_read=5))
    metering.add_to(turn, metering.of_request(SONNET, MILLION_OUT))
    metering.add_to(turn, metering.of_request("our model\n", {"input_tokens": 70}))
    costs.price_turn(turn, {})
    assert (turn.cost_usd, turn.priced_usd, turn.unpriced_tokens) == (None, 15, 75)
    assert {name: usage.cost_usd for name, usage in turn.usage_by_model.items()} == {
        SONNET: 15,
        "our?model?": None,
        "unknown": None,
    }
    assert "metered" not in turn.model_dump()
    assert money.show_cost(turn.cost_usd, turn.priced_usd) == "$15.00+?"


def test_a_price_in_pom_yml_comes_before_the_list_under_every_name_of_its_model(tmp_path):
    own = own_prices(tmp_path, "Prices:\n  Claude-Sonnet-4-5:\n    Input: $2\n    output: 10 USD\n    cache-read: 0\n")
    each_kind = dict.fromkeys(("input_tokens", "output_tokens", "cache_read", "cache_write", "cache_write_1h"), 10**6)
    for name in (SONNET, "us.anthropic.claude-sonnet-4-5-20250929-v1:0[1m]", "claude-sonnet-4-5@20250929"):
        assert costs.estimate(metering.of_request(name, each_kind), own, DAY).priced_usd == 2 + 10 + 0 + 2.5 + 4


@pytest.mark.parametrize("model", ["ours", "arn:aws:bedrock:x/y", "@cf/a[1m]", "#1", "7"])
def test_the_suggested_line_gives_the_model_a_price(tmp_path, model):
    line = costs.how_to_price(model).split("`")[3].replace(": N", ": 4")
    own = own_prices(tmp_path, f"prices:\n  {line}\n")
    assert costs.estimate(metering.of_request(model, MILLION_OUT), own, DAY).priced_usd == 4


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("{input: 3}", "prices.ours.output"),
        ("{input: 3, output: 15, cache_raed: 1}", "cache_raed"),
        ("{input: -3, output: 15}", "prices.ours.input"),
        ("{input: .nan, output: 15}", "prices.ours.input"),
        ("{input: 3 €, output: 15}", "pom.yml: prices.ours.input.*US dollars"),
        ("3", "dollars for a million tokens"),
    ],
)
def test_a_bad_price_is_refused(tmp_path, entry, complaint):
    with pytest.raises(Invalid, match=complaint):
        own_prices(tmp_path, f"prices:\n  ours: {entry}\n")


def test_a_compaction_is_on_the_model_that_last_answered_even_before_a_resume(tmp_path):
    path = tmp_path / "transcript.jsonl"
    past = [
        {"type": "assistant", "message": {"model": "first"}},
        {"type": "assistant", "message": {"model": SONNET}},
        {"type": "assistant", "message": {"model": "<synthetic>"}},
        {"type": "user", "message": {"model": "not this", "content": "/compact"}},
    ]
    path.write_text("".join(json.dumps(entry) + "\n" for entry in past))
    meter = Meter()
    side_work = SideWork(meter)
    side_work.follow_compactions(str(path), path.stat().st_size)
    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "c", "compactMetadata": {"preTokens": 9000}}
    with path.open("a") as file:
        file.write(json.dumps(boundary) + "\n")
    side_work.read(str(path))
    assert meter.take() == metering.of_request(SONNET, {"input_tokens": 9000})


def test_neither_the_command_line_nor_the_host_loads_the_price_list():
    code = "import sys, pomelo.cli.fleet, pomelo.cli.agent, pomelo.workers.host.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pomelo.core.prices" in loaded and "genai_prices" not in loaded
