"""The functions' code, and the bucket that it comes from."""

import hashlib
import io
import re
import struct
import zipfile
from pathlib import Path

from .._engine import find_binary
from .._errors import Error
from . import _stacks
from ._aws import Refused, call, call_unless, file_of, say

# A wheel for macOS has this, since its own program would not run on Lambda.
BUNDLED_ZIP = Path(__file__).parent.parent / "lambda.zip"
# By the number that ELF gives each.
ARCHITECTURES = {0x3E: "x86_64", 0xB7: "arm64"}
# The minor version of glibc in Lambda's runtimes.
GLIBC = 34
OLD_GLIBC = {"3.10": 26, "3.11": 26}


def own_code(python_version: str) -> tuple[bytes, str]:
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


class CodeBucket:
    """Every call names its owner: if it were deleted by hand, anyone could take its name."""

    def __init__(self, stack: _stacks.Stack, account: str) -> None:
        self._stack = stack
        self._name = stack.outputs["CodeBucket"]
        self._flags = ("--bucket", self._name, "--expected-bucket-owner", account)

    def upload(self, code: bytes) -> dict[str, str]:
        """Returns the parameters that name it."""
        key = f"{hashlib.sha256(code).hexdigest()}.zip"
        say(f"Uploading the functions' code, {len(code) / 1e6:.0f} MB")
        try:
            with file_of(code) as file:
                call("s3api", "put-object", *self._flags, "--key", key, "--body", file)
        except Refused as refusal:
            raise Error(
                f"{refusal}\nIf the bucket {self._name} is gone or is no longer this account's, "
                f"delete the stack {self._stack.name} and deploy again"
            ) from None
        return {"CodeBucket": self._name, "CodeKey": key}

    def delete_all(self, but: str | None = None) -> None:
        listing = call_unless("NoSuchBucket", "s3api", "list-objects-v2", *self._flags) or {}
        for key in (each["Key"] for each in listing.get("Contents", []) if each["Key"] != but):
            call("s3api", "delete-object", *self._flags, "--key", key)
