"""python -m mayflow.deploy STACK [PARAMETER=VALUE...]: deploys Mayflow to Lambda, and prints the stack's outputs.

Without NatsUrl it also deploys STACK-network, a VPC with a NATS service. A redeploy keeps the parameters that it leaves
out. It needs the `aws` command, and uses that one's credentials and region.
"""

import argparse
import hashlib
import io
import json
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from ._engine import find_binary
from ._errors import Error

__all__: list[str] = []

PACKAGE = Path(__file__).parent
# A wheel for macOS has this, since its own program would not run on Lambda.
BUNDLED_ZIP = PACKAGE / "lambda.zip"
# By the number that ELF gives each.
ARCHITECTURES = {0x3E: "x86_64", 0xB7: "arm64"}
# The minor version of glibc in Lambda's runtimes.
GLIBC = 34
OLD_GLIBC = {"3.10": 26, "3.11": 26}


def _aws(*arguments: str) -> str:
    result = subprocess.run(["aws", *arguments], stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise Error(f"`aws {arguments[0]} {arguments[1]}` failed. Its own message is above")
    return result.stdout


def _ask(*arguments: str) -> Any:
    return json.loads(_aws(*arguments, "--output", "json"))


def _has_bucket(name: str) -> bool:
    return subprocess.run(["aws", "s3api", "head-bucket", "--bucket", name], capture_output=True).returncode == 0


def _stacks() -> dict[str, Any]:
    # A stack in review is one whose first deploy never began.
    absent = ("DELETE_COMPLETE", "REVIEW_IN_PROGRESS")
    stacks = _ask("cloudformation", "describe-stacks")["Stacks"]
    return {stack["StackName"]: stack for stack in stacks if stack["StackStatus"] not in absent}


def _deploy(stack: str, template: str, parameters: dict[str, str]) -> dict[str, str]:
    """Returns its outputs."""
    overrides = ["--parameter-overrides", *map("=".join, parameters.items())] if parameters else []
    flags = ["--template-file", str(PACKAGE / "templates" / template), "--capabilities", "CAPABILITY_NAMED_IAM"]
    said = _aws("cloudformation", "deploy", "--stack-name", stack, *flags, "--no-fail-on-empty-changeset", *overrides)
    print(said, end="", file=sys.stderr)
    return {output["OutputKey"]: output["OutputValue"] for output in _stacks()[stack]["Outputs"]}


def _own_code(python_version: str) -> tuple[bytes, str]:
    """The zip of this package's own program, and its architecture."""
    if BUNDLED_ZIP.exists():
        program = zipfile.ZipFile(BUNDLED_ZIP).read("bootstrap")
    else:
        program = Path(find_binary()).read_bytes()
    architecture = ARCHITECTURES.get(struct.unpack_from("<H", program, 18)[0])
    if not program.startswith(b"\x7fELF") or architecture is None:
        raise Error("this package has no program for Linux. Give --zip the file that `infra/build` makes")
    needed = max(map(int, re.findall(rb"GLIBC_2\.(\d+)", program)), default=0)
    if needed > (present := OLD_GLIBC.get(python_version, GLIBC)):
        raise Error(
            f"this `mayflow` needs glibc 2.{needed}, and Lambda's Python {python_version} has 2.{present}. "
            "Install the wheel that `infra/release wheel` makes, or give --zip the file that `infra/build` makes"
        )
    entry = zipfile.ZipInfo("bootstrap")
    entry.external_attr = 0o100755 << 16
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(entry, program, zipfile.ZIP_DEFLATED)
    return content.getvalue(), architecture


def _upload(code: bytes, bucket: str) -> dict[str, str]:
    key = f"{hashlib.sha256(code).hexdigest()}.zip"
    if not _has_bucket(bucket):
        _aws("s3", "mb", f"s3://{bucket}")
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        _aws("s3", "cp", "--only-show-errors", file.name, f"s3://{bucket}/{key}")
    return {"CodeBucket": bucket, "CodeKey": key}


def _refuse_bucket(stack: str, account: str) -> Error:
    bucket = f"{stack}-{account}"
    return Error(
        f"the bucket {bucket} exists, and a new stack named {stack} would need its name.\n"
        "A stack leaves its bucket when it is deleted. A stack of this name in another region would hold it too.\n"
        "To keep the data, deploy under another name, and then copy it:\n"
        f"  aws s3 sync s3://{bucket}/data s3://NEW_NAME-{account}/data\n"
        "To keep the name, delete the bucket and all that it holds, and deploy again:\n"
        f"  aws s3 rb --force s3://{bucket}"
    )


def _run(stack: str, parameters: dict[str, str], zip_file: Path | None) -> dict[str, str]:
    if shutil.which("aws") is None:
        raise Error("this needs the `aws` command. Install it, as with `pip install awscli`")
    stacks = _stacks()
    account = _ask("sts", "get-caller-identity")["Account"]
    if stack not in stacks and _has_bucket(f"{stack}-{account}"):
        raise _refuse_bucket(stack, account)
    if zip_file:
        code = zip_file.read_bytes()
    else:
        earlier = {it["ParameterKey"]: it["ParameterValue"] for it in stacks.get(stack, {}).get("Parameters", [])}
        own_version = f"{sys.version_info.major}.{sys.version_info.minor}"
        version = parameters.setdefault("PythonVersion", earlier.get("PythonVersion", own_version))
        code, architecture = _own_code(version)
        if parameters.setdefault("Architecture", earlier.get("Architecture", architecture)) != architecture:
            raise Error(f"this package's program is for {architecture}. Give Architecture={architecture}, or --zip")
    if "NatsUrl" not in parameters and (f"{stack}-network" in stacks or stack not in stacks):
        parameters |= _deploy(f"{stack}-network", "network.yaml", {})
    outputs = _deploy(stack, "mayflow.yaml", _upload(code, f"{stack}-code-{account}") | parameters)
    # Its first run tells clients which Python the workers have. The schedule would start that only within a minute.
    _aws("lambda", "invoke", "--function-name", f"{stack}-jobtracker", "/dev/null")
    return outputs


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m mayflow.deploy", description=__doc__.partition(": ")[2])
    parser.add_argument("--zip", type=Path, help="the functions' code, in place of this package's own program")
    parser.add_argument("stack", help="its name, in lower case")
    parser.add_argument(
        "parameters", nargs="*", metavar="PARAMETER=VALUE", help=f"see {PACKAGE}/templates/mayflow.yaml"
    )
    options = parser.parse_args()
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", options.stack):
        parser.error("a stack's name has up to 40 letters in lower case, digits and hyphens")
    # The `aws` command ignores a name that the template lacks.
    declared = (PACKAGE / "templates/mayflow.yaml").read_text().partition("\nConditions:")[0]
    known = re.findall(r"^  (\w+):", declared, re.MULTILINE)
    pairs = [text.split("=", 1) for text in options.parameters]
    if any(len(pair) != 2 or pair[0] not in known for pair in pairs):
        parser.error(f"write each parameter as NAME=VALUE. The names are {', '.join(known)}")
    try:
        outputs = _run(options.stack, dict(pairs), options.zip)
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    for name, value in outputs.items():
        print(f"{name}={value}")


if __name__ == "__main__":
    _main()
