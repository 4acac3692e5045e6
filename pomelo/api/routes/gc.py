"""`pom gc` over HTTP."""

from fastapi import APIRouter

from pomelo.api.services import WithServices
from pomelo.fleet import requests, wire

router = APIRouter(tags=["fleet"])


@router.post("/v1/gc")
async def collect(asked: requests.Collect, services: WithServices) -> wire.Collected:
    """Deletes what ended longer ago than `older_than`, in every project. Branches stay."""
    params = asked.model_dump(include={"older_than", "dry_run"})
    return wire.Collected(**await services.run("gc", services.home.node, "", asked.request_id, params, slow=True))
