"""A cluster with mutual TLS, and its certificates."""

from contextlib import closing

import requests
from streamparse.thrift import storm_thrift as thrift
from thriftpy2.rpc import make_client
from thriftpy2.transport import TFramedTransportFactory

from daemons import Cluster, squall
from squall.cluster.net.tls import client_context

TOKEN = "sixteen-or-more-characters"


class Secure(Cluster):
    def __init__(self, folder, ports, slots, certs, conf=()):
        own = {"squall.tls.dir": str(certs / "hosts/127.0.0.1")}
        super().__init__(folder, ports, slots, own | dict(conf))
        self.alice = certs / "clients/alice"

    def client(self):
        options = {"ssl_context": client_context(self.alice), "timeout": 30_000}
        framed = TFramedTransportFactory()
        return closing(
            make_client(thrift.Nimbus, "127.0.0.1", self.port, trans_factory=framed, **options)
        )

    def squall(self, *arguments, **options):
        return super().squall(*arguments, "-c", f"squall.tls.dir={self.alice}", **options)

    def get(self, port_key, path, method="GET", **options):
        with requests.Session() as session:
            session.trust_env = False
            url = f"https://127.0.0.1:{self.conf[port_key]}{path}"
            return session.request(method, url, verify=self.alice / "ca.pem", timeout=60, **options)


def make_certs(folder, *more):
    result = squall("certs", folder, "--host", "127.0.0.1", "--client", "alice", *more)
    assert result.returncode == 0, result.stderr
    return folder
