"""A stand-in for an AWS account with the stack in it. MinIO enforces each holder's S3 statements."""

import json
import os
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs

import boto3
from template import HOLDERS, Stack, Statement, as_list

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_sts.type_defs import CredentialsTypeDef

ASSUMED = """<AssumeRoleResponse><AssumeRoleResult><Credentials>
<AccessKeyId>{AccessKeyId}</AccessKeyId>
<SecretAccessKey>{SecretAccessKey}</SecretAccessKey>
<SessionToken>{SessionToken}</SessionToken>
<Expiration>{Expiration:%Y-%m-%dT%H:%M:%SZ}</Expiration>
</Credentials></AssumeRoleResult></AssumeRoleResponse>"""


@dataclass(frozen=True)
class Request:
    """An entry of MinIO's audit log. The holder of the test's own keys is None."""

    holder: str | None
    call: str
    path: str
    status: int


def session_keys(statements: list[Statement]) -> "CredentialsTypeDef":
    """Keys that can do what the S3 statements among these allow, and no more."""
    for_s3 = [each for each in statements if any(action.startswith("s3:") for action in as_list(each["Action"]))]
    # A session policy may have only 2,048 characters.
    policy = json.dumps({"Version": "2012-10-17", "Statement": for_s3}, separators=(",", ":"))
    answer = boto3.client("sts").assume_role(
        RoleArn="arn:minio:iam:::role/ignored", RoleSessionName="test", Policy=policy
    )
    return answer["Credentials"]


class Account(ThreadingHTTPServer):
    """Answers the worker's AssumeRole, and takes MinIO's audit log, at the port that MinIO was told."""

    def __init__(self, stack: Stack) -> None:
        super().__init__(("127.0.0.1", int(os.environ["ACCOUNT_PORT"])), Handler)
        self.stack = stack
        self.keys = {holder: session_keys(stack.statements(holder)) for holder in HOLDERS}
        self.requests: list[Request] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def variables(self, holder: str) -> dict[str, str]:
        keys = self.keys[holder]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
            "AWS_ENDPOINT_URL_STS": f"http://127.0.0.1:{self.server_port}/sts",
        }

    def s3(self, holder: str) -> "S3Client":
        keys = self.keys[holder]
        return boto3.Session(keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]).client("s3")

    def signer(self, authorization: str) -> str | None:
        return next((holder for holder, keys in self.keys.items() if keys["AccessKeyId"] in authorization), None)

    def may_assume(self, holder: str | None, role: str) -> bool:
        statements = self.stack.statements(holder) if holder else []
        return any("sts:AssumeRole" in each["Action"] and role in as_list(each["Resource"]) for each in statements)

    def record(self, entry: dict[str, Any]) -> None:
        holder = self.signer(entry.get("requestHeader", {}).get("Authorization", ""))
        api = entry["api"]
        self.requests.append(Request(holder, api.get("name", ""), entry.get("requestPath", ""), api.get("statusCode")))


class Handler(BaseHTTPRequestHandler):
    server: Account

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path.startswith("/sts"):
            self.assume_role(parse_qs(body)["RoleArn"][0])
            return
        for entry in map(json.loads, body.splitlines()):
            # MinIO first tries the address with an empty entry.
            if entry:
                self.server.record(entry)
        self.answer(200, "")

    def assume_role(self, role: str) -> None:
        account = self.server
        if account.may_assume(account.signer(self.headers["Authorization"]), role):
            self.answer(200, ASSUMED.format_map(account.keys["task"]))
        else:
            self.answer(403, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")

    def answer(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_: Any) -> None:
        pass
