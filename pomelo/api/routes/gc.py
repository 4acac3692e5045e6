"""`pom gc` over HTTP."""

from fastapi import APIRouter

from pomelo.api.services import WithServices
from pomelo.fleet import gc, requests, wire

router = APIRouter(tags=["fleet"])


@router.post("/v1/gc")
def collect(asked: requests.Collect, services: WithServices) -> wire.Collected:
    """Deletes what ended longer ago than `older_than`, in every project. Branches stay."""
    return gc.collect(services.store, asked.older_than, asked.dry_run)
