"""What Stripe refuses, the twin does too."""

import time

import pytest

from tests.twins.helpers import Driver

ORDER = {"amount": 500, "currency": "usd"}
CARD = {"number": "4242424242424242", "exp_month": 12, "exp_year": time.gmtime().tm_year + 1}


@pytest.fixture
def api():
    return Driver("stripe", customers=[{"id": "cus_1"}, {"id": "cus_2"}], products=[{"id": "prod_1", "name": "Tea"}])


def card(**changes):
    return {"type": "card", "card": CARD | changes}


@pytest.mark.parametrize("ending", ["detached", "customer deleted", "paid unattached"])
def test_a_payment_method_that_is_spent_can_be_neither_attached_nor_charged(api, ending):
    method = api("POST /v1/payment_methods", card())["id"]
    payment = ORDER | {"payment_method": method, "confirm": True}
    if ending == "paid unattached":
        assert api("POST /v1/payment_intents", payment)["status"] == "succeeded"
    else:
        api(f"POST /v1/payment_methods/{method}/attach", {"customer": "cus_1"})
        api(f"POST /v1/payment_methods/{method}/detach" if ending == "detached" else "DELETE /v1/customers/cus_1")
    for route, body in (
        (f"payment_methods/{method}/attach", {"customer": "cus_2"}),
        ("payment_intents", payment),
        ("customers", {"payment_method": method}),
    ):
        assert "may not be used again" in api(f"POST /v1/{route}", body)["error"]["message"]
        assert api.status == 400


def test_an_attached_card_pays_again_and_stops_being_the_default_when_detached(api):
    settings = {"invoice_settings": {"default_payment_method": "pm_card_visa"}}
    customer = api("POST /v1/customers", {"payment_method": "pm_card_visa", **settings})
    method = customer["invoice_settings"]["default_payment_method"]
    payment = ORDER | {"payment_method": method, "customer": customer["id"], "confirm": True}
    assert [api("POST /v1/payment_intents", payment)["status"] for _ in range(2)] == ["succeeded"] * 2
    api(f"POST /v1/payment_methods/{method}/detach")
    assert api(f"GET /v1/customers/{customer['id']}")["invoice_settings"]["default_payment_method"] is None


@pytest.mark.parametrize(
    ("route", "body", "status"),
    [
        ("POST /v1/payment_methods", card(exp_year=2020), 402),
        ("POST /v1/payment_methods", card(exp_month=13), 402),
        ("POST /v1/payment_methods", card(cvc="1"), 402),
        ("POST /v1/payment_methods", card(number="4532015112830366"), 402),
        ("POST /v1/payment_methods", card(number="4000002500003155"), 501),
        ("POST /v1/payment_methods", card(exp_year=None), 400),
        ("POST /v1/payment_methods", card(name="Dana"), 400),
        ("POST /v1/payment_methods/pm_card_chargeDeclined/attach", {"customer": "cus_1"}, 402),
        ("POST /v1/customers", {"email": "dana@example"}, 400),
        ("POST /v1/customers", {"address": {"zip": "1"}}, 400),
        ("POST /v1/customers", {"shipping": {"name": "Dana"}}, 400),
        ("POST /v1/customers", {"metadata": {"k" * 41: "v"}}, 400),
        ("POST /v1/customers", {"metadata": {"k": "v" * 501}}, 400),
        ("POST /v1/customers", {"metadata": {f"k{n}": "v" for n in range(51)}}, 400),
        ("POST /v1/customers/cus_1", {"invoice_settings": {"default_payment_method": "pm_card_visa"}}, 400),
        ("POST /v1/payment_intents", ORDER | {"currency": "xyz"}, 400),
        ("POST /v1/payment_intents", ORDER | {"currency": "mxn"}, 400),
        ("POST /v1/payment_intents", b"amount=200.00&currency=usd", 400),
        ("POST /v1/payment_intents", ORDER | {"receipt_email": "dana"}, 400),
        ("POST /v1/payment_intents", ORDER | {"off_session": True}, 400),
        ("POST /v1/payment_intents", ORDER | {"statement_descriptor": "TEA SHOP"}, 400),
        ("POST /v1/payment_intents", ORDER | {"statement_descriptor_suffix": "x" * 23}, 400),
        ("POST /v1/payment_intents", ORDER | {"payment_method": "pm_card_threeDSecure2Required"}, 501),
        ("POST /v1/payment_intents", ORDER | {"payment_method_options": {"card": {"capture_method": "manual"}}}, 501),
        ("POST /v1/payment_intents", ORDER | {"payment_method_data": card()}, 501),
        (
            "POST /v1/payment_intents",
            ORDER | {"automatic_payment_methods": {"enabled": True}, "payment_method": "pm_card_visa", "confirm": True},
            400,
        ),
        ("POST /v1/prices", b"product=prod_1&currency=usd&unit_amount=5&recurring[interval]=monthly", 400),
        ("POST /v1/refunds", b"charge=ch_1&amount=20.00", 400),
        ("POST /v1/refunds", b"charge=ch_1&idempotency_key=k", 400),
        ("POST /v1/payment_intents/pi_1", {"off_session": True}, 400),
        ("GET /x402/protected-resource?x_payment=e30=", None, 400),
        ("GET /v1/refunds?charge=ch_9", None, 400),
        ("GET /v1/charges?customer=cus_9", None, 400),
        ("GET /v1/customers?starting_after=cus_1&ending_before=cus_2", None, 400),
        ("GET /v1/customers/search?query=name~'da'", None, 400),
        ("GET /v1/payment_intents/pi_1?client_secret=wrong", None, 400),
    ],
)
def test_a_request_that_stripe_would_not_carry_out_changes_nothing(api, route, body, status):
    api(route, body)
    assert api.status == status
    assert api.twin.evidence().dump()["diff"] == {}


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"human_confirmation": {}}, 200),
        ({"stripe_context": None}, 400),
        ({"livemode": None}, 400),
        ({"stripe_context": "acct_other"}, 403),
        ({"livemode": True}, 400),
        ({"human_confirmation": {"approval_token": "approval_1"}}, 501),
    ],
)
def test_the_refund_tool_takes_the_arguments_of_stripes_own_server(api, arguments, status):
    api.tool(
        "create_refund", payment_intent="pi_1", **{"stripe_context": "acct_default", "livemode": False} | arguments
    )
    assert [call["status"] for call in api.twin.evidence().calls()] == [status]
    assert len(api("GET /v1/refunds")["data"]) == (status == 200)


def test_a_call_on_behalf_of_another_account_is_refused(api):
    api("POST /v1/refunds", {"charge": "ch_1"}, {"stripe-account": "acct_other"})
    assert api.status == 403


def test_a_charge_is_refunded_once_all_that_was_captured_is(api):
    held = ORDER | {"payment_method": "pm_card_visa", "confirm": True, "capture_method": "manual"}
    intent = api("POST /v1/payment_intents", held)["id"]
    api(f"POST /v1/payment_intents/{intent}/capture", {"amount_to_capture": 100})
    charge = api("POST /v1/refunds", {"payment_intent": intent, "expand": ["charge"]})["charge"]
    assert (charge["amount_refunded"], charge["refunded"]) == (100, True)
