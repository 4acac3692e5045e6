"""The types of Stripe's parameters, with the limits that Stripe sets on them."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from pomelo.twins.kit import Json, Lacked, Lower

MAX_METADATA_KEYS = 50
# The currencies that Stripe takes, which are fewer than those of ISO 4217.
_CURRENCIES = (
    "aed afn all amd ang aoa ars aud awg azn bam bbd bdt bgn bhd bif bmd bnd bob brl bsd bwp byn bzd cad cdf chf clp "
    "cny cop crc cve czk djf dkk dop dzd egp etb eur fjd fkp gbp gel gip gmd gnf gtq gyd hkd hnl htg huf idr ils inr "
    "isk jmd jod jpy kes kgs khr kmf krw kwd kyd kzt lak lbp lkr lrd lsl mad mdl mga mkd mmk mnt mop mur mvr mwk mxn "
    "myr mzn nad ngn nio nok npr nzd omr pab pen pgk php pkr pln pyg qar ron rsd rub rwf sar sbd scr sek sgd shp sle "
    "sos srd std szl thb tjs tnd top try ttd twd tzs uah ugx usd uyu uzs vnd vuv wst xaf xcd xcg xof xpf yer zar zmw"
)
CURRENCIES = frozenset(_CURRENCIES.split())
_MAX_INTERVALS = {"day": 1_095, "week": 156, "month": 36, "year": 3}


def _known_currency(code: str) -> str:
    if code not in CURRENCIES:
        raise ValueError(f"Invalid currency: {code}")
    return code


def _whole(value: Any) -> Any:
    """Refuse 20.0 and "20.00", as Stripe does: they are more likely dollars than cents."""
    if isinstance(value, bool | float) or (isinstance(value, str) and not value.lstrip("-").isdecimal()):
        raise ValueError(f"Invalid integer: {value}")
    return value


def _descriptor(text: str) -> str:
    if text and (set(text) & set("<>\\'\"*") or not text.isascii() or not any(map(str.isalpha, text))):
        raise ValueError("must have a Latin letter, and none of < > \\ ' \" *")
    return text


Whole = BeforeValidator(_whole)
Amount = Annotated[int, Field(ge=1, le=99_999_999, description="In minor units, such as cents"), Whole]
Limit = Annotated[int, Field(ge=1, le=100)]
Currency = Annotated[str, AfterValidator(_known_currency), Lower]
Email = Annotated[str, Field(max_length=512, pattern=r"^$|^[^\s@]+@[^\s@]+\.[^\s@]+$")]
Descriptor = Annotated[str, Field(max_length=22), AfterValidator(_descriptor)]
Metadata = Annotated[
    dict[Annotated[str, Field(max_length=40, pattern=r"^[^\[\]]+$")], Annotated[str, Field(max_length=500)]] | None,
    BeforeValidator(lambda value: {} if value == "" else value),
]
Cleared = Literal[""]  # an empty string in place of an object removes it


class Params(BaseModel):
    """An object among the parameters. A field that Stripe does not know is an error."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, defer_build=True)


class Address(Params):
    line1: str | None = None
    line2: str | None = None
    city: str | None = None
    state: str | None = None
    postal_code: str | None = None
    country: str | None = None


class CustomerShipping(Params):
    name: str
    address: Address
    phone: str | None = None


class Shipping(CustomerShipping):
    carrier: str | None = None
    tracking_number: str | None = None


class BillingDetails(Params):
    name: str | None = None
    email: Email | None = None
    phone: str | None = None
    tax_id: str | None = None
    address: Address = Field(default_factory=Address)


class InvoiceSettings(Params):
    default_payment_method: str | None = None
    footer: str | None = None
    custom_fields: Annotated[list[Json] | Cleared | None, Lacked] = None
    rendering_options: Annotated[Json | Cleared | None, Lacked] = None


class Recurring(Params):
    interval: Literal["day", "week", "month", "year"]
    interval_count: Annotated[int, Field(ge=1)] = 1
    trial_period_days: int | None = None
    usage_type: Literal["licensed", "metered"] = "licensed"
    meter: Annotated[str | None, Lacked] = None

    def model_post_init(self, context: Any) -> None:
        if self.interval_count > _MAX_INTERVALS[self.interval]:
            raise ValueError("The interval can be three years at most")
        if self.usage_type == "metered":
            raise ValueError("A metered price needs a meter")


def stored(value: Params | Cleared | None) -> Json | str | None:
    """Return a parameter as its column holds it."""
    return value.model_dump() if isinstance(value, Params) else value
