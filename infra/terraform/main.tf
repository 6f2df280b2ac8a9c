# The same bucket and functions as ../mayflow.yaml, whose comments give the reasons.
# tests/ci/roles requires that both grant the same.

terraform {
  required_version = ">= 1.6"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.70"
    }
  }
}

data "aws_caller_identity" "this" {}
