"""The Terraform module, applied to the emulator, grants what the template does."""

import json
import os
import subprocess
import unittest
from typing import Any

import boto3
from template import ACCOUNT, REGION, ROLES, Stack, Statement, as_list

NAME = "same"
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


def apply(variables: dict[str, Any]) -> None:
    command = ["tofu", f"-chdir={os.environ['TERRAFORM_MODULE']}", "apply", "-auto-approve", "-no-color"]
    command += [f"-target={target}" for target in TARGETS]
    for name, value in (variables | {"name": NAME, "zip": os.devnull, "nats_url": "nats://nats"}).items():
        command.append(f"-var={name}={value if isinstance(value, str) else json.dumps(value)}")
    environment = {**os.environ, "AWS_ENDPOINT_URL": os.environ["EMULATOR_URL"]}
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)


class TerraformRoles(unittest.TestCase):
    def setUp(self) -> None:
        self.iam = boto3.client("iam", endpoint_url=os.environ["EMULATOR_URL"])

    def test_with_the_defaults(self) -> None:
        apply({})
        self.compare(Stack(NAME, {}))

    def test_with_buckets_a_secret_and_a_vpc(self) -> None:
        secret = f"arn:aws:ssm:{REGION}:{ACCOUNT}:parameter/nats"
        tables = [f"arn:aws:glue:{REGION}:{ACCOUNT}:{name}" for name in ("catalog", "database/web", "table/web/clicks")]
        apply(
            {
                "input_buckets": ["in-1", "in-2"],
                "output_buckets": ["out-1", "out-2"],
                "replaceable_folders": ["out-1/tables", "out-2"],
                "catalog_tables": tables,
                "catalog_uri": "https://catalog.example.com",
                "catalog_secret_arn": f"{secret}-4",
                "nats_secret_arn": secret,
                "task_secret_arns": [f"{secret}-1", f"{secret}-2"],
                "webhook_secret_arn": f"{secret}-3",
                "subnet_ids": ["subnet-1"],
            }
        )
        parameters = {
            "InputBuckets": "in-1,in-2",
            "OutputBuckets": "out-1,out-2",
            "ReplaceableFolders": "out-1/tables,out-2",
            "CatalogTables": ",".join(tables),
            "CatalogUri": "https://catalog.example.com",
            "CatalogSecretArn": f"{secret}-4",
            "NatsSecretArn": secret,
            "TaskSecretArns": f"{secret}-1,{secret}-2",
            "WebhookSecretArn": f"{secret}-3",
            "SubnetIds": "subnet-1",
        }
        self.compare(Stack(NAME, parameters))

    def compare(self, stack: Stack) -> None:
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
