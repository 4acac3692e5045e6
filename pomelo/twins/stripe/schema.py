"""Stripe's tables.

A column has the name of the API's field, so that a row is nearly its own JSON.
"""

from typing import Literal

SCHEMA = """
CREATE TABLE customers (
    id TEXT PRIMARY KEY, created INTEGER, name TEXT, email TEXT, phone TEXT, description TEXT,
    address JSON TEXT, shipping JSON TEXT, invoice_settings JSON TEXT DEFAULT '{}', deleted BOOL DEFAULT 0,
    metadata JSON TEXT DEFAULT '{}');
-- A payment method is `spent` once it was detached, or paid without being attached. It cannot be used again.
CREATE TABLE payment_methods (
    id TEXT PRIMARY KEY, created INTEGER, type TEXT, customer TEXT, card JSON TEXT,
    billing_details JSON TEXT DEFAULT '{}', metadata JSON TEXT DEFAULT '{}', spent BOOL DEFAULT 0);
CREATE TABLE payment_intents (
    id TEXT PRIMARY KEY, created INTEGER, amount INTEGER, currency TEXT, status TEXT, client_secret TEXT,
    amount_received INTEGER DEFAULT 0, amount_capturable INTEGER DEFAULT 0, customer TEXT, description TEXT,
    receipt_email TEXT, payment_method TEXT, payment_method_types JSON TEXT, latest_charge TEXT,
    capture_method TEXT DEFAULT 'automatic', confirmation_method TEXT DEFAULT 'automatic',
    next_action JSON TEXT, last_payment_error JSON TEXT, canceled_at INTEGER, cancellation_reason TEXT,
    allowed_payment_method_types JSON TEXT,
    automatic_payment_methods JSON TEXT, payment_method_options JSON TEXT, setup_future_usage TEXT,
    statement_descriptor TEXT, statement_descriptor_suffix TEXT, shipping JSON TEXT,
    metadata JSON TEXT DEFAULT '{}');
CREATE TABLE charges (
    id TEXT PRIMARY KEY, created INTEGER, amount INTEGER, currency TEXT, status TEXT, payment_intent TEXT,
    customer TEXT, payment_method TEXT, description TEXT, captured BOOL DEFAULT 0,
    amount_captured INTEGER DEFAULT 0, amount_refunded INTEGER DEFAULT 0, balance_transaction TEXT,
    failure_code TEXT, failure_message TEXT, receipt_email TEXT, payment_method_details JSON TEXT,
    billing_details JSON TEXT DEFAULT '{}', statement_descriptor TEXT, statement_descriptor_suffix TEXT,
    shipping JSON TEXT,
    metadata JSON TEXT DEFAULT '{}');
CREATE TABLE refunds (
    id TEXT PRIMARY KEY, created INTEGER, amount INTEGER, currency TEXT, status TEXT, charge TEXT,
    payment_intent TEXT, customer TEXT, payment_method TEXT, reason TEXT, balance_transaction TEXT,
    metadata JSON TEXT DEFAULT '{}');
CREATE TABLE balance_transactions (
    id TEXT PRIMARY KEY, created INTEGER, amount INTEGER, currency TEXT, type TEXT, source TEXT,
    fee INTEGER DEFAULT 0, status TEXT DEFAULT 'available');
CREATE TABLE events (id TEXT PRIMARY KEY, created INTEGER, type TEXT, data JSON TEXT);
CREATE TABLE products (
    id TEXT PRIMARY KEY, created INTEGER, name TEXT, description TEXT, active BOOL, metadata JSON TEXT);
CREATE TABLE prices (
    id TEXT PRIMARY KEY, created INTEGER, product TEXT, currency TEXT, unit_amount INTEGER, active BOOL,
    recurring JSON TEXT, metadata JSON TEXT);
CREATE TABLE _account (id TEXT PRIMARY KEY);
CREATE TABLE _api_keys (key TEXT PRIMARY KEY);
CREATE TABLE _idempotency (key TEXT PRIMARY KEY, request TEXT, status INTEGER, body JSON TEXT);
CREATE TABLE _serials (id INTEGER PRIMARY KEY);
"""

IntentStatus = Literal[
    "requires_payment_method",
    "requires_confirmation",
    "requires_action",
    "processing",
    "requires_capture",
    "canceled",
    "succeeded",
]
ChargeStatus = Literal["pending", "succeeded", "failed"]

REFUND_INHERITS = ("currency", "payment_intent", "customer", "payment_method")  # from its charge

_EVENTS = {
    "payment_intent": "created requires_action processing amount_capturable_updated succeeded payment_failed canceled",
    "charge": "succeeded failed captured refunded updated",
    "refund": "created updated",
    "customer": "created updated deleted",
    "payment_method": "attached detached",
    "product": "created",
    "price": "created",
}
EVENT_TYPES = [f"{kind}.{name}" for kind, names in _EVENTS.items() for name in names.split()]
