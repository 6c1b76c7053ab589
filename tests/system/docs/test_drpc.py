"""The programs of drpc.md."""

import inspect

from projects import write
from squall.drpc import AsyncDRPCClient, DRPCClient

SHOUT = """
    from squall import DRPCFunction, Topology

    class Shout(DRPCFunction):
        def call(self, args):
            return args.upper()

    class Job(Topology):
        shout = Shout.spec()
"""
EXCLAIM = """
    name: exclaim
    spouts:
      - {id: requests, className: org.apache.storm.drpc.DRPCSpout, constructorArgs: [exclaim]}
    bolts:
      - id: exclaim
        className: org.apache.storm.flux.wrappers.bolts.FluxShellBolt
        constructorArgs: [[python3, exclaim.py], [result, return-info]]
      - {id: return, className: org.apache.storm.drpc.ReturnResults}
    streams:
      - {from: requests, to: exclaim, grouping: {type: SHUFFLE}}
      - {from: exclaim, to: return, grouping: {type: SHUFFLE}}
"""


def test_both_clients_print_the_answer(block, cluster, deploy, tmp_path, capsys):
    deploy("caller", write(tmp_path / "caller", {"topology.py": SHOUT}) / "topology.py")
    port = f"port={cluster.conf['drpc.port']}"
    program = block("docs/drpc.md", "AsyncDRPCClient(").replacing("port=3772", port)
    program = program.replacing("drpc1", "127.0.0.1").replacing("drpc2", "127.0.0.1")
    program.replacing("AsyncDRPCClient()", f"AsyncDRPCClient({port})").run()
    assert capsys.readouterr().out == "HELLO\nHELLO\n"
    # The page leaves the port out, which a test on a free port cannot.
    assert inspect.signature(AsyncDRPCClient).parameters["port"].default == 3772


def test_exclaim_answers_between_the_stock_spout_and_bolt(block, cluster, deploy, tmp_path):
    script = f"import pystorm\n{block('docs/drpc.md', 'class Exclaim(').text}Exclaim().run()\n"
    folder = write(tmp_path / "job", {"topology.yaml": EXCLAIM, "exclaim.py": script})
    deploy("exclaim", folder / "topology.yaml")
    with DRPCClient(port=cluster.conf["drpc.port"], timeout=30) as client:
        assert client.execute("exclaim", "hello") == "hello!"
