"""The routes for Prometheus and for health checks."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from squall.ui.calls import Call, Routes, with_nimbus
from squall.ui.client import Nimbus, NimbusDownError
from squall.ui.prometheus.checkpoints import of_checkpoints
from squall.ui.prometheus.cluster import of_cluster, of_topologies
from squall.ui.prometheus.components import of_components
from squall.ui.prometheus.text import single

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


def _scrape(nimbus: Nimbus) -> list[str]:
    cluster, topologies = nimbus.thrift.getClusterInfo(), nimbus.cluster().topologies
    sections = of_topologies, of_checkpoints, of_components
    return [*of_cluster(cluster), *(text for each in sections for text in each(topologies))]


async def metrics(request: Request) -> Response:
    try:
        texts = await with_nimbus(request, _scrape)
    except NimbusDownError:  # still answer, so that alerts can tell this from a UI that is down
        texts = []
    is_up = single("nimbus_up", "1 if there is a leader.", bool(texts))
    return Response("".join([is_up, *texts]), media_type=_TEXT_FORMAT)


routes = Routes([Route("/metrics", metrics)])


@routes.add("GET", "/health")
def health(call: Call) -> dict[str, str]:
    """Call `getClusterInfo`, which only the leader answers. A follower can name a hung leader."""
    leader = next(each for each in call.thrift.getClusterInfo().nimbuses if each.isLeader)
    return {"status": "ok", "leader": f"{leader.host}:{leader.port}"}
