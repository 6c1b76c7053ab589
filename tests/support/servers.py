"""Servers that the sinks write to, each on loopback."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import jars
from tools import require
from waiting import until

_HADOOP = """<project><modelVersion>4.0.0</modelVersion>
<groupId>squall</groupId><artifactId>hdfs</artifactId><version>0</version><dependencies>
<dependency><groupId>org.apache.hadoop</groupId><artifactId>hadoop-client-minicluster</artifactId>
<version>3.4.1</version></dependency>
<dependency><groupId>javax.xml.bind</groupId><artifactId>jaxb-api</artifactId>
<version>2.3.1</version></dependency>
<dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId>
<version>1.7.36</version></dependency>
</dependencies></project>"""


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def serving(command, folder, port):
    log = folder / f"log-{port}"
    with log.open("a") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        until(lambda: process.poll() is not None or _listens(port), 150)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def s3(folder, port):
    """moto's mock. Yields fsspec's options, with which nothing looks elsewhere for keys."""
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with serving(command, folder, port):
        yield {
            "endpoint_url": f"http://127.0.0.1:{port}",
            "key": "dummy",
            "secret": "dummy",
            "client_kwargs": {"region_name": "eu-west-1"},
        }


def hadoop_lib():
    require("java", "mvn")
    with tempfile.NamedTemporaryFile("w") as pom:
        print(_HADOOP, end="", file=pom, flush=True)
        return jars.peers.maven("hadoop", jars.peers.COPY_DEPENDENCIES, pom=Path(pom.name))


@contextmanager
def hdfs(folder, ports, rpc=None):
    """Hadoop's name node, on the port `rpc`, and a data node. Yields the URL of its WebHDFS."""
    lib = hadoop_lib()
    rpc, web, data_web = rpc or ports.reserve(), ports.reserve(), ports.reserve()
    conf = {
        "fs.defaultFS": f"hdfs://127.0.0.1:{rpc}",
        "hadoop.tmp.dir": folder,
        "dfs.replication": 1,
        "dfs.permissions.enabled": "false",
        "dfs.namenode.http-address": f"127.0.0.1:{web}",
        "dfs.namenode.datanode.registration.ip-hostname-check": "false",
        "dfs.datanode.hostname": "127.0.0.1",
        "dfs.datanode.address": "127.0.0.1:0",
        "dfs.datanode.ipc.address": "127.0.0.1:0",
        "dfs.datanode.http.address": f"127.0.0.1:{data_web}",
    }
    entries = [f"<property><name>{k}</name><value>{v}</value></property>" for k, v in conf.items()]
    (folder / "hdfs-site.xml").write_text(f"<configuration>{''.join(entries)}</configuration>")
    java = ["java", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-cp", f"{folder}:{lib}/*"]
    name_node = [*java, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
    data_node = [*java, "org.apache.hadoop.hdfs.server.datanode.DataNode"]
    subprocess.run([*name_node, "-format"], cwd=folder, check=True, capture_output=True)
    with serving(name_node, folder, rpc), serving(data_node, folder, data_web):
        yield f"webhdfs://127.0.0.1:{web}"


def mariadb(folder, port):
    """Each `with` of this starts the server on the same data."""
    require("mariadb-install-db")
    options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
    options += ["--user=root"] if os.getuid() == 0 else []
    if not (folder / "data").exists():
        # The installer's own test database would be open to every user.
        (folder / "first.sql").write_text("CREATE DATABASE test;\n")
        install = ["mariadb-install-db", *options, "--skip-test-db"]
        install += ["--auth-root-authentication-method=normal", f"--extra-file={folder}/first.sql"]
        subprocess.run(install, check=True, capture_output=True)
    options += ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket"]
    options += ["--skip-name-resolve", "--character-set-server=utf8mb4"]
    return serving(["/usr/sbin/mariadbd", *options], folder, port)
