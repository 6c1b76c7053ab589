"""The UI's pages, REST API and metrics over HTTP, and the commands that watch a topology."""

import html
import json
import re
import signal
import socket

import pytest

from daemons import Daemon
from functions import function
from probes import Numbers, Relay
from topologies import Submitter, bolt, spout
from waiting import until, until_gone
from web import MARKUP, ODD, Web


@pytest.fixture
def web(cluster):
    return Web(cluster)


def test_every_link_leads_to_a_page_on_which_users_text_is_text(web, shown):
    seen, unseen = {}, ["/"]
    while unseen:
        reply = web.get(link := unseen.pop())
        assert reply.status_code == 200, link
        seen[link] = reply.text
        if reply.headers["content-type"].startswith("text/html"):
            assert MARKUP not in reply.text and "hunter2" not in reply.text
            links = set(map(html.unescape, re.findall(r'(?:href|src)="([^"#?][^"]*)"', reply.text)))
            assert all(each.startswith(("/", web.url)) for each in links)  # no CDN
            others = re.compile(r"sort-|(id|topology)=(?!shown)\w+-\d+-\d+(&|$)")
            unseen += [e for e in links - {*seen, *unseen} if not others.search(e)]
    pages = {link.partition("?")[0] for link in seen}
    kinds = "topology", "component", "supervisor", "logs", "tap", "drpc", "scaling"
    assert {f"/{kind}.html" for kind in kinds} <= pages


def test_the_pages_name_the_bottleneck_and_the_error(web, shown):
    until(lambda: "slow is the bottleneck" in web.get("/topology.html", id=shown.id).text)
    page = html.unescape(web.get("/component.html", topology_id=shown.id, id=ODD).text)
    [finding] = re.findall(r"had an error.*?</li>", page, re.S)
    for fact in "1 restart so far", "exited with status 1", f"ValueError: {MARKUP}":
        assert fact in finding
    assert "Traceback" in page
    until(lambda: web.get("/topology.html", id=shown.id).text.count('class="plot"') == 4)


def test_rest_has_storms_shapes(web, shown):
    page = web.api(f"topology/{shown.id}", params={"window": 60})
    assert (page["name"], page["workersTotal"], page["msgTimeout"]) == ("shown", 2, 30)
    assert [each["window"] for each in page["topologyStats"]][::3] == ["600", ":all-time"]
    assert page["configuration"]["db.password"] == "*****"
    assert (page["guarantee"], page["checkpoints"]) == ("at least once", None)
    bolts = {each["boltId"]: each for each in page["bolts"]}
    assert re.fullmatch(r"\d+\.\d{3}", bolts["slow"]["capacity"])
    assert float(bolts["slow"]["executeLatency"]) >= 15  # it sleeps for 20 ms

    odd = web.api(f"topology/{shown.id}/component/{bolts[ODD]['encodedBoltId']}")
    assert (odd["id"], odd["componentType"]) == (ODD, "bolt")
    assert [(each["component"], each["stream"]) for each in odd["inputStats"]] == [
        ("slow", "default")
    ]
    assert odd["componentErrors"][0]["error"] == bolts[ODD]["lastError"] != ""

    by_stream = {each["id"]: each for each in web.api(f"topology/{shown.id}/metrics")["bolts"]}
    [executed] = by_stream["slow"]["executed"]
    assert executed["component_id"] == "spout" and executed["value"] >= bolts["slow"]["executed"]

    places = web.api(f"topology-workers/{shown.id}")["hostPortList"]
    assert {(each["host"], each["port"]) for each in places} == set(shown.places().values())
    [supervisor] = web.api("supervisor/summary")["supervisors"]
    workers = web.api("supervisor", params={"id": supervisor["id"]})["workers"]
    assert [each["topologyId"] for each in workers].count(shown.id) == 2
    assert shown.id in web.api("history/summary")["topo-history"]
    assert shown.id in [
        each["id"] for each in web.api(f"owner-resources/{page['owner']}")["topologies"]
    ]


def test_log_links_lead_to_the_logs_and_nowhere_else(web, shown):
    [executor] = web.api(f"topology/{shown.id}/component/spout")["executorStats"]
    for link, expected in [
        (executor["workerLogLink"], f"127.0.0.1:{executor['port']} spout-4 INFO Started"),
        (web.api("nimbus/summary")["nimbuses"][0]["nimbusLogLink"], f"{shown.id} is accepted"),
        (web.api("supervisor/summary")["supervisors"][0]["logLink"], "Started worker"),
    ]:
        page = web.get(link, grep=expected.split()[-1])
        assert expected in web.get(page.url.replace("/logs.html", "/logs.txt")).text
    for file in "../../../../etc/passwd", "/etc/passwd", f"{shown.id}/../../dev.log":
        assert web.get("/api/v1/log", file=file).status_code == 400
    assert "is not alive" in web.get("/logs.txt", topology="../..").json()["errorMessage"]
    assert web.get("/logs.txt", topology=shown.id, task=10**30).status_code == 400
    assert "Name the topology" in web.get("/logs.txt").json()["errorMessage"]
    assert web.get("/static/..%2Fapp.py").status_code == 404


def test_prometheus_gets_exact_counts_and_components_own_metrics(web, shown, submit):
    topology = submit({"test.count": 321}, spout=spout(), sink=bolt())
    own = {"topology": topology.name, "component": "spout"}
    until(lambda: web.metrics("squall_tuples_acked_total", **own) == [321])
    assert web.metrics("squall_tuples_failed_total", **own) == [0]
    assert web.metrics("squall_ack_latency_seconds_count", **own) == [321]
    assert web.metrics("squall_restarts_total", topology="shown", component=ODD) == [1]
    assert web.metrics("squall_component_metric", topology="shown", name="cache.hits") == [7, 7]
    quick = {"topology": "shown", "component": "slow", "le": "0.0128"}
    assert web.metrics("squall_ack_latency_seconds_bucket", **quick) == [0]


def test_a_component_on_squalls_own_api_is_tapped_and_measured_too(web, cluster, submit):
    class Measured(Relay):
        def process(self, tup):
            self.report_metric("depth", 2.5)
            self.report_metric("odd", {"at": 1798908790123, "id": 2**62 + 1, "mean": float("nan")})
            self.emit([f"seen {tup.values[0]}"])

    submit.library = "squall"
    topology = submit(spout=spout(Numbers), relay=bolt(Measured))
    tapped = cluster.squall("tap", topology.name, "relay", "-n", 1).stdout
    assert re.fullmatch(r'1\tdefault\t\["seen \d+"\]\n', tapped)
    own = {"topology": topology.name, "name": "depth"}
    until(lambda: web.metrics("squall_component_metric", **own) == [2.5])
    page = web.get("/component.html", topology_id=topology.id, id="relay").text
    shown = ["2.5", "1,798,908,790,123", "4,611,686,018,427,387,905", "NaN"]
    assert re.findall(r'"Latest value">(.*?)<', page) == shown


def test_rest_steers_a_topology(web, submit):
    topology = submit(spout=spout(Numbers), sink=bolt(conf={"topology.tasks": 2}))

    def post(action, **options):
        return web.api(f"topology/{topology.id}/{action}", "POST", **options)

    topology.keeps_flowing()
    assert post("deactivate")["status"] == "success"
    topology.notes("spout", "deactivate", 1)
    post("activate")
    post("rebalance/30", json={"rebalanceOptions": {"numWorkers": 2, "executors": {"sink": 2}}})
    topology.settled(workers=2)
    assert len(topology.info().executors) == 3

    levels = post("logconfig", json={"namedLoggerLevels": {"sink": {"target_level": "WARN"}}})
    assert levels["namedLoggerLevels"]["sink"]["target_level"] == "WARN"
    post("component/spout/debug/enable/100")
    until(lambda: "Emitting on [default]" in topology.log("spout"))
    post("profiling/dumpjstack/{}:{}".format(*topology.places()[3]))
    until(lambda: "Task 3 of [spout]" in topology.log("worker"))
    post("kill/30")
    topology.until_removed()
    assert "Emitting on" in web.get("/logs.txt", topology=topology.name).text  # they outlast it


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("GET", "topology/nope", "", 500, "nope is not alive"),
        ("GET", "topology/ID/component/nope", "", 500, "has no component nope"),
        ("GET", "topology/ID/component/a.html", "", 500, "has no component a.html"),
        ("GET", "topology/ID?window=soon", "", 400, "window must be a number of seconds, or"),
        ("GET", "topology/ID?sys=perhaps", "", 400, "sys must be true or false."),
        ("GET", "supervisor", "", 400, "id or its host"),
        ("GET", "topology/ID/kill/0", "", 405, "Method Not Allowed"),
        ("GET", "topology/ID/profiling/restartworker/127.0.0.1:1", "", 405, "Method Not Allowed"),
        ("POST", "topology/ID/profiling/dumpheap/127.0.0.1:1", "", 500, "with Java components"),
        ("POST", "topology/ID/kill/-1", "", 400, "wait must be a whole number, at least 0 and"),
        ("POST", "topology/ID/kill/99999999999", "", 400, "wait"),
        ("POST", "topology/ID/rebalance/0", "{", 400, "not JSON"),
        ("POST", "topology/ID/rebalance/0", '{"rebalanceOptions": {"workers": 1}}', 400, "workers"),
        ("POST", "topology/ID/rebalance/0", '{"rebalanceOptions": {"tasks": {"x": 1}}}', 500, "x,"),
        (
            "POST",
            "topology/ID/rebalance/0",
            '{"rebalanceOptions": {"tasks": {"x": ""}}}',
            400,
            "Each",
        ),
        ("POST", "topology/ID/rebalance/0", "[]", 400, "The body must be a JSON object."),
        ("POST", "topology/ID/logconfig", "{}", 400, "namedLoggerLevels is missing from the body."),
        ("POST", "topology/ID/debug/on/1", "", 400, "action must be disable or enable."),
        ("POST", "topology/ID/debug/enable/101", "", 500, "from 0 to 100"),
    ],
)
def test_bad_requests_are_told_why(web, shown, method, path, body, status, cause):
    reply = web.request(method, f"/api/v1/{path.replace('ID', shown.id)}", data=body)
    assert reply.status_code == status and reply.json()["error"].startswith(str(status))
    assert cause in reply.json()["errorMessage"]


def test_a_body_past_the_limit_is_refused_before_it_has_come(cluster):
    with socket.create_connection(("127.0.0.1", cluster.conf["ui.port"]), 30) as connection:
        connection.sendall(
            b"POST /drpc/call HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {
            "Host": "other.example",
            "Origin": "http://other.example",
            "Sec-Fetch-Site": "same-origin",
        },
    ],
)
def test_another_website_can_neither_act_nor_read(web, cluster, shown, headers):
    for method, path in ("POST", "/deactivate"), ("GET", ""), ("OPTIONS", "/deactivate"):
        reply = web.request(method, f"/api/v1/topology/{shown.id}{path}", headers=headers)
        assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers
    assert cluster.summary("shown").status == "ACTIVE"


def test_there_is_no_jsonp_and_no_framing(web):
    reply = web.get("/api/v1/cluster/summary", callback="steal")
    assert reply.json()["supervisors"] == 1 and reply.headers["x-content-type-options"] == "nosniff"
    assert "frame-ancestors 'none'" in web.get("/").headers["content-security-policy"]


def test_a_drpc_function_can_be_tried(web, submit):
    submit(**function("tried"))
    assert ">tried</option>" in web.get("/drpc.html").text

    def call(arguments):
        return web.request("POST", "/drpc/call", json={"function": "tried", "arguments": arguments})

    assert call("hello").json()["result"] == "hello!"
    assert "Request failed" in call("fail").json()["errorMessage"]


def test_logs_are_searched_and_followed_without_a_gap(cluster, shown, tmp_path):
    found = cluster.squall("logs", "shown", "--grep", "valueerror:", "--json").stdout.splitlines()
    assert {json.loads(each)["source"] for each in found} == {f"{ODD}-1"}
    assert len(cluster.squall("logs", "shown", "slow", "-n", 7).stdout.splitlines()) == 7
    assert "More lines match" in cluster.squall("logs", "shown", "-g", "handled", "-n", 7).stderr
    assert "It has" in cluster.squall("logs", "shown", "nope").stderr
    assert "is not UTF-8" in cluster.squall("logs", "shown", "-g", "\udcff").stderr

    command = ["logs", "shown", "-f", "-t", 2, "-n", 1, "-g", "handled"]
    follower = Daemon([*command, "-c", f"nimbus.thrift.port={cluster.port}"], tmp_path / "out")
    try:
        until(lambda: follower.output.count("\n") > 60)
    finally:
        assert follower.stop() == 0
    printed, written = (
        " ".join(re.findall(r"handled (\d+)", each))
        for each in (follower.output, shown.log("slow-2"))
    )
    assert printed and printed in written


def test_tap_and_top(cluster, shown):
    tapped = cluster.squall("tap", "shown", "slow", "-s", "negative", "-n", 5).stdout.splitlines()
    assert len(tapped) == 5 and all(re.fullmatch(r"[23]\tnegative\t\[-\d+\]", e) for e in tapped)
    assert "It has default, negative" in cluster.squall("tap", "shown", "slow", "-s", "x").stderr
    top = until(lambda: "bottleneck" in (out := cluster.squall("top", "shown").stdout) and out)
    assert re.search(r"slow +2/2 +[1-9]", top)


def test_a_ui_on_its_own_outlasts_nimbus_and_leaves_no_process(own_cluster, tmp_path):
    ui = own_cluster.start("ui", {"ui.allowed.hosts": ["proxy.example"]})
    web = Web(own_cluster)
    assert web.url in ui.output
    assert web.get("/health").status_code == 503 and web.metrics("squall_nimbus_up") == [0]
    assert "Nimbus is down" in web.get("/").text
    assert "No Nimbus answers" in web.get("/api/v1/topology/summary").json()["errorMessage"]

    with socket.create_connection(("127.0.0.1", own_cluster.conf["ui.port"]), 30) as cut_short:
        cut_short.sendall(
            b"POST /drpc/call HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"
        )
        web.get("/health")  # by when the UI waits for the body

    own_cluster.start("nimbus")
    proxied = web.request("GET", "/health", headers={"Host": "proxy.example"})
    assert proxied.json() == {"status": "ok", "leader": f"127.0.0.1:{own_cluster.port}"}
    assert "No supervisor has joined" in web.get("/").text
    topology = Submitter(own_cluster, tmp_path)(spout=spout(), sink=bolt())
    assert "too few free slots" in web.get("/topology.html", id=topology.id).text
    assert web.get("/component.html", topology_id=topology.id, id="sink").status_code == 200
    assert "No supervisor is running" in web.get("/logs.txt", topology=topology.id).text

    assert "Traceback" not in ui.output
    gunicorn = ui.descendants()
    ui.stop(signal.SIGKILL)
    until_gone(*gunicorn)


def test_the_logs_of_an_ended_topology_have_a_page(web, submit):
    topology = submit(spout=spout(), sink=bolt())
    topology.acked(1)
    topology.drain()
    reply = web.get(f"/logs.html?topology={topology.id}")
    assert reply.status_code == 200 and f"Logs of {topology.id}" in reply.text
    for path in "/topology.html?id=", "/component.html?id=sink&topology_id=":
        reply = web.get(path + topology.id)
        assert reply.status_code == 410 and f"/logs.html?topology={topology.id}" in reply.text
    for path in "/topology.html?id=", "/logs.html?topology=", "/tap.html?topology=":
        assert web.get(f"{path}never").status_code == 404
