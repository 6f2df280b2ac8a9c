"""Each of the template's roles can do its work, and no more."""

import json
import os
import re
import tempfile
import unittest
import uuid
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import boto3
from account import Account
from botocore.exceptions import ClientError
from cluster import FUTURE, Cluster, wait_until
from template import HOLDERS, Stack, as_list

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

TEXT = "the rain in the plain\nthe plain in the rain\nno more rain\n" * 20
PIPELINE = """
[[step]]
name = "count"
program = "{program}"
job = "wordcount"
inputs = ["{input}"]

[[step]]
name = "merge"
after = ["count"]
inputs = ["{input}"]
mapper = "cat"
reducer = "cat"
output = "{output}"
"""


def word_counts(text: str) -> str:
    return "".join(f"{word}\t{count}\n" for word, count in sorted(Counter(text.split()).items()))


class InAccount(unittest.TestCase):
    """Gives each test a stack of its own, an input bucket and an output bucket."""

    def setUp(self) -> None:
        name = uuid.uuid4().hex[:6]
        self.inputs = f"{name}-in"
        self.outputs = f"{name}-out"
        buckets = {"InputBuckets": self.inputs, "OutputBuckets": self.outputs}
        stack = Stack(name, buckets | {"ReplaceableFolders": f"{self.outputs}/tables"})
        self.own: str = stack.property("Bucket", "BucketName")
        self.account = Account(stack)
        self.addCleanup(self.account.close)
        self.admin = boto3.client("s3")
        for bucket in [self.own, self.inputs, self.outputs]:
            self.admin.create_bucket(Bucket=bucket)

    def keys(self, bucket: str, prefix: str = "") -> list[str]:
        return [each["Key"] for each in self.admin.list_objects_v2(Bucket=bucket, Prefix=prefix).get("Contents", [])]


class Work(InAccount):
    def setUp(self) -> None:
        super().setUp()
        self.admin.put_object(Bucket=self.inputs, Key="days/monday", Body=TEXT)
        self.input = f"s3://{self.inputs}/days"
        self.data = f"s3://{self.own}/data"
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.cluster = Cluster(self.account, self.folder)
        self.addCleanup(self.cluster.stop)
        self.client = self.cluster.client
        self.cluster.start_coordinator()
        self.cluster.start_worker()

    def test_outputs_at_data_itself_and_in_another_bucket(self) -> None:
        self.client("run", "wordcount", "-D", "mapreduce.job.maps=3", self.input, self.data)
        self.assertEqual(self.client("fs", "cat", self.data), word_counts(TEXT))
        self.client("run", "sort", "--reducers", "2", self.data, f"s3://{self.outputs}/sorted")
        self.assertEqual(self.client("fs", "cat", f"s3://{self.outputs}/sorted"), word_counts(TEXT))
        self.check_the_end()

    def test_a_streaming_job_with_a_side_file_and_a_bad_record(self) -> None:
        (self.folder / "numbers").write_text("1\ntwo\n3\n")
        (self.folder / "sum.awk").write_text('/[^0-9]/ { exit 1 } { print "LongValueSum:sum\\t" $0 }')
        self.client("fs", "put", "numbers", f"{self.data}/numbers")
        job = ["-D", "mayflow.bad.records.max=1", "-files", "sum.awk", "-mapper", "awk -f sum.awk"]
        output = f"s3://{self.outputs}/deep/sum"
        self.client("streaming", *job, "-reducer", "aggregate", "-input", f"{self.data}/numbers", "-output", output)
        self.assertEqual(self.client("fs", "cat", output), "sum\t4\n")
        self.assertIn("two", self.client("fs", "cat", f"{output}/_bad_records"))
        self.check_the_end()

    def test_a_pipeline_with_a_published_program(self) -> None:
        program = self.client("publish", os.environ["MAYFLOW"]).strip()
        (self.folder / "steps.toml").write_text(PIPELINE.format(program=program, input=self.input, output=self.data))
        self.client("pipeline", "run", "steps.toml")
        merged = [line.rstrip("\t") for line in self.client("fs", "cat", self.data).splitlines()]
        self.assertCountEqual(merged, (word_counts(TEXT) + TEXT).splitlines())
        self.check_the_end()

    def test_an_incremental_rerun(self) -> None:
        job = ["run", "wordcount", "-D", "mayflow.incremental=true", self.input, f"{self.data}/counts"]
        self.client(*job)
        self.client("fs", "rm", "-r", f"{self.data}/counts")
        self.admin.put_object(Bucket=self.inputs, Key="days/tuesday", Body="one more day\n")
        self.client(*job)
        self.assertIn("REUSED_MAPS=1", self.cluster.logs())
        self.assertEqual(self.client("fs", "cat", f"{self.data}/counts"), word_counts(TEXT + "one more day"))
        self.check_the_end()

    def test_a_kill(self) -> None:
        for bucket, output in [(self.own, "data/killed"), (self.outputs, "killed")]:
            self.kill_with_a_finished_part(bucket, output)
        self.check_the_end()

    def kill_with_a_finished_part(self, bucket: str, output: str) -> None:
        mapper = "sh -c 'cat; [ $mapreduce_task_partition = 0 ] || sleep 600'"
        flags = ["-D", "mapreduce.job.maps=2", "-mapper", mapper, "-reducer", "NONE", "--detach"]
        job = self.client("streaming", *flags, "-input", self.input, "-output", f"s3://{bucket}/{output}").strip()
        wait_until("a part is uploaded", lambda: self.keys(self.own, f"mayflow/scratch/{job}/manifests/"))
        self.assertTrue(self.uploads(bucket))
        self.client("job", "kill", job)
        self.client("job", "wait", job, status=1)
        self.assertEqual(json.loads(self.client("job", "status", job, "--json"))["state"].lower(), "killed")
        self.assertEqual(self.keys(bucket, output), [])

    def test_outputs_in_place(self) -> None:
        table = f"s3://{self.outputs}/tables/counts"
        for mode in ["append", "overwrite", "replace-partitions"]:
            self.client("run", "wordcount", "--mode", mode, self.input, table)
            self.assertEqual(self.client("fs", "cat", table), word_counts(TEXT))
        for _ in range(2):
            self.client("run", "wordcount", "--mode", "append", self.input, f"{self.data}/all")
        self.assertEqual(self.client("fs", "cat", f"{self.data}/all"), word_counts(TEXT) * 2)
        self.check_the_end()

    def test_a_folder_that_is_not_replaceable_stays_as_it_is(self) -> None:
        self.client("run", "wordcount", self.input, self.data)
        before = self.keys(self.own, "data/")
        impatient = ["--mode", "overwrite", "-D", "mayflow.commit.timeout=0"]
        self.client("run", "sort", *impatient, self.input, self.data, status=1)
        self.assertIn("ReplaceableFolders", self.cluster.logs())
        self.assertEqual(self.keys(self.own, "data/"), before)

    def test_a_retirement(self) -> None:
        self.client("run", "wordcount", self.input, f"{self.data}/kept")
        # A job that fails in a reduce keeps its shuffle data, and its tasks' logs, until it retires.
        failing = ["-D", "mapreduce.reduce.maxattempts=1", "-reducer", "sh -c 'echo sorry >&2; exit 1'"]
        output = f"s3://{self.outputs}/failed"
        self.client("streaming", *failing, "-mapper", "cat", "-input", self.input, "-output", output, status=1)
        self.assertTrue(self.keys(self.own, "mayflow/scratch/"))
        self.assertTrue([key for key in self.keys(self.own, "mayflow/jobs/") if key.endswith(".stderr")])
        self.cluster.stop()
        self.cluster.start_coordinator("--retire-after", "1s", clock=FUTURE)
        self.wait_until_empty("specs", "jobs")
        self.assertEqual(len(self.keys(self.own, "mayflow/history/")), 2)
        self.assertEqual(self.client("fs", "cat", f"{self.data}/kept"), word_counts(TEXT))
        self.check_the_end()

    def check_the_end(self) -> None:
        self.wait_until_empty("live", "scratch", "claims", "intermediate")
        self.cluster.stop()
        for bucket in [self.own, self.outputs]:
            self.assertEqual([key for key in self.keys(bucket) if key.endswith("_COMMITTING")], [])
            self.assertEqual(self.uploads(bucket), [])
        self.assertEqual(re.findall(r"(?i).*(?:denied|forbidden).*", self.cluster.logs()), [])
        self.check_the_audit_log()

    def check_the_audit_log(self) -> None:
        """It shows the denials that a process keeps quiet about, too."""
        requests = self.account.requests
        self.admin.put_object(Bucket=self.inputs, Key="the-end", Body="")
        wait_until("the audit log is whole", lambda: any(each.path == f"/{self.inputs}/the-end" for each in requests))
        self.assertEqual({each for each in requests if each.holder and each.status == 403}, set())
        self.assertEqual({each.holder for each in requests if each.holder}, set(HOLDERS))

    def wait_until_empty(self, *folders: str) -> None:
        def left() -> list[str]:
            return [key for folder in folders for key in self.keys(self.own, f"mayflow/{folder}/")]

        try:
            wait_until("the store is tidy", lambda: not left())
        except AssertionError:
            self.fail(f"left in the store: {left()}\n{self.cluster.logs()}")

    def uploads(self, bucket: str) -> list[str]:
        return [upload["Key"] for upload in self.admin.list_multipart_uploads(Bucket=bucket).get("Uploads", [])]


def is_allowed(call: Callable[..., object], **arguments: str) -> bool:
    try:
        call(**arguments)
    except ClientError as error:
        if error.response["Error"]["Code"] != "AccessDenied":
            raise
        return False
    return True


class Limits(InAccount):
    def test_each_holder_is_refused_what_it_should_not_have(self) -> None:
        stranger = f"{self.inputs}-other"
        self.admin.create_bucket(Bucket=stranger)
        # Whether the JobTracker, the worker, a task and a client may read, write and delete.
        expected = {
            f"{self.own}/mayflow/specs/1/job.json": "rwd r-- r-- rwd",
            f"{self.own}/mayflow/programs/published/hash": "rwd r-- r-- rwd",
            f"{self.own}/mayflow/live/job": "rwd --- r-- rwd",
            f"{self.own}/mayflow/epochs/1.json": "rwd --- r-- rwd",
            f"{self.own}/mayflow/history/job.json": "rwd --- r-- rwd",
            f"{self.own}/mayflow/jobs/job/log/1.json": "rwd --- r-- rwd",
            f"{self.own}/mayflow/jobs/job/logs/attempt.stderr": "rwd -w- r-- rwd",
            f"{self.own}/mayflow/scratch/job/shuffle/attempt": "rwd --- rw- rwd",
            f"{self.own}/data/out/part-00000": "rw- --- rw- rwd",
            f"{self.own}/data/out/NOT_COMMITTING": "rw- --- rw- rwd",
            f"{self.own}/data/out/_COMMITTING": "rwd --- rw- rwd",
            f"{self.own}/data/_COMMITTING": "rwd --- rw- rwd",
            f"{self.own}/database": "--- --- --- ---",
            f"{self.inputs}/file": "--- --- r-- r--",
            f"{self.outputs}/out/part-00000": "rw- --- rw- r--",
            f"{self.outputs}/out/_COMMITTING": "rwd --- rw- r--",
            f"{self.outputs}/tables/daily/part-00000": "rwd --- rw- r--",
            f"{self.outputs}/tables-old/part-00000": "rw- --- rw- r--",
            f"{stranger}/file": "--- --- --- ---",
        }
        clients = [self.account.s3(holder) for holder in HOLDERS]
        for path, access in expected.items():
            with self.subTest(path):
                self.assertEqual(" ".join(self.access(client, path) for client in clients), access)

    def access(self, s3: "S3Client", path: str) -> str:
        bucket, key = path.split("/", 1)
        self.admin.put_object(Bucket=bucket, Key=key)
        calls: dict[str, Callable[..., object]] = {"r": s3.get_object, "w": s3.put_object, "d": s3.delete_object}
        return "".join(mark if is_allowed(call, Bucket=bucket, Key=key) else "-" for mark, call in calls.items())

    def test_tasks_and_clients_are_granted_nothing_but_s3(self) -> None:
        stack = Stack("any", {"NatsSecretArn": "arn:secret"})
        for holder in ["task", "client"]:
            actions = [action for each in stack.statements(holder) for action in as_list(each["Action"])]
            self.assertEqual({action.split(":")[0] for action in actions}, {"s3"})
