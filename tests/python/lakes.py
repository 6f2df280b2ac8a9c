"""A Delta and an Iceberg table behind one interface. deltalake and pyiceberg are the references and the rivals."""

import http.client
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import deltalake
import pyarrow as pa
import pytest
from conftest import ROOT, eventually
from pyiceberg.catalog.rest import RestCatalog

import mayflow

ACCOUNT = "000000000000"


def rows_of(table):
    return sorted(table.to_pylist() if isinstance(table, pa.Table) else table, key=repr)


def arrow(rows):
    return rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)


class Delta:
    def __init__(self, name="table", storage=None):
        self.name = name
        self.storage = storage

    def write(self, rows, **options):
        dataset = rows if isinstance(rows, mayflow.Dataset) else mayflow.from_arrow(arrow(rows))
        return dataset.write_delta(self.name, **options)

    def read(self, version=None, **options):
        return mayflow.read_delta(self.name, version, **options)

    def theirs(self):
        return deltalake.DeltaTable(self.name, storage_options=self.storage)

    def table(self):
        return pa.table(deltalake.QueryBuilder().register("t", self.theirs()).execute("select * from t").read_all())

    def append(self, rows, partition_by=None):
        options = {"partition_by": partition_by, "storage_options": self.storage}
        deltalake.write_deltalake(self.name, arrow(rows), mode="append", **options)

    def delete(self, condition):
        self.theirs().delete(condition)

    def roll_back(self, version):
        self.theirs().restore(version)

    def version(self):
        return self.theirs().version()

    def files(self):
        return {str(path) for path in Path(self.name).rglob("*.parquet") if "_delta_log" not in path.parts}

    def spoil(self, file):
        Path(file).write_bytes(b"x" * Path(file).stat().st_size)

    def folder(self):
        return self.name


class Iceberg:
    def __init__(self, endpoint, properties):
        self.properties = properties
        self.s3 = boto3.client("s3", endpoint_url=endpoint)
        self.catalog = RestCatalog("test", **properties, **{"s3.endpoint": endpoint, "s3.region": "us-east-1"})
        self.namespace = f"n{os.urandom(6).hex()}"
        self.catalog.create_namespace(self.namespace)
        self.name = f"{self.namespace}.table"

    def write(self, rows, **options):
        dataset = rows if isinstance(rows, mayflow.Dataset) else mayflow.from_arrow(arrow(rows))
        return dataset.write_iceberg(self.name, self.properties, **options)

    def read(self, version=None, **options):
        return mayflow.read_iceberg(self.name, self.properties, version, **options)

    def theirs(self):
        return self.catalog.load_table(self.name)

    def table(self):
        return self.theirs().scan().to_arrow()

    def append(self, rows, partition_by=None):
        if (self.namespace, "table") not in self.catalog.list_tables(self.namespace):
            with self.catalog.create_table(self.name, arrow(rows).schema).update_spec() as spec:
                for column in partition_by or []:
                    spec.add_identity(column)
        self.theirs().append(arrow(rows))

    def delete(self, condition):
        self.theirs().delete(condition)

    def roll_back(self, version):
        self.theirs().manage_snapshots().set_current_snapshot(version).commit()

    def version(self):
        return self.theirs().current_snapshot().snapshot_id

    def files(self):
        bucket, prefix = self.theirs().location().removeprefix("s3://").split("/", 1)
        listed = self.s3.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])
        return {f"{bucket}/{each['Key']}" for each in listed if each["Key"].endswith(".parquet")}

    def spoil(self, file):
        bucket, key = file.split("/", 1)
        self.s3.put_object(
            Bucket=bucket, Key=key, Body=b"x" * self.s3.head_object(Bucket=bucket, Key=key)["ContentLength"]
        )

    def folder(self):
        return f"{self.theirs().location()}/data"


@contextmanager
def started_ministack(folder):
    """It has the catalogs of Glue and of S3 Tables, and their buckets."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    endpoint, log = f"http://127.0.0.1:{port}", folder / "ministack.log"
    variables = {"BIND_HOST": "127.0.0.1", "MINISTACK_HOST": "127.0.0.1", "GATEWAY_PORT": str(port)}
    variables |= {"SFTP_ENABLED": "0", "IOT_MTLS_ENABLED": "0", "DOCKER_HOST": f"unix://{log}.none"}
    with log.open("w") as stream:
        arguments = ["ministack-python", ROOT / "localstack/run_ministack.py"]
        environment = os.environ | variables | {"AWS_ENDPOINT_URL": endpoint}
        server = subprocess.Popen(arguments, env=environment, stdout=stream, stderr=stream)
    try:
        eventually(lambda: f"Running on {endpoint}" in log.read_text())
        yield endpoint
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def ministack(tmp_path_factory):
    with started_ministack(tmp_path_factory.mktemp("ministack")) as endpoint:
        yield endpoint


def signed(endpoint, service, warehouse):
    signing = {"rest.sigv4-enabled": "true", "rest.signing-name": service, "rest.signing-region": "us-east-1"}
    return {"uri": f"{endpoint}/iceberg", "warehouse": warehouse, **signing}


@pytest.fixture
def iceberg(ministack, monkeypatch):
    monkeypatch.setenv("MAYFLOW_S3_ENDPOINT", ministack)
    return Iceberg(ministack, signed(ministack, "glue", ACCOUNT))


@pytest.fixture(params=["delta", "iceberg"])
def lake(request):
    """It has a client too."""
    table = Delta() if request.param == "delta" else request.getfixturevalue("iceberg")
    with mayflow.Client():
        yield table


class Gate(BaseHTTPRequestHandler):
    """A catalog that may want a token. Its server's `on_commit` may act first, and may have the answer lost."""

    def pass_on(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.server.token and self.headers.get("authorization") != f"Bearer {self.server.token}":
            return self.answer(401, f"{self.headers.get('authorization')} is wrong".encode())
        is_lost = b"add-snapshot" in body and self.server.on_commit()
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, {"content-type": "application/json"})
        answer = upstream.getresponse()
        # A table's files may be on another server than the emulator's own.
        self.answer(504 if is_lost else answer.status, answer.read().replace(b'"s3.', b'"unused.'))
        upstream.close()

    do_GET = do_POST = do_DELETE = pass_on

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@contextmanager
def started_gate(ministack, token):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Gate)
    server.upstream, server.token, server.on_commit = ministack.removeprefix("http://"), token, lambda: False
    server.properties = {"uri": f"http://127.0.0.1:{server.server_port}/iceberg", "warehouse": ACCOUNT}
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server
        server.shutdown()


@pytest.fixture
def gate(iceberg, ministack):
    """Mayflow then reaches the table of `iceberg` through it."""
    with started_gate(ministack, os.urandom(8).hex()) as server:
        iceberg.properties = server.properties | {"token": server.token}
        yield server
