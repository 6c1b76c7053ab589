"""DRPC functions, through each kind of caller."""

import asyncio
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest
from streamparse.thrift import storm_thrift as thrift

from functions import RESULT, curl, execute, function, poller
from probes import Bolt, Spout
from squall.cluster.host.processes import allow_many_files
from squall.drpc import AsyncDRPCClient, DRPCClient, DRPCError, ErrorType
from tools import require
from topologies import Stock, Submitter, bolt, spout
from waiting import until

ROOT = Path(__file__).parents[3]


def failure(host, name, arguments):
    with DRPCClient(port=host.conf["drpc.port"]) as client, pytest.raises(DRPCError) as caught:
        client.execute(name, arguments)
    return caught.value.type, str(caught.value)


@pytest.mark.parametrize(
    ("package", "conf"),
    [
        ("org.apache.storm", {"topology.workers": 3}),
        ("backtype.storm", {"topology.max.spout.pending": 1}),
        ("org.apache.storm", {"topology.acker.executors": 0, "drpc.servers": ["localhost"]}),
    ],
)
def test_a_pystorm_function_answers(cluster, submit, package, conf):
    topology = submit(conf, **function(package=package))
    for text in "héllo \U0001f600", "", "x" * 900_000:
        assert execute(cluster, "f", text) == f"{text}!"
    assert execute(cluster, "f", "object") == '{"a":[1]}'
    until(lambda: "Takes the wire path, because it answers single" in topology.log("work"))
    until(lambda: topology.total("spout", "acked") == topology.total("return", "acked") == 4)
    topology.drain()


def test_storms_java_clients(cluster, submit, storm_lib):
    submit(**function())
    ports = [str(cluster.conf[key]) for key in ("drpc.port", "drpc.invocations.port")]
    command = ["java", "-cp", f"{storm_lib}/*", ROOT / "tests/java/Caller.java", *ports]
    lines = subprocess.check_output(command, text=True, timeout=120).splitlines()
    assert {"true", "FAILED_REQUEST Request failed: bolt [work] failed it", "[]"} <= set(lines)


def test_http_has_storms_routes_and_status_codes(cluster, submit):
    require("curl")
    submit(**function("a/b"))
    for path, data, answer in [
        ("/drpc/a%2Fb/h%C3%A9%20%2F+", None, "hé /+!"),
        ("/drpc/a%2Fb/example.com/launch", None, "example.com/launch!"),
        ("/drpc/a%2Fb", None, "!"),
        ("/drpc/a%2Fb/", None, "!"),
        ("/drpc/a%2Fb", "<b>é</b>\n".encode(), "<b>é</b>\n!"),
        ("/drpc/a%2Fb", b"x" * 1_000_000, "x" * 1_000_000 + "!"),
    ]:
        assert curl(cluster, path, data=data) == (200, "text/plain", answer)
    body = {"error": "FAILED_REQUEST", "errorMessage": "Request failed: bolt [work] failed it"}
    assert curl(cluster, "/drpc/a%2Fb/fail") == (400, "application/json", body)
    assert curl(cluster, "/drpc/a%2Fb", data=b"\xff")[0] == 400
    most = (1 << 20) - 37  # less the name and Thrift's own bytes
    assert curl(cluster, "/drpc/a%2Fb", data=b"x" * most)[0] == 200
    for options in [], ["-H", "Transfer-Encoding: chunked"]:
        status, _, body = curl(cluster, "/drpc/a%2Fb", *options, data=b"x" * (most + 1))
        assert status == 413 and "drpc.max_buffer_size" in body["errorMessage"]
    assert [curl(cluster, "/")[0], curl(cluster, "/drpc/f", "-X", "PUT")[0]] == [404, 405]


def test_a_failure_names_the_component_or_the_deadline(cluster, submit):
    submit({"topology.workers": 2, "topology.message.timeout.secs": 1}, **function())
    with pytest.raises(thrift.DRPCExecutionException) as caught:
        execute(cluster, "f", "fail")
    assert caught.value.msg == "Request failed: bolt [work] failed it"
    assert failure(cluster, "f", "crash")[1] == "Request failed: bolt [work]: ValueError: crash"
    assert failure(cluster, "f", "wait") == (
        ErrorType.FAILED_REQUEST,
        "Request failed: it was not done within topology.message.timeout.secs, 1 s",
    )


@pytest.mark.parametrize("is_native", [True, False], ids=["native", "wire"])
def test_each_caller_gets_its_own_exception_without_secrets(cluster, submit, is_native):
    class Raising(Bolt):
        exit_on_exception = False

        def process(self, tup):
            if tup.values.args == "quietly":
                return self.fail(tup)
            raise LookupError(f"no {tup.values.args}\nfor {self.storm_conf['db.password']}")

    parts = function()
    parts["work"] = bolt(Raising, streams=RESULT, conf={"db.password": "s3cr3t-of-the-bolt"})
    submit({"topology.workers": 2, "topology.multilang.native": is_native}, **parts)
    names = [each for number in range(20) for each in (f"row{number}", "quietly")]
    with ThreadPoolExecutor(8) as pool:
        texts = [text for _, text in pool.map(partial(failure, cluster, "f"), names)]
    assert set(texts[1::2]) == {"Request failed: bolt [work] failed it"}
    for name, text in zip(names[::2], texts[::2], strict=True):
        assert text.startswith(f"Request failed: bolt [work]: LookupError: no {name}\nfor ")
        assert "s3cr3t" not in text


def test_at_the_deadline_the_error_says_what_happened(own_cluster, tmp_path):
    own_cluster.start("dev", {"drpc.request.timeout.secs": 1.5})
    topology = Submitter(own_cluster, tmp_path)(**function())
    until(lambda: curl(own_cluster, "/drpc/f/up")[0] == 200)
    status, _, body = curl(own_cluster, "/drpc/f/nothing")
    assert (status, body["error"]) == (504, "SERVER_TIMEOUT")
    assert body["errorMessage"].endswith("tree has completed without a result")
    assert failure(own_cluster, "f", "wait")[1].endswith("that took it has not answered")
    own_cluster.call("deactivate", topology.name)
    until(lambda: "too busy to take it, or is not active" in failure(own_cluster, "f", "x")[1])


def test_a_function_that_nothing_serves_is_refused_without_waiting(cluster, submit):
    refusal = ErrorType.FAILED_REQUEST, "Request failed: no topology serves the function [gone]"
    assert failure(cluster, "gone", "") == refusal
    topology = submit(**function("gone"))
    assert execute(cluster, "gone", "starting") == "starting!"
    topology.drain()
    assert failure(cluster, "gone", "") == refusal


def test_an_outside_poller_serves_a_function(cluster):
    def fetch():
        return until(lambda: (each := invocations.fetchRequest("polled")).request_id and each)

    with poller(cluster) as invocations, ThreadPoolExecutor() as pool:
        assert invocations.fetchRequest("polled") == thrift.DRPCRequest("", "")
        answer = pool.submit(execute, cluster, "polled", "question")
        request = fetch()
        invocations.result("unknown", "ignored")
        invocations.result(request.request_id, request.func_args.upper())
        invocations.result(request.request_id, "too late")
        assert answer.result() == "QUESTION"
        refusal = pool.submit(failure, cluster, "polled", "")
        invocations.failRequest(fetch().request_id)
        assert refusal.result() == (ErrorType.FAILED_REQUEST, "Request failed")


def test_the_requests_of_callers_who_have_gone_are_dropped(cluster, submit):
    require("curl")
    topology = submit(active=False, **function())
    assert curl(cluster, "/drpc/f/by-http", "--max-time", "2")[0] == 0
    with (
        DRPCClient(port=cluster.conf["drpc.port"], timeout=0.1) as client,
        pytest.raises(TimeoutError),
    ):
        client.execute("f", "by-thrift")
    cluster.call("activate", topology.name)
    assert execute(cluster, "f", "still here") == "still here!"
    assert topology.notes("work", "got") == ["still here"]


def test_two_thousand_callers_wait_at_once_and_each_gets_its_own_answer(cluster, submit):
    allow_many_files()
    topology = submit(
        {"topology.workers": 2, "topology.message.timeout.secs": 600}, **function(par=2)
    )
    server = psutil.Process(cluster.daemons[0].process.pid)

    def waiting():
        sockets = server.net_connections()
        return sum(each.laddr.port == cluster.conf["drpc.port"] for each in sockets if each.raddr)

    async def call_all():
        async with AsyncDRPCClient(port=cluster.conf["drpc.port"], timeout=120) as client:
            calls = asyncio.gather(*(client.execute("f", f"wait {n}") for n in range(2000)))
            await asyncio.to_thread(until, lambda: waiting() >= 2000)
            topology.open("answer")
            return await calls

    assert asyncio.run(call_all()) == [f"wait {n}!" for n in range(2000)]


def test_limits_are_refused_clearly(own_cluster):
    own_cluster.start(
        "drpc", {"drpc.max.requests": 2, "drpc.max.functions": 2, "drpc.max.queued.bytes": 1000}
    )
    with poller(own_cluster) as invocations, ThreadPoolExecutor() as pool:
        assert "drpc.max.queued.bytes" in failure(own_cluster, "a", "x" * 1001)[1]
        assert "the limit is 1,048,576" in failure(own_cluster, "a", "x" * 2_000_000)[1]
        assert "may have 1,000 characters" in failure(own_cluster, "a" * 1001, "")[1]
        callers = [pool.submit(failure, own_cluster, name, "") for name in "aab"]
        for name in "aab":
            until(lambda name=name: invocations.fetchRequest(name).request_id)
        assert "2 are waiting for [a] (drpc.max.requests)" in failure(own_cluster, "a", "")[1]
        assert "drpc.max.functions" in failure(own_cluster, "c", "")[1]
        own_cluster.daemons[0].stop()
        assert {each.result() for each in callers} == {
            (ErrorType.SERVER_SHUTDOWN, "Server Shutting Down")
        }


def test_a_forged_return_address_is_not_dialled(cluster, submit, ports):
    port = ports.reserve()
    forged = json.dumps({"id": "1", "host": "127.0.0.1", "port": port})

    class Forger(Spout):
        def send(self, value):
            self.emit(["result", value], tup_id=value)

    parts = {"work": spout(Forger, streams=RESULT), "return": function()["return"]}
    topology = submit({"test.values": ["not JSON", forged]}, **parts)
    assert topology.error("return", "its second value is not return-info")
    assert topology.error("return", f"no connection to a DRPC server at 127.0.0.1:{port}")
    assert len(topology.notes("work", "fail", 2)) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"spout": spout(Stock("backtype.storm.drpc.DRPCSpout"), streams={})},
            "takes the function's name",
        ),
        ({"spout": spout(Stock("backtype.storm.drpc.DRPCSpout", "f"))}, "must declare 2 fields"),
        ({"work": bolt()}, "bolt [return] reads 2 fields, and gets fewer from [work]"),
        (
            {"j": bolt(Stock("backtype.storm.drpc.JoinResult", "x"), streams={})},
            "does not subscribe",
        ),
        (
            {"g": bolt(conf={"topology.drpc.gather": True})},
            "downstream of exactly one PrepareRequest",
        ),
    ],
)
def test_a_function_that_cannot_work_is_refused(submit, changes, message):
    with pytest.raises(thrift.InvalidTopologyException) as caught:
        submit(**function() | changes)
    assert message in caught.value.msg


def test_the_node_example_and_drpc_client(cluster):
    require("node")
    cluster.squall("submit", ROOT / "examples/node-drpc/topology.yaml")
    options = "-c", f"drpc.port={cluster.conf['drpc.port']}"
    assert cluster.squall("drpc-client", "shout", "hi", *options).stdout == 'shout "hi" => "HI!"\n'
    result = cluster.squall("drpc-client", "-f", "shout", "a", "b", "--json", *options)
    assert json.loads(result.stdout) == ["A!", "B!"]
    cluster.squall("kill", "shout", "-w", 600)
    until(lambda: cluster.summary("shout") is None)
