"""`/metrics` for Prometheus."""

from fastapi import APIRouter, Response

from pomelo.api.services import WithServices

router = APIRouter(tags=["stack"])


@router.get("/metrics")
def metrics(services: WithServices) -> Response:
    """The figures of all nodes, so every node gives the same."""
    from pomelo.api import exposition

    return Response(exposition.render(services.store), media_type=exposition.CONTENT_TYPE)
