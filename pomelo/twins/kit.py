"""What a twin is built from.

The bundled twins use nothing else, and neither need a third party's.
"""

from pomelo.core.hints import did_you_mean
from pomelo.twins.engine.db import Db, Row
from pomelo.twins.engine.evidence import Evidence, Undecidable
from pomelo.twins.engine.names import missing, refuse_slip
from pomelo.twins.engine.operations import Api, Call, Lacked, Scope
from pomelo.twins.engine.redaction import secrets_in
from pomelo.twins.engine.seed_model import Lower, Many, Name, SeedError, SeedModel, Upper, on_text
from pomelo.twins.engine.sentences import Bare, Doubtful, Finding, Missing, NearMiss, Sentences, folded, listing
from pomelo.twins.engine.service import Service
from pomelo.twins.engine.wire import (
    UNAUTHENTICATED,
    ApiError,
    Dialect,
    Json,
    Problem,
    Refusal,
    Reply,
    Request,
    form_pairs,
    json_object,
    json_value,
)
from pomelo.twins.engine.words import has_words

__all__ = [
    "UNAUTHENTICATED",
    "Api",
    "ApiError",
    "Bare",
    "Call",
    "Db",
    "Dialect",
    "Doubtful",
    "Evidence",
    "Finding",
    "Json",
    "Lacked",
    "Lower",
    "Many",
    "Missing",
    "Name",
    "NearMiss",
    "Problem",
    "Refusal",
    "Reply",
    "Request",
    "Row",
    "Scope",
    "SeedError",
    "SeedModel",
    "Sentences",
    "Service",
    "Undecidable",
    "Upper",
    "did_you_mean",
    "folded",
    "form_pairs",
    "has_words",
    "json_object",
    "json_value",
    "listing",
    "missing",
    "on_text",
    "refuse_slip",
    "secrets_in",
]
