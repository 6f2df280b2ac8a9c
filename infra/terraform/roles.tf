locals {
  own     = aws_s3_bucket.this.arn
  inputs  = formatlist("arn:aws:s3:::%s", var.input_buckets)
  outputs = formatlist("arn:aws:s3:::%s", var.output_buckets)
  store   = "${local.own}/mayflow"
  written = concat(["${local.own}/data/*"], formatlist("%s/*", local.outputs))
  # `data/*/_COMMITTING` needs both of its slashes, so it misses an output at data/ itself.
  locks = concat(["${local.own}/data/_COMMITTING"], formatlist("%s/_COMMITTING", local.written))
  # An input is first tried as a file, so reading the folder data/ takes the key `data` too.
  read = concat(["${local.store}/*", "${local.own}/data"], local.written, formatlist("%s/*", local.inputs))

  # The provider's own attribute for the region has another name in each major version.
  region  = split(":", aws_cloudwatch_log_group.this["worker"].arn)[3]
  lambdas = "arn:aws:lambda:${local.region}:${data.aws_caller_identity.this.account_id}:function"

  read_tables = [
    "glue:GetCatalog", "glue:GetDatabase", "glue:GetTable",
    "s3tables:GetTableBucket", "s3tables:GetTableMetadataLocation", "s3tables:GetTableData",
  ]

  use_keys = [["kms:Decrypt", "kms:GenerateDataKey"], compact(concat([var.kms_key_arn], var.other_kms_key_arns))]

  # For each holder, pairs of actions and resources.
  grants = {
    jobtracker = [
      [["s3:ListBucket"], concat([local.own], local.outputs)],
      [["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload"], concat(["${local.store}/*"], local.written)],
      [["s3:DeleteObject"], concat(["${local.store}/*"], local.locks, formatlist("arn:aws:s3:::%s/*", var.replaceable_folders))],
      [concat(local.read_tables, ["s3tables:PutTableData", "glue:UpdateTable", "s3tables:UpdateTableMetadataLocation"]), var.catalog_tables],
      [["lambda:GetAccountSettings"], ["*"]],
      [["lambda:InvokeFunction"], formatlist("${local.lambdas}:${var.name}-%s", keys(local.functions))],
      [["logs:CreateLogStream", "logs:PutLogEvents"], ["${aws_cloudwatch_log_group.this["jobtracker"].arn}:*"]],
      [["secretsmanager:GetSecretValue", "ssm:GetParameter"], compact([var.nats_secret_arn, var.webhook_secret_arn, var.catalog_secret_arn])],
      [["ecs:DescribeServices", "ecs:UpdateService"], compact([var.nats_service_arn])],
    ]
    worker = [
      [["s3:ListBucket"], [local.own]],
      [["s3:GetObject"], ["${local.store}/specs/*", "${local.store}/programs/*"]],
      [["s3:PutObject"], ["${local.store}/jobs/*/logs/*"]],
      [["sts:AssumeRole"], [aws_iam_role.task.arn]],
      [["logs:CreateLogStream", "logs:PutLogEvents"], ["${aws_cloudwatch_log_group.this["worker"].arn}:*"]],
      [["secretsmanager:GetSecretValue", "ssm:GetParameter"], compact([local.nats_worker_secret_arn])],
    ]
    task = [
      [["s3:ListBucket"], concat([local.own], local.inputs, local.outputs)],
      [["s3:GetObject"], local.read],
      [["s3:PutObject"], concat(formatlist("${local.store}/%s/*", ["scratch", "cache", "intermediate", "hdfs", "jobs/*/plans"]), local.written)],
      [["secretsmanager:GetSecretValue", "ssm:GetParameter"], var.task_secret_arns],
      [concat(local.read_tables, ["s3tables:PutTableData"]), var.catalog_tables],
    ]
    client = [
      [["s3:ListBucket"], concat([local.own], local.inputs, local.outputs)],
      [["s3:GetObject"], local.read],
      [["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"], ["${local.store}/*", "${local.own}/data/*"]],
      [concat(local.read_tables, ["glue:CreateTable", "s3tables:CreateTable"]), var.catalog_tables],
      [["secretsmanager:GetSecretValue", "ssm:GetParameter"], compact([var.catalog_secret_arn])],
    ]
  }
  policies = {
    for holder, grants in local.grants : holder => jsonencode({
      Version   = "2012-10-17"
      Statement = [for grant in concat(grants, [local.use_keys]) : { Effect = "Allow", Action = grant[0], Resource = grant[1] } if length(grant[1]) > 0]
    })
  }
}

resource "aws_iam_role" "function" {
  for_each = local.functions
  name     = "${var.name}-${each.key}"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "function" {
  for_each = local.functions
  role     = aws_iam_role.function[each.key].id
  policy   = local.policies[each.key]
}

resource "aws_iam_role_policy_attachment" "vpc" {
  for_each   = toset(length(var.subnet_ids) > 0 ? keys(local.functions) : [])
  role       = aws_iam_role.function[each.key].id
  policy_arn = "arn:aws:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"
}

# It guards against mistakes, not against hostile code: a task can read the worker's keys from /proc.
resource "aws_iam_role" "task" {
  name = "${var.name}-task"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { AWS = aws_iam_role.function["worker"].arn } }]
  })
}

resource "aws_iam_role_policy" "task" {
  role   = aws_iam_role.task.id
  policy = local.policies["task"]
}

resource "aws_iam_policy" "client" {
  name        = "${var.name}-client"
  description = "Lets its holder submit and steer jobs, and so run code as the task role"
  policy      = local.policies["client"]
}
