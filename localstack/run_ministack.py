"""Starts MiniStack, with two things that AWS does and it does not.

A managed runtime whose function sets AWS_LAMBDA_EXEC_WRAPPER starts that program in place of its own loop. The program
then speaks the Runtime API, which MiniStack serves only to `provided` runtimes. So such a function is run as one of
those, and the `bootstrap` that sandbox/prepare makes starts the wrapper as Lambda would.

A commit that only moves an Iceberg table's main branch, as a rollback does, changes its current snapshot.
"""

import sys
from importlib import import_module
from typing import Any

service: Any = import_module("ministack.services.lambda_svc")
dispatch = service._execute_function_dispatch
tables: Any = import_module("ministack.services.s3tables")
apply_updates = tables._apply_iceberg_updates


def dispatch_to_wrapper(function: dict[str, Any], config: dict[str, Any], *rest: Any) -> Any:
    variables = config.get("Environment", {}).get("Variables", {})
    if config.get("Runtime", "").startswith("python") and "AWS_LAMBDA_EXEC_WRAPPER" in variables:
        managed = variables | {"AWS_EXECUTION_ENV": f"AWS_Lambda_{config['Runtime']}"}
        config = config | {"Runtime": "provided.al2023", "Environment": {"Variables": managed}}
        function = function | {"config": config}
    return dispatch(function, config, *rest)


def apply_and_follow_main(metadata: dict[str, Any], updates: list[Any]) -> None:
    apply_updates(metadata, updates)
    if main := metadata.get("refs", {}).get("main"):
        metadata["current-snapshot-id"] = main["snapshot-id"]


service._execute_function_dispatch = dispatch_to_wrapper
tables._apply_iceberg_updates = apply_and_follow_main
sys.exit(import_module("ministack.app").main())
