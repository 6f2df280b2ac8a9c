"""S3 refuses a request that expects another owner, and an Iceberg table's snapshot follows its main branch.

A bucket with the tag `emulated-owner` is that account's.
"""

from importlib import import_module
from typing import Any


def install() -> None:
    s3: Any = import_module("ministack.services.s3")
    tables: Any = import_module("ministack.services.s3tables")
    handle, apply_updates = s3.handle_request, tables._apply_iceberg_updates

    async def handle_for_owner(method: str, path: str, headers: dict[str, str], *rest: Any, **named: Any) -> Any:
        bucket, _ = s3._parse_bucket_key(path, headers)
        owner = s3._bucket_tags.get(bucket, {}).get("emulated-owner", s3.get_account_id())
        if headers.get("x-amz-expected-bucket-owner", owner) != owner:
            status, answer_headers, body = s3._error("AccessDenied", "Access Denied", 403)
            return status, answer_headers, b"" if method == "HEAD" else body
        return await handle(method, path, headers, *rest, **named)

    def apply_and_follow_main(metadata: dict[str, Any], updates: list[Any]) -> None:
        apply_updates(metadata, updates)
        if main := metadata.get("refs", {}).get("main"):
            metadata["current-snapshot-id"] = main["snapshot-id"]

    s3.handle_request = handle_for_owner
    tables._apply_iceberg_updates = apply_and_follow_main
