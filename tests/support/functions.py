"""DRPC topologies and callers for tests."""

import json
import subprocess
import time
from contextlib import closing

from streamparse.thrift import storm_thrift as thrift
from thriftpy2.rpc import make_client
from thriftpy2.transport import TFramedTransportFactory

from probes import Bolt
from topologies import Stock, bolt, spout

RESULT = {"default": ["result", "return-info"]}


class Exclaim(Bolt):
    def process(self, tup):
        text = tup.values.args
        self.note("got", text[:20])
        if text == "fail":
            self.fail(tup)
        elif text == "crash":
            raise ValueError(text)
        elif text.startswith("wait"):
            self.wait_for("answer")
        elif text == "slow":
            time.sleep(3)
        if text not in ("nothing", "fail"):
            self.emit([{"a": [1]} if text == "object" else f"{text}!", tup.values.return_info])


def function(name="f", code=Exclaim, package="org.apache.storm", par=1):
    """The parts of a topology that serves it."""
    return {
        "spout": spout(
            Stock(f"{package}.drpc.DRPCSpout", name),
            streams={"default": ["args", "return-info"]},
            par=par,
        ),
        "work": bolt(code, streams=RESULT, par=par),
        "return": bolt(Stock(f"{package}.drpc.ReturnResults"), {"work": "shuffle"}, streams={}),
    }


def _client(service, port):
    framed = TFramedTransportFactory()
    return closing(make_client(service, "127.0.0.1", port, trans_factory=framed, timeout=60_000))


def execute(host, name, arguments):
    """Through streamparse's Thrift module."""
    with _client(thrift.DistributedRPC, host.conf["drpc.port"]) as client:
        return client.execute(name, arguments)


def poller(host):
    return _client(thrift.DistributedRPCInvocations, host.conf["drpc.invocations.port"])


def curl(host, path, *options, data=None):
    """The status, the content type and the body, which is parsed if it is JSON."""
    url = f"http://127.0.0.1:{host.conf['drpc.http.port']}{path}"
    sending = [] if data is None else ["--data-binary", "@-"]
    command = [
        "curl",
        "-s",
        "--noproxy",
        "*",
        "-w",
        "\n%{http_code} %{content_type}",
        *sending,
        *options,
        url,
    ]
    output = subprocess.run(command, input=data, capture_output=True, timeout=60).stdout.decode()
    body, _, ending = output.rpartition("\n")
    status, kind = ending.partition(";")[0].split(" ", 1)
    return int(status), kind, json.loads(body) if kind == "application/json" else body
