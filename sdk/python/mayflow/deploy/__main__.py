"""Deploys Mayflow to Lambda, runs a small job there, and prints the stack's outputs.

STACK-code holds the functions' code. Without NatsUrl it also deploys STACK-network, a VPC with a NATS service. A
redeploy keeps the parameters that it leaves out. It uses the `aws` command, with that one's credentials and region.
"""

import argparse
import re
import sys
from pathlib import Path

from .._errors import Error
from . import _cluster, _network
from ._first_job import run_first_job
from ._stacks import TEMPLATES, parameters_of

# These become ARNs in a policy, where a URL would grant nothing. Each has a pattern and an example.
BUCKETS = r"[^/:]+", "my-logs,my-results"
PLACES = {
    "InputBuckets": BUCKETS,
    "OutputBuckets": BUCKETS,
    "ReplaceableFolders": (r"[^/:]+(/[^/]+)*", "bucket/prefix"),
}


def _parse() -> tuple[argparse.Namespace, dict[str, str]]:
    parser = argparse.ArgumentParser(prog="python -m mayflow.deploy", description=__doc__)
    parser.add_argument("--zip", type=Path, help="the functions' code, in place of this package's own program")
    parser.add_argument("--no-job", action="store_true", help="run no job, as when a client's policy is not yours")
    parser.add_argument("--delete", action="store_true", help="take everything down but the bucket of data")
    parser.add_argument("--force", action="store_true", help="with --delete: even if jobs are unfinished")
    parser.add_argument("stack", help="its name, in lower case")
    parser.add_argument("parameters", nargs="*", metavar="PARAMETER=VALUE", help=f"see the templates in {TEMPLATES}")
    options = parser.parse_intermixed_args()
    if not re.fullmatch(r"[a-z][a-z0-9-]{0,39}", options.stack):
        parser.error("a stack's name has up to 40 letters in lower case, digits and hyphens")
    known = [*parameters_of(_cluster.TEMPLATE), *_network.PARAMETERS]
    pairs = [text.split("=", 1) for text in options.parameters]
    if wrong := [pair[0] for pair in pairs if len(pair) != 2 or pair[0] not in known]:
        parser.error(f"{wrong[0]} is no parameter. Write NAME=VALUE, where the names are {', '.join(known)}")
    for name, value in pairs:
        if name in PLACES and not all(re.fullmatch(PLACES[name][0], it.strip()) for it in value.split(",") if value):
            parser.error(f"{name} takes such as {PLACES[name][1]}, with no s3:// and no slash at the end")
    if options.delete and pairs:
        parser.error("--delete takes no parameters")
    return options, dict(pairs)


def _main() -> None:
    options, parameters = _parse()
    if options.delete:
        _cluster.take_down(options.stack, options.force)
        return
    stack = _cluster.deploy(options.stack, parameters, options.zip)
    for name, value in stack.outputs.items():
        print(f"{name}={value}", flush=True)
    if not options.no_job:
        run_first_job(stack)


if __name__ == "__main__":
    try:
        _main()
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. CloudFormation goes on with what it has begun, and the same command takes it from there.")
