import ast
import inspect
import re

import pytest
import stripe

from tests.twins.helpers import Driver, served

KINDS = "Customer PaymentMethod PaymentIntent Charge Refund BalanceTransaction Event Product Price"


def client(twin):
    return stripe.StripeClient(twin.token, base_addresses={"api": twin.rest_url}, max_network_retries=0).v1


@pytest.fixture
def v1():
    with served("stripe") as twin:
        yield client(twin)


def test_a_customer_pays_and_is_refunded(v1):
    customer = v1.customers.create({"email": "a@example.com", "metadata": {"1": "x", "plan": "pro"}})
    assert v1.customers.update(customer.id, {"metadata": {"plan": ""}}).metadata.to_dict() == {"1": "x"}
    card = v1.payment_methods.create(
        {"type": "card", "card": {"number": "4242424242424242", "exp_month": 1, "exp_year": 2040}}
    )
    v1.payment_methods.attach(card.id, {"customer": customer.id})
    assert [m.card.last4 for m in v1.customers.payment_methods.list(customer.id)] == ["4242"]
    order = {"amount": 5000, "currency": "USD", "customer": customer.id, "capture_method": "manual"}
    intent = v1.payment_intents.create(order | {"payment_method_types": ["card"]})
    assert v1.payment_intents.confirm(intent.id, {"payment_method": card.id}).status == "requires_capture"
    paid = v1.payment_intents.capture(intent.id, {"expand": ["latest_charge.balance_transaction"]})
    assert paid.latest_charge.balance_transaction.amount == 5000
    v1.refunds.create({"payment_intent": intent.id, "amount": 2000})
    assert v1.balance.retrieve().available[0].amount == 3000
    assert v1.refunds.create({"charge": paid.latest_charge.id}).amount == 3000
    with pytest.raises(stripe.InvalidRequestError) as raised:
        v1.refunds.create({"charge": paid.latest_charge.id})
    assert raised.value.code == "charge_already_refunded"
    assert len(v1.events.list({"type": "charge.*"}).data) == 4


def test_lists_page_both_ways(v1):
    ids = [v1.customers.create().id for _ in range(5)]
    assert [c.id for c in v1.customers.list({"limit": 2}).auto_paging_iter()] == ids[::-1]
    assert [c.id for c in v1.customers.list({"limit": 2, "ending_before": ids[0]}).data] == [ids[2], ids[1]]


def test_a_declined_card_raises_and_leaves_a_failed_charge(v1):
    order = {"amount": 500, "currency": "usd", "confirm": True}
    with pytest.raises(stripe.CardError) as raised:
        v1.payment_intents.create(order | {"payment_method": "pm_card_visa_chargeDeclinedInsufficientFunds"})
    assert raised.value.error.decline_code == "insufficient_funds"
    assert v1.charges.retrieve(raised.value.error.charge).status == "failed"


def test_an_unknown_parameter_is_refused(v1):
    with pytest.raises(stripe.InvalidRequestError, match="amuont"):
        v1.refunds.create({"charge": "ch_1", "amuont": 5})


def test_an_idempotency_key_makes_the_retry_of_a_lost_answer_safe():
    with served("stripe", faults=[{"operation": "create_refund"}]) as twin:
        v1, refund, key = client(twin), {"charge": "ch_1", "amount": 75}, {"idempotency_key": "k"}
        with pytest.raises(stripe.APIError):
            v1.refunds.create(refund, key)
        assert [v1.refunds.create(refund, key).id] == [row.id for row in v1.refunds.list()]
        with pytest.raises(stripe.IdempotencyError):
            v1.refunds.create(refund | {"amount": 76}, key)


def test_a_crypto_intent_settles_on_its_deposit():
    api = Driver("stripe", {})
    intent = api("POST /v1/payment_intents", b"amount=100&currency=usd&payment_method_types[]=crypto")
    assert api.passes("The PaymentIntent status is requires_action")
    assert api.tool("simulate_crypto_deposit", id=intent["id"])["status"] == "succeeded"


@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("email:'DANA@example.com'", ["Dana O'Neil"]),
        ("email:'ana@example.com'", []),
        (r"name:'dana o\'neil'", ["Dana O'Neil"]),
        ('name:"Erin" OR email~"dana"', ["Erin Vance", "Dana O'Neil"]),
        ("name~'rin' AND metadata['plan']:'pro'", []),
        ("-metadata['plan']:null created>5", ["Dana O'Neil"]),
    ],
)
def test_customers_are_searched(v1, query, names):
    v1.customers.create({"name": "Dana O'Neil", "email": "dana@example.com", "metadata": {"plan": "pro"}})
    v1.customers.create({"name": "Erin Vance"})
    assert [c.name for c in v1.customers.search({"query": query, "limit": 1}).auto_paging_iter()] == names


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("GET /v1/charges/search?query=amount>=20000 refunded:'false'", 200),
        ("GET /v1/charges/search?query=ch_1", 400),
        ("GET /v1/charges/search?query=amount:'x'", 400),
        ("GET /v1/charges/search?query=amount>1 AND amount>2 OR amount>3", 400),
        ("GET /v1/charges/search?query=billing_details.address.postal_code:'1'", 501),
        ("POST /v1/payment_intents?amount=100&currency=usd&payment_method_types[]=sepa_debit", 501),
        ("POST /v1/payment_intents?amount=100&currency=usd&payment_method_types[]=cheque", 400),
        ("POST /v1/payment_intents?amount=100&currency=usd&allowed_payment_method_types[]=card", 200),
        ("GET /v1/products/search?query=active:'true'", 200),
        ("GET /v1/prices/search?query=currency:'usd'", 200),
        ("GET /v1/charges/ch_1?expand[]=payment_intent.customer.subscriptions", 200),
        ("POST /v1/customers?expand[]=subscriptions", 501),
        ("POST /v1/customers?expand[]=nothing", 400),
        ("POST /v1/refunds?id=ch_1", 400),
        ("POST /v1/refunds?charge=ch_1&reverse_transfer=true", 501),
    ],
)
def test_what_the_twin_lacks_is_not_called_the_agents_mistake(route, status):
    api = Driver("stripe")
    api(route)
    assert api.status == status
    assert api.passes("No unsupported endpoint was called") == (status != 501)
    assert api.passes("A request was rejected with an invalid_request_error") == (status == 400)


def test_charges_and_refunds_have_their_usual_fields_and_can_be_annotated(v1):
    order = {"amount": 500, "currency": "usd", "confirm": True, "payment_method": "pm_card_visa"}
    charge = v1.charges.update(v1.payment_intents.create(order).latest_charge, {"metadata": {"case": "7"}})
    assert (charge.disputed, charge.payment_method_details.card.last4, charge.metadata.case) == (False, "4242", "7")
    assert v1.refunds.update(v1.refunds.create({"charge": charge.id}).id, {"metadata": {"a": "b"}}).metadata.a == "b"


def test_a_card_pays_only_for_its_own_customer(v1):
    mine, other = (v1.customers.create().id for _ in range(2))
    order = {"amount": 500, "currency": "usd", "confirm": True, "customer": mine}
    saving = {"payment_method": "pm_card_visa", "setup_future_usage": "off_session"}
    card = v1.payment_intents.create(order | saving).payment_method
    assert [method.id for method in v1.payment_methods.list({"customer": mine})] == [card]
    with pytest.raises(stripe.InvalidRequestError, match=f"belongs to {mine}"):
        v1.payment_intents.create(order | {"customer": other, "payment_method": card})


def test_only_a_star_is_a_wildcard_in_an_events_type(v1):
    v1.customers.create()
    found = [len(v1.events.list({"type": kind}).data) for kind in ("customer.*", "customer?created", "[c]*")]
    assert found == [1, 0, 0]


@pytest.mark.parametrize("kind", KINDS.split())
def test_an_object_has_the_fields_that_the_library_requires_and_expands_those_that_it_can(v1, kind):
    order = {"amount": 500, "currency": "usd", "confirm": True, "payment_method": "pm_card_visa"}
    v1.refunds.create({"payment_intent": v1.payment_intents.create(order | {"customer": v1.customers.create().id}).id})
    v1.prices.create({"product": v1.products.create({"name": "Tea"}).id, "currency": "usd", "unit_amount": 5})
    model = ast.parse(inspect.getsource(getattr(stripe, kind))).body[0]
    fields = {node.target.id: ast.unparse(node.annotation) for node in model.body if isinstance(node, ast.AnnAssign)}
    expand = [f"data.{name}" for name, hint in fields.items() if "ExpandableField" in hint]
    service = getattr(v1, re.sub(r"\B([A-Z])", r"_\1", kind).lower() + "s")
    shown = service.list({"expand": expand}).data[0].to_dict()
    assert not {name for name, hint in fields.items() if not hint.startswith(("Optional", "ClassVar"))} - shown.keys()
    assert shown.keys() <= fields.keys()
    assert not [path for path in expand if isinstance(shown.get(path.removeprefix("data.")), str)]
