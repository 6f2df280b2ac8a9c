"""The small job with which a deploy ends. Only that shows whether NATS, the workers and their roles work."""

import contextlib
import operator
import os
import secrets
import subprocess
import time

import mayflow

from .._engine import find_binary
from .._errors import Error
from .._shipping.interpreters import VERSION
from ._aws import file_of, say
from ._stacks import Stack

# NATS takes about a minute to start, and a new function's network may take several.
PATIENCE_SECONDS = 420
POLL_SECONDS = 0.5
TEXT = b"to be or not to be\n"
COUNTS = ["be\t2", "not\t1", "or\t1", "to\t2"]
COUNT_WORDS = """python3 -c 'import collections, sys
for pair in collections.Counter(sys.stdin.read().split()).items(): print(*pair, sep=chr(9))'"""
VARIABLES = {"ENCRYPTION": "StoreEncryption", "KMS_KEY": "KmsKeyArn", "CHECKSUMS": "StoreChecksums"}


def run_first_job(stack: Stack) -> None:
    version = stack.parameters["PythonVersion"]
    folder = f"{stack.outputs['Data']}/first-job-{secrets.token_hex(6)}"
    os.environ.pop("MAYFLOW_NATS", None)
    os.environ["MAYFLOW_STORE"] = stack.outputs["Store"]
    os.environ.update({f"MAYFLOW_STORE_{name}": stack.parameters[key] for name, key in VARIABLES.items()})
    say("Running a small Python job")
    started = time.monotonic()
    try:
        with file_of(TEXT) as text:
            _mayflow("fs", "put", text, f"{folder}/text")
        try:
            counts = _count_words(f"{folder}/text", f"{folder}/counts", version)
        finally:
            _mayflow("fs", "rm", "-r", folder)
    except Error as error:
        raise Error(f"{stack.name} is deployed, but cannot run a job: {error}") from None
    if counts != COUNTS:
        raise Error(f"{stack.name} is deployed, but its first job gave {counts} for {COUNTS}")
    say(f"{stack.name} works: a job in Python {version} gave the right answer in {time.monotonic() - started:.0f} s")


def _count_words(source: str, output: str, version: str) -> list[str]:
    with mayflow.Client(progress=False) as client:
        if version == VERSION:
            pairs = mayflow.read_text(source).flat_map(str.split).map(lambda word: (word, 1))
            lines = pairs.reduce_by_key(operator.add).map(lambda pair: f"{pair[0]}\t{pair[1]}")
            job = lines.write_text(output, wait=False)
        else:
            # This script's functions would not run on another version.
            flags = ["-input", source, "-output", output, "-mapper", "cat", "-reducer", COUNT_WORDS]
            job = client.job(_mayflow("streaming", "--detach", *flags).strip())
        try:
            _wait(job)
        finally:
            job.kill()
    return sorted(_mayflow("fs", "cat", output).splitlines())


def _wait(job: mayflow.Job) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    told = None
    while time.monotonic() < deadline:
        with contextlib.suppress(TimeoutError):
            job.wait(POLL_SECONDS)
            return
        if (cause := job.status().diagnostic) and cause != told:
            say(f"{job.id}: {(told := cause)}")
    raise Error(f"it has not ended in {PATIENCE_SECONDS} s. {told or ''}")


def _mayflow(*arguments: str) -> str:
    done = subprocess.run([find_binary(), *arguments], capture_output=True, text=True)
    if done.returncode != 0:
        raise Error(done.stderr.strip().removeprefix("error: "))
    return done.stdout
