"""What the templates need of CloudFormation, and what it refuses them. No packet follows their routes."""

import string
import uuid
from importlib import import_module
from typing import Any

Made = tuple[str, dict[str, Any]]
BLOCKS = {"CidrBlock": "10.42.0.0/16", "Ipv6CidrBlocks": ["2001:db8::/56"]}


def install() -> None:
    provisioners: Any = import_module("ministack.services.cloudformation.provisioners")
    iam: Any = import_module("ministack.services.iam")
    handlers = provisioners._RESOURCE_HANDLERS

    def amend(kind: str, change: Any) -> None:
        """`change` gets what making or updating such a resource returns."""
        for verb in {"create", "update"} & handlers[kind].keys():
            handlers[kind][verb] = lambda *given, make=handlers[kind][verb], **named: change(*make(*given, **named))

    amend("AWS::EC2::VPC", lambda name, attributes: (name, attributes | BLOCKS))
    # A reference to a secret gives its ARN.
    amend("AWS::SecretsManager::Secret", lambda _, attributes: (attributes["Arn"], attributes))
    delete_secret = handlers["AWS::SecretsManager::Secret"]["delete"]
    handlers["AWS::SecretsManager::Secret"]["delete"] = lambda arn, rest: delete_secret(arn.split(":")[6][:-7], rest)

    secret_of = provisioners._sm_secret_string

    def secret_without_punctuation_if_asked(properties: dict[str, Any]) -> Any:
        if (rule := properties.get("GenerateSecretString", {})).get("ExcludePunctuation"):
            properties = properties | {"GenerateSecretString": rule | {"ExcludeCharacters": string.punctuation}}
        return secret_of(properties)

    provisioners._sm_secret_string = secret_without_punctuation_if_asked

    def placeholder(*_: Any) -> Made:
        return uuid.uuid4().hex, {}

    for kind in ("AWS::EC2::VPCCidrBlock", "AWS::EC2::EgressOnlyInternetGateway"):
        handlers[kind] = {"create": placeholder, "delete": lambda *_: None}

    make_service = handlers["AWS::ECS::Service"]["create"]

    def make_service_if_ecs_may(*given: Any) -> Any:
        if "AWSServiceRoleForEcs" not in iam._roles:
            raise ValueError("Unable to assume the service linked role")
        return make_service(*given)

    handlers["AWS::ECS::Service"]["create"] = make_service_if_ecs_may

    make_named_role = handlers["AWS::IAM::Role"]["create"]

    def make_role_unless_taken(name: str, properties: dict[str, Any], stack: str) -> Any:
        if properties.get("RoleName") in iam._roles:
            raise ValueError(f"{properties['RoleName']} already exists")
        return make_named_role(name, properties, stack)

    handlers["AWS::IAM::Role"]["create"] = make_role_unless_taken

    make_role = iam._IAM_HANDLERS["CreateServiceLinkedRole"]

    def make_role_once(request: Any) -> Any:
        answer = make_role(request)
        taken = "Service role name has been taken in this account, please try a different suffix."
        return iam._error(400, "InvalidInput", taken, ns="iam") if answer[0] == 409 else answer

    iam._IAM_HANDLERS["CreateServiceLinkedRole"] = make_role_once
