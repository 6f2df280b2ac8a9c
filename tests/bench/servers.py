"""A cluster of one coordinator and one worker, on NATS and on the S3 server of tests/with-servers."""

import os
import re
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from work import BENCH, LAB, MAYFLOW

S3 = os.environ["MAYFLOW_TEST_S3"]
DIRECT = {"MAYFLOW_S3_ENDPOINT": S3}
# The newest proxy's, with a line for each request.
PROXY_LOG = BENCH / "proxy.log"


def new_prefix() -> str:
    return f"s3://mayflow-test/{uuid.uuid4().hex}"


def fs(*arguments) -> None:
    subprocess.run([MAYFLOW, "fs", *arguments], env=os.environ | DIRECT, check=True)


def requests_seen() -> list[str]:
    return PROXY_LOG.read_text().splitlines()


def start(stack: ExitStack, command: list, variables: dict, ready: str, log: Path | None = None) -> str:
    """Waits for a line that matches `ready`, and returns the match."""
    log = log or BENCH / f"{uuid.uuid4().hex}.log"
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=os.environ | variables)
    for undo in [partial(log.unlink, missing_ok=True), process.wait, process.terminate]:
        stack.callback(undo)
    while not (found := re.search(ready, log.read_text())):
        assert process.poll() is None, log.read_text()
        time.sleep(0.05)
    return found[0]


@contextmanager
def cluster(delay_ms: int | None = None):
    """Yields the variables that select it. With a delay, even 0, every S3 request passes through a proxy."""
    with ExitStack() as stack:
        nats = start(stack, ["nats-server", "-a", "127.0.0.1", "-p", "-1"], {}, r"127\.0\.0\.1:\d+")
        endpoint = S3 if delay_ms is None else start(stack, [LAB, "proxy", str(delay_ms)], {}, r"http://\S+", PROXY_LOG)
        variables = {"MAYFLOW_STORE": new_prefix(), "MAYFLOW_NATS": f"nats://{nats}", "MAYFLOW_S3_ENDPOINT": endpoint}
        start(stack, [MAYFLOW, "coordinator", "--listen", "127.0.0.1:0"], variables, "leading")
        start(stack, [MAYFLOW, "worker", "--listen", "127.0.0.1:0"], variables, "taking tasks")
        yield variables
