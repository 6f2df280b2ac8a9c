"""Starts MiniStack, with one thing that Lambda does and it does not.

A managed runtime whose function sets AWS_LAMBDA_EXEC_WRAPPER starts that program in place of its own loop. The program
then speaks the Runtime API, which MiniStack serves only to `provided` runtimes. So such a function is run as one of
those, and the `bootstrap` that sandbox/prepare makes starts the wrapper as Lambda would.
"""

import sys
from importlib import import_module
from typing import Any

service: Any = import_module("ministack.services.lambda_svc")
dispatch = service._execute_function_dispatch


def dispatch_to_wrapper(function: dict[str, Any], config: dict[str, Any], *rest: Any) -> Any:
    variables = config.get("Environment", {}).get("Variables", {})
    if config.get("Runtime", "").startswith("python") and "AWS_LAMBDA_EXEC_WRAPPER" in variables:
        managed = variables | {"AWS_EXECUTION_ENV": f"AWS_Lambda_{config['Runtime']}"}
        config = config | {"Runtime": "provided.al2023", "Environment": {"Variables": managed}}
        function = function | {"config": config}
    return dispatch(function, config, *rest)


service._execute_function_dispatch = dispatch_to_wrapper
sys.exit(import_module("ministack.app").main())
