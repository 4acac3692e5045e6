"""The shapes in which Stripe shows its objects."""

from pomelo.twins.kit import Json, Row

# Fields that never vary here. Stripe's libraries raise on reading one that is absent.
_NULL_FIELDS = {
    "customers": "currency customer_account default_source discount invoice_prefix test_clock",
    "payment_methods": "customer_account",
    "payment_intents": "application application_fee_amount customer_account on_behalf_of payment_record processing "
    "review source transfer_data transfer_group",
    "charges": "application application_fee application_fee_amount calculated_statement_descriptor "
    "failure_balance_transaction on_behalf_of outcome receipt_number receipt_url review source source_transfer "
    "transfer transfer_data transfer_group",
    "refunds": "application failure_balance_transaction receipt_number source_transfer_reversal transfer_reversal",
    "balance_transactions": "description exchange_rate",
    "events": "api_version request",
    "products": "default_price package_dimensions shippable statement_descriptor tax_code unit_label url",
    "prices": "custom_unit_amount lookup_key nickname tiers_mode transform_quantity",
}
NULLS = {table: dict.fromkeys(names.split()) for table, names in _NULL_FIELDS.items()}
_CONSTANTS: dict[str, Json] = {
    "customers": {"balance": 0, "delinquent": False, "preferred_locales": [], "tax_exempt": "none"},
    "payment_methods": {"allow_redisplay": "unspecified"},
    "charges": {"disputed": False, "fraud_details": {}},
    "balance_transactions": {"balance_type": "payments", "fee_details": []},
    "events": {"pending_webhooks": 0},
    "products": {"images": [], "marketing_features": [], "type": "service"},
    "prices": {"billing_scheme": "per_unit", "tax_behavior": "unspecified"},
}
_BILLING = dict.fromkeys(("name", "email", "phone")) | {
    "address": dict.fromkeys(("line1", "line2", "city", "state", "postal_code", "country"))
}


def show(table: str, row: Row) -> Json:
    view = {
        "id": row["id"],
        "object": table[:-1],
        **row,
        **NULLS[table],
        **_CONSTANTS.get(table, {}),
        "livemode": False,
    }
    if table == "customers" and view.pop("deleted"):
        return {"id": row["id"], "object": "customer", "deleted": True}
    if "billing_details" in row:
        view["billing_details"] = _BILLING | row["billing_details"]
    if table == "products":
        view["updated"] = row["created"]
    elif table == "charges":
        view |= {"paid": row["status"] == "succeeded", "refunded": 0 < row["amount"] <= row["amount_refunded"]}
    elif table == "balance_transactions":
        view |= {"net": row["amount"] - row["fee"], "available_on": row["created"], "reporting_category": row["type"]}
    elif table == "prices":
        view["type"] = "recurring" if row["recurring"] else "one_time"
    return view


def listed(table: str, rows: list[Row], has_more: bool = False) -> Json:
    return {"object": "list", "url": f"/v1/{table}", "has_more": has_more, "data": [show(table, r) for r in rows]}
