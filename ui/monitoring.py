"""The routes for Prometheus and for health checks."""

from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from squall.ui.calls import Call, Routes, with_nimbus
from squall.ui.client import Nimbus, NimbusDownError
from squall.ui.prometheus import Scrape


async def metrics(request: Request) -> Response:
    def scrape(nimbus: Nimbus) -> bytes:
        return generate_latest(Scrape(nimbus.thrift.getClusterInfo(), nimbus.cluster().topologies))

    try:
        text = await with_nimbus(request, scrape)
    except NimbusDownError:  # still answer, so that alerts can tell this from a UI that is down
        text = generate_latest(Scrape(None, []))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


routes = Routes([Route("/metrics", metrics)])


@routes.add("GET", "/health")
def health(call: Call) -> dict[str, str]:
    """Call `getClusterInfo`, which only the leader answers. A follower can name a hung leader."""
    leader = next(each for each in call.thrift.getClusterInfo().nimbuses if each.isLeader)
    return {"status": "ok", "leader": f"{leader.host}:{leader.port}"}
