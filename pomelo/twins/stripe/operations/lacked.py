"""What Stripe has and the twin does not. Asking for it is a 501: a 400 would blame the agent."""

from typing import Any

from pydantic import BeforeValidator

from pomelo.twins.kit import Problem, Refusal

_METHODS = (
    "acss_debit affirm afterpay_clearpay alipay alma amazon_pay au_becs_debit bacs_debit bancontact billie bizum blik "
    "boleto card_present cashapp custom customer_balance eps fpx giropay grabpay ideal interac_present kakao_pay "
    "klarna konbini kr_card mb_way mobilepay multibanco naver_pay nz_bank_account oxxo p24 pay_by_bank payco paynow "
    "paypal paypay payto pix promptpay revolut_pay samsung_pay satispay scalapay sepa_debit sequra sofort sunbit "
    "swish twint upi us_bank_account wechat_pay wero zip"
)
_ARGUMENTS = (
    "allow_redisplay allowed_payment_method_types amount_details amount_to_confirm application_fee_amount balance "
    "billing_scheme business_name capture_method cash_balance confirmation_token crypto currency_options "
    "custom_unit_amount customer_account default_price_data default_source delivery_success "
    "excluded_payment_method_types final_capture fraud_details hooks ids images individual_name instructions_email "
    "invoice_prefix link lookup_key lookup_keys mandate mandate_data marketing_features next_invoice_sequence "
    "nickname on_behalf_of origin package_dimensions payment_details payment_method_configuration payout "
    "preferred_locales product_data radar_options receipt_email refund_application_fee reverse_transfer shippable "
    "shipping source statement_descriptor statement_descriptor_suffix tax tax_behavior tax_code tax_details "
    "tax_exempt tax_id_data test_clock tiers tiers_mode transfer_data transfer_group transfer_lookup_key "
    "transform_quantity unit_amount_decimal unit_label url validate"
)
_EXPANSIONS = "cash_balance currency_options invoice_credit_balance sources subscriptions tax tax_ids tiers total_count"

METHODS = frozenset(_METHODS.split())
ARGUMENTS = frozenset(_ARGUMENTS.split()) | METHODS
# Elsewhere, these names are the agent's mistake.
BY_OPERATION = {
    "capture_payment_intent": ("metadata",),
    "create_payment_method": ("customer", "payment_method"),
    "create_product": ("id", "type"),
    "create_refund": ("currency", "customer"),
    "list_prices": ("currency", "recurring", "type"),
    "list_products": ("type",),
    "update_payment_intent": ("payment_method_types",),
    "update_charge": ("customer",),
}
EXPANSIONS = frozenset(_EXPANSIONS.split())


def refusal(what: str, param: str | None = None) -> Refusal:
    return Refusal(Problem.UNSUPPORTED, f"The stripe twin does not implement {what}", param)


def _method_type(value: Any) -> Any:
    if isinstance(value, str) and value in METHODS:
        raise refusal(f"payment methods of type `{value}`")
    return value


MethodType = BeforeValidator(_method_type)
