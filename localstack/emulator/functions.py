"""Lambda's managed runtimes, and its way to NATS.

A managed runtime whose function sets AWS_LAMBDA_EXEC_WRAPPER starts that program in place of its own loop. The program
then speaks the Runtime API, which MiniStack serves only to `provided` runtimes. So such a function is run as one of
those, and the `bootstrap` that sandbox/prepare makes starts the wrapper as Lambda would.
"""

from importlib import import_module
from typing import Any

from . import fargate


def install() -> None:
    service: Any = import_module("ministack.services.lambda_svc")
    dispatch = service._execute_function_dispatch

    def dispatch_as_lambda(function: dict[str, Any], config: dict[str, Any], *rest: Any) -> Any:
        variables = {
            name: fargate.resolve(value) for name, value in config.get("Environment", {}).get("Variables", {}).items()
        }
        if config.get("Runtime", "").startswith("python") and "AWS_LAMBDA_EXEC_WRAPPER" in variables:
            variables["AWS_EXECUTION_ENV"] = f"AWS_Lambda_{config['Runtime']}"
            config = config | {"Runtime": "provided.al2023"}
        config = config | {"Environment": {"Variables": variables}}
        return dispatch(function | {"config": config}, config, *rest)

    service._execute_function_dispatch = dispatch_as_lambda
