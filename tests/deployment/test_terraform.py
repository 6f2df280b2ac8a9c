"""The Terraform module, applied to the emulator, has the parameters of the template, and grants what that does."""

import json
import os
import re
import subprocess
import unittest
from typing import Any

import boto3
from template import ACCOUNT, INFRA, REGION, ROLES, Stack, Statement, as_list, load

NAME = "same"
URL = "nats://nats"
# Only these and what they refer to are applied: the rest takes minutes.
TARGETS = [
    "aws_iam_role_policy.function",
    "aws_iam_role_policy.task",
    "aws_iam_role_policy_attachment.vpc",
    "aws_iam_policy.client",
]


def grants(statements: list[Statement]) -> set[str]:
    """One line for each action on each resource, so that it does not matter how statements group them."""
    return {
        json.dumps(statement | {"Action": action, "Resource": resource}, sort_keys=True)
        for statement in statements
        for action in as_list(statement["Action"])
        for resource in as_list(statement.get("Resource"))
    }


def tofu(arguments: list[str], variables: dict[str, Any], typed: str = "") -> str:
    command = ["tofu", f"-chdir={os.environ['TERRAFORM_MODULE']}", *arguments, "-no-color"]
    for name, value in (variables | {"name": NAME, "zip": os.devnull, "nats_url": URL}).items():
        command.append(f"-var={name}={value if isinstance(value, str) else json.dumps(value)}")
    environment = {**os.environ, "AWS_ENDPOINT_URL": os.environ["EMULATOR_URL"]}
    return subprocess.run(command, env=environment, check=True, input=typed, stdout=subprocess.PIPE, text=True).stdout


def snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", name).lower()


def as_text(variables: dict[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in variables.items()}


class TerraformRoles(unittest.TestCase):
    def setUp(self) -> None:
        self.iam = boto3.client("iam", endpoint_url=os.environ["EMULATOR_URL"])

    def test_each_parameter_and_output_has_its_like(self) -> None:
        template = load("mayflow.yaml")
        module = "".join(file.read_text() for file in (INFRA / "terraform").glob("*.tf"))
        variables = set(re.findall(r'^variable "(\w+)"', module, re.MULTILINE)) - {"name", "zip", "force_destroy"}
        self.assertEqual(variables, set(map(snake_case, template["Parameters"])) - {"code_bucket", "code_key"})
        outputs = re.findall(r'^output "(\w+)"', module, re.MULTILINE)
        self.assertCountEqual(outputs, map(snake_case, template["Outputs"]))

    def test_with_the_defaults(self) -> None:
        self.compare({})

    def test_with_one_nats_user(self) -> None:
        self.compare({"NatsSecretArn": f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/nats"})

    def test_with_buckets_keys_secrets_and_a_vpc(self) -> None:
        secret = f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/nats"
        key = f"arn:aws:kms:{REGION}:{ACCOUNT}:key/key"
        tables = [f"arn:aws:glue:{REGION}:{ACCOUNT}:{name}" for name in ("catalog", "database/web", "table/web/clicks")]
        self.compare(
            {
                "InputBuckets": ["in-1", "in-2"],
                "OutputBuckets": ["out-1", "out-2"],
                "ReplaceableFolders": ["out-1/tables", "out-2"],
                "KmsKeyArn": key,
                "OtherKmsKeyArns": [f"{key}-1", f"{key}-2"],
                "StoreEncryption": "aws:kms",
                "StoreChecksums": "true",
                "CatalogTables": tables,
                "CatalogUri": "https://catalog.example.com",
                "CatalogSecretArn": f"{secret}-4",
                "NatsSecretArn": secret,
                "NatsWorkerSecretArn": f"{secret}-5",
                "NatsServiceArn": f"arn:aws:ecs:{REGION}:{ACCOUNT}:service/cluster/nats",
                "NatsIdleTime": "forever",
                "TaskSecretArns": [f"{secret}-1", f"{secret}-2"],
                "WebhookSecretArn": f"{secret}-3",
                "SubnetIds": ["subnet-1"],
                "Ipv6": "true",
            }
        )

    def compare(self, parameters: dict[str, Any]) -> None:
        variables = {snake_case(name): value for name, value in parameters.items()}
        tofu(["apply", "-auto-approve", *(f"-target={target}" for target in TARGETS)], variables)
        stack = Stack(NAME, {name: ",".join(as_list(value)) for name, value in (parameters | {"NatsUrl": URL}).items()})
        of_functions = json.loads(json.loads(tofu(["console"], variables, "jsonencode(local.variables)")))
        for function in ["JobTracker", "Worker"]:
            with self.subTest(function):
                expected = stack.property(function, "Environment")["Variables"]
                self.assertEqual(as_text(of_functions[function.lower()]), as_text(expected))
        for holder, resource in ROLES.items():
            role = f"{NAME}-{holder}"
            with self.subTest(holder):
                self.assertEqual(grants(self.inline_statements(role)), grants(stack.statements(holder)))
                trusted = stack.property(resource, "AssumeRolePolicyDocument")["Statement"]
                self.assertEqual(grants(self.trust_statements(role)), grants(trusted))
                self.assertCountEqual(self.attached(role), stack.property(resource, "ManagedPolicyArns") or [])
        with self.subTest("client"):
            self.assertEqual(grants(self.client_statements()), grants(stack.statements("client")))

    def inline_statements(self, role: str) -> list[Statement]:
        statements: list[Statement] = []
        for name in self.iam.list_role_policies(RoleName=role)["PolicyNames"]:
            document: Any = self.iam.get_role_policy(RoleName=role, PolicyName=name)["PolicyDocument"]
            statements += document["Statement"]
        return statements

    def trust_statements(self, role: str) -> list[Statement]:
        document: Any = self.iam.get_role(RoleName=role)["Role"]["AssumeRolePolicyDocument"]
        return list(document["Statement"])

    def attached(self, role: str) -> list[str]:
        policies = self.iam.list_attached_role_policies(RoleName=role)["AttachedPolicies"]
        return [policy["PolicyArn"] for policy in policies]

    def client_statements(self) -> list[Statement]:
        arn = f"arn:aws:iam::{ACCOUNT}:policy/{NAME}-client"
        version = self.iam.get_policy(PolicyArn=arn)["Policy"]["DefaultVersionId"]
        document: Any = self.iam.get_policy_version(PolicyArn=arn, VersionId=version)["PolicyVersion"]["Document"]
        return list(document["Statement"])
