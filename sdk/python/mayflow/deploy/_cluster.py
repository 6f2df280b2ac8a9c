"""A whole cluster, which is up to three stacks: putting it up, and taking it down."""

import json
import sys
from pathlib import Path

from .._errors import Error
from . import _network, _stacks
from ._aws import Refused, call, call_unless, file_of, say
from ._code import CodeBucket, own_code

TEMPLATE = "mayflow.yaml"


def deploy(name: str, given: dict[str, str], zip_file: Path | None) -> _stacks.Stack:
    account = _account()
    stack = _stacks.find_usable(name)
    earlier = stack.parameters if stack else {}
    if stack is None:
        _check_bucket_is_free(name, account)
    parameters = {key: value for key, value in given.items() if key not in _network.PARAMETERS}
    if (earlier | given).get("KmsKeyArn") and (earlier | given).get("StoreEncryption") == "AES256":
        raise Error("AES256 uses no KMS key. With KmsKeyArn, give StoreEncryption=aws:kms or leave it empty")
    needs_network = _network.is_needed(given, earlier)
    code = zip_file.read_bytes() if zip_file else _choose_code(parameters, earlier)

    code_stack = _stacks.deploy(f"{name}-code", _stacks.find_usable(f"{name}-code"), "code.yaml", {})
    bucket = CodeBucket(code_stack, account)
    parameters = bucket.upload(code) | parameters
    if needs_network:
        region = code_stack.id.split(":")[3]
        parameters |= _network.deploy(f"{name}-network", region, given, earlier)
    else:
        parameters = _network.leave(earlier) | parameters
    stack = _stacks.deploy(name, stack, TEMPLATE, parameters)
    bucket.delete_all(but=stack.parameters["CodeKey"])
    if stack.parameters["NatsSecretArn"] and not stack.parameters["NatsWorkerSecretArn"]:
        say("Workers share the JobTracker's NATS user, so a task could command them all. Give NatsWorkerSecretArn")
    _try_job_tracker(name)
    return stack


def take_down(name: str, ignores_jobs: bool) -> None:
    account = _account()
    cluster, network, code = stacks = [_stacks.find(f"{name}{suffix}") for suffix in ("", "-network", "-code")]
    if not any(stacks):
        raise Error(f"there is no stack named {name} in this account and region")
    bucket = ("--bucket", f"{name}-{account}", "--expected-bucket-owner", account)
    if cluster and cluster.outputs and not ignores_jobs:
        live = call_unless("NoSuchBucket", "s3api", "list-objects-v2", *bucket, "--prefix", "mayflow/live/") or {}
        if live.get("Contents"):
            raise Error(
                f"{name} has unfinished jobs. Wait for them, or end them with `mayflow job kill`, or add --force"
            )
    if code and code.outputs:
        CodeBucket(code, account).delete_all()
    for stack in filter(None, stacks):
        _stacks.delete(stack)
    say(f"{name} is taken down.")
    if _whose(f"{name}-{account}", account) == "ours":
        say(
            f"Its bucket stays, with your data and the jobs' history. To delete it: aws s3 rb --force s3://{name}-{account}"
        )
    if network:
        say("The account's role AWSServiceRoleForECS stays, and costs nothing.")
    if cluster and cluster.parameters.get("WorkerImage"):
        say(f"The image {cluster.parameters['WorkerImage']} stays.")


def _account() -> str:
    return str(call("sts", "get-caller-identity")["Account"])


def _choose_code(parameters: dict[str, str], earlier: dict[str, str]) -> bytes:
    """Also sets the parameters that must fit it."""
    own_version = f"{sys.version_info.major}.{sys.version_info.minor}"
    version = parameters.setdefault("PythonVersion", earlier.get("PythonVersion", own_version))
    code, architecture = own_code(version)
    if parameters.setdefault("Architecture", earlier.get("Architecture", architecture)) != architecture:
        raise Error(f"this package's program is for {architecture}. Give Architecture={architecture}, or --zip")
    return code


def _whose(bucket: str, account: str) -> str:
    try:
        found = call_unless("(404)", "s3api", "head-bucket", "--bucket", bucket, "--expected-bucket-owner", account)
    except Refused as refusal:
        if "(403)" not in str(refusal):
            raise
        return "another's"
    return "nobody's" if found is None else "ours"


def _check_bucket_is_free(name: str, account: str) -> None:
    bucket = f"{name}-{account}"
    whose = _whose(bucket, account)
    if whose == "another's":
        raise Error(
            f"the stack needs the bucket {bucket}, which is another account's or is denied. Choose another name"
        )
    if whose == "ours":
        raise Error(
            f"the bucket {bucket} exists, and a new stack named {name} would need its name.\n"
            "A stack leaves its bucket when it is deleted. A stack of this name in another region would hold it too.\n"
            "To keep the data, deploy under another name, and then copy it:\n"
            f"  aws s3 sync s3://{bucket}/data s3://NEW_NAME-{account}/data\n"
            "To keep the name, delete the bucket and all that it holds, and deploy again:\n"
            f"  aws s3 rb --force s3://{bucket}"
        )


def _try_job_tracker(name: str) -> None:
    """Its first run also tells clients which Python the workers have."""
    function = f"{name}-jobtracker"
    with file_of(json.dumps({"is_trial": True}).encode()) as event, file_of(b"") as answer:
        # The call itself succeeds even if the function fails.
        invoked = call("lambda", "invoke", "--function-name", function, "--payload", f"fileb://{event}", answer)
        if "FunctionError" in invoked:
            raise Error(f"{name} is deployed, but {function} fails: {Path(answer).read_text(errors='replace')}")
