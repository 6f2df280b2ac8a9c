"""STACK-network, and the parameters that it gives the cluster."""

import secrets

from .._errors import Error
from . import _stacks
from ._aws import Refused, call, call_unless, say

TEMPLATE = "network.yaml"
# Those of its parameters that a user may give.
PARAMETERS = ("Network", "AvailabilityZone", "NatsImage")
OWN_URL = "nats://nats.mayflow.internal:4222"
# The outputs that mean nothing with another server.
OF_SERVER = ("NatsSecretArn", "NatsWorkerSecretArn", "NatsServiceArn")
ENDPOINTS = ("lambda", "sts", "secretsmanager", "ssm", "ecs")


def is_needed(given: dict[str, str], earlier: dict[str, str]) -> bool:
    """Also fails on parameters that would have no effect."""
    is_own = given.get("NatsUrl", earlier.get("NatsUrl", "")) in ("", OWN_URL)
    if stray := [key for key in (OF_SERVER if is_own else PARAMETERS) if key in given]:
        raise Error(f"{stray[0]} is only for a cluster {'with' if is_own else 'without'} a NatsUrl of your own")
    return is_own


def leave(earlier: dict[str, str]) -> dict[str, str]:
    """The parameters of a cluster that is given another server."""
    return dict.fromkeys(OF_SERVER, "") if earlier.get("NatsUrl") == OWN_URL else {}


def deploy(name: str, region: str, given: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Returns the cluster's parameters. `earlier` are those that it has, of which the user's own stay."""
    stack = _stacks.find_usable(name)
    parameters = {key: given[key] for key in PARAMETERS if key in given}
    if stack is None:
        _make_role_of_ecs()
        was_closed = earlier.get("NatsUrl") == OWN_URL and earlier.get("Ipv6") != "true"
        parameters.setdefault("Network", "closed" if was_closed else "open")
        if "AvailabilityZone" not in parameters:
            parameters["AvailabilityZone"] = _zone_with_endpoints(region)
    else:
        # A stack that lacks this parameter has no way out.
        parameters.setdefault("Network", stack.parameters.get("Network", "closed"))
    if stack is None or "NatsWorkerPassword" not in stack.parameters:
        parameters["NatsWorkerPassword"] = secrets.token_hex(24)
    outputs = _stacks.deploy(name, stack, TEMPLATE, parameters).outputs
    if parameters["Network"] == "closed":
        say(f"{name} is closed, and its endpoints are billed by the hour. With Network=open they are not needed")
    return outputs | _of_user(outputs, given, earlier if stack and earlier.get("NatsUrl") == OWN_URL else {})


def _of_user(outputs: dict[str, str], given: dict[str, str], earlier: dict[str, str]) -> dict[str, str]:
    """Where the user has put the functions, now or earlier, in place of where the network would."""
    chosen = {key: (outputs | earlier | given)[key] for key in ("SubnetIds", "SecurityGroupIds")}
    if "Ipv6" in given:
        chosen["Ipv6"] = given["Ipv6"]
    elif chosen["SubnetIds"] != outputs["SubnetIds"]:
        # Only their owner knows whether other subnets have it.
        chosen["Ipv6"] = earlier.get("Ipv6", "false") if chosen["SubnetIds"] == earlier.get("SubnetIds") else "false"
    return chosen


def _make_role_of_ecs() -> None:
    """ECS makes it for an account's first cluster, but not in time for that cluster's service."""
    try:
        flags = ("--aws-service-name", "ecs.amazonaws.com")
        call_unless("has been taken", "iam", "create-service-linked-role", *flags)
    except Refused as refusal:
        say(f"Going on without making sure of ECS's own role, which most accounts have: {refusal}")


def _zone_with_endpoints(region: str) -> str:
    """Even an open network gets such a zone, since it may be closed later."""
    names = [f"com.amazonaws.{region}.{service}" for service in ENDPOINTS]
    services = call("ec2", "describe-vpc-endpoint-services", "--service-names", *names)["ServiceDetails"]
    zones = [set(service["AvailabilityZones"]) for service in services]
    if shared := sorted(set.intersection(*zones)) if zones else []:
        return str(shared[0])
    raise Error(f"no zone of {region} has endpoints for all of {', '.join(ENDPOINTS)}. Give AvailabilityZone")
