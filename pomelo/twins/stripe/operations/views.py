"""The shapes in which Stripe shows its objects."""

from pomelo.twins.kit import Json, Row

# Fields that never vary here. Stripe's libraries raise on reading one that is absent.
_NULL_FIELDS = {
    "customers": "currency customer_account default_source discount invoice_prefix test_clock",
    "payment_methods": "customer_account",
    "payment_intents": "application application_fee_amount customer_account "
    "excluded_payment_method_types managed_payments on_behalf_of payment_method_configuration_details payment_record "
    "processing review source transfer_data transfer_group",
    "charges": "application application_fee application_fee_amount calculated_statement_descriptor "
    "failure_balance_transaction on_behalf_of outcome receipt_number receipt_url review source source_transfer "
    "transfer_data transfer_group",
    "refunds": "application customer_account receipt_number source_transfer_reversal transfer_reversal",
    "balance_transactions": "description exchange_rate",
    "events": "api_version request",
    "products": "default_price package_dimensions shippable statement_descriptor tax_code tax_details unit_label url",
    "prices": "custom_unit_amount lookup_key nickname tiers_mode transform_quantity",
}
NULLS = {table: dict.fromkeys(names.split()) for table, names in _NULL_FIELDS.items()}
# Fields that can be expanded, and that Stripe leaves out while they have no value.
ABSENT = {"charges": ("transfer",), "refunds": ("failure_balance_transaction",)}
_CONSTANTS: dict[str, Json] = {
    "customers": {"balance": 0, "delinquent": False, "preferred_locales": [], "tax_exempt": "none"},
    "payment_methods": {"allow_redisplay": "unspecified"},
    "charges": {"disputed": False, "fraud_details": {}},
    "balance_transactions": {"balance_type": "payments", "fee_details": []},
    "events": {"pending_webhooks": 0},
    "products": {"images": [], "marketing_features": [], "type": "service"},
    "prices": {"billing_scheme": "per_unit", "tax_behavior": "unspecified"},
}
_INVOICE_SETTINGS = dict.fromkeys(("custom_fields", "default_payment_method", "footer", "rendering_options"))
_RECURRING = {"interval_count": 1, "meter": None, "trial_period_days": None, "usage_type": "licensed"}
_CARD: Json = {
    "checks": dict.fromkeys(("address_line1_check", "address_postal_code_check", "cvc_check")),
    "country": "US",
    "regulated_status": "unregulated",
    "wallet": None,
}
_CHARGED_CARD_NULLS = (
    "authorization_code electronic_commerce_indicator installments mandate network_transaction_id three_d_secure "
    "transaction_link_id"
)
_BILLING = dict.fromkeys(("name", "email", "phone", "tax_id")) | {
    "address": dict.fromkeys(("line1", "line2", "city", "state", "postal_code", "country"))
}


def show(table: str, row: Row) -> Json:
    """Return a row as Stripe's API shows it."""
    view = {
        "id": row["id"],
        "object": table[:-1],
        **row,
        **NULLS[table],
        **_CONSTANTS.get(table, {}),
    }
    if table not in ("refunds", "balance_transactions"):
        view["livemode"] = False
    if table == "customers" and view.pop("deleted"):
        return {"id": row["id"], "object": "customer", "deleted": True}
    if "billing_details" in row:
        view["billing_details"] = _BILLING | row["billing_details"]
    if table == "customers":
        view["invoice_settings"] = _INVOICE_SETTINGS | row["invoice_settings"]
    elif table == "payment_methods":
        del view["spent"]
        view["card"] = _saved_card(row["card"])
    elif table == "products":
        view["updated"] = row["created"]
    elif table == "charges":
        view["paid"] = row["status"] == "succeeded"
        view["refunded"] = 0 < (row["amount_captured"] or row["amount"]) <= row["amount_refunded"]
        if "card" in (row["payment_method_details"] or {}):
            view["payment_method_details"] = {"type": "card", "card": _charged_card(row)}
    elif table == "balance_transactions":
        view |= {"net": row["amount"] - row["fee"], "available_on": row["created"], "reporting_category": row["type"]}
    elif table == "prices":
        view["type"] = "recurring" if row["recurring"] else "one_time"
        view["recurring"] = row["recurring"] and _RECURRING | row["recurring"]
        view["unit_amount_decimal"] = str(row["unit_amount"])
    return view


def _saved_card(card: Json) -> Json:
    return {
        **_CARD,
        **card,
        "display_brand": card["brand"],
        "generated_from": None,
        "networks": {"available": [card["brand"]], "preferred": None},
        "three_d_secure_usage": {"supported": True},
    }


def _charged_card(charge: Row) -> Json:
    card = charge["payment_method_details"]["card"]
    return {
        **_CARD,
        **card,
        **dict.fromkeys(_CHARGED_CARD_NULLS.split()),
        "amount_authorized": charge["amount"] if charge["status"] == "succeeded" else None,
        "network": card["brand"],
    }


def listed(table: str, rows: list[Row], has_more: bool = False) -> Json:
    return {"object": "list", "url": f"/v1/{table}", "has_more": has_more, "data": [show(table, r) for r in rows]}
