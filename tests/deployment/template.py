"""Reads the policies of infra/mayflow.yaml, with its intrinsic functions resolved as CloudFormation would."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

INFRA = Path(__file__).resolve().parents[2] / "infra"
REGION = "us-east-1"
# The emulator's account.
ACCOUNT = "000000000000"
ROLES = {"jobtracker": "JobTrackerRole", "worker": "WorkerRole", "task": "TaskRole"}
HOLDERS = [*ROLES, "client"]
NO_VALUE = object()

Statement = dict[str, Any]


class Loader(yaml.SafeLoader):
    """Reads `!Name argument` as `{"!Name": argument}`."""

    def construct_call(self, name: str, node: yaml.Node) -> dict[str, Any]:
        if isinstance(node, yaml.SequenceNode):
            return {f"!{name}": self.construct_sequence(node, deep=True)}
        return {f"!{name}": node.value}


Loader.add_multi_constructor("!", Loader.construct_call)


def load(name: str) -> Any:
    return yaml.load((INFRA / name).read_text(), Loader)


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


class Stack:
    """The template, under a name and with parameters."""

    def __init__(self, name: str, parameters: Mapping[str, str]) -> None:
        self.name = name
        self.template = load("mayflow.yaml")
        self.values: dict[str, Any] = {
            "AWS::StackName": name,
            "AWS::AccountId": ACCOUNT,
            "AWS::Region": REGION,
            "AWS::NoValue": NO_VALUE,
        }
        for key, declaration in self.template["Parameters"].items():
            value = parameters.get(key, declaration.get("Default"))
            self.values[key] = value.split(",") if declaration["Type"] == "CommaDelimitedList" else value

    def property(self, resource: str, name: str) -> Any:
        """None if the resource does not set it."""
        value = self.resolve(self.template["Resources"][resource]["Properties"].get(name))
        return None if value is NO_VALUE else value

    def statements(self, holder: str) -> list[Statement]:
        if holder == "client":
            documents = [self.property("ClientPolicy", "PolicyDocument")]
        else:
            documents = [policy["PolicyDocument"] for policy in self.property(ROLES[holder], "Policies")]
        return [statement for document in documents for statement in document["Statement"]]

    def resolve(self, node: Any) -> Any:
        if isinstance(node, list):
            return [value for value in map(self.resolve, node) if value is not NO_VALUE]
        if not isinstance(node, dict):
            return node
        first = next(iter(node), "")
        if first.startswith("!"):
            return self.call(first, self.resolve_argument(first, node[first]))
        return {key: self.resolve(value) for key, value in node.items()}

    def resolve_argument(self, function: str, argument: Any) -> Any:
        # Only the branch that is taken is resolved.
        return argument if function == "!If" else self.resolve(argument)

    def call(self, function: str, argument: Any) -> Any:
        match function, argument:
            case "!Ref", "Worker":
                return self.property("Worker", "FunctionName")
            case "!Ref", name:
                return self.values[name]
            case "!GetAtt", str(name) if name.endswith(".Arn"):
                return self.arn(name.removesuffix(".Arn"))
            case "!Sub", str(text):
                return self.substitute(text, {})
            case "!Sub", [text, variables]:
                return self.substitute(text, variables)
            case "!Join", [separator, items]:
                return separator.join(items)
            case "!Split", [separator, text]:
                return text.split(separator)
            case "!Equals", [left, right]:
                return left == right
            case "!Not", [condition]:
                return not condition
            case "!If", [condition, if_true, if_false]:
                holds = self.resolve(self.template["Conditions"][condition])
                return self.resolve(if_true if holds else if_false)
        raise ValueError(f"cannot resolve {function} {argument}")

    def substitute(self, text: str, variables: dict[str, str]) -> str:
        known = self.values | variables
        return re.sub(r"\$\{(.+?)\}", lambda found: str(known[found[1]]), text)

    def arn(self, resource: str) -> str:
        match self.template["Resources"][resource]["Type"]:
            case "AWS::Logs::LogGroup":
                return f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{self.property(resource, 'LogGroupName')}:*"
            case "AWS::IAM::Role":
                # CloudFormation makes up a role's name. This is the one that the Terraform module gives it.
                holder = next(holder for holder, role in ROLES.items() if role == resource)
                return f"arn:aws:iam::{ACCOUNT}:role/{self.name}-{holder}"
        raise ValueError(f"cannot tell the ARN of {resource}")
