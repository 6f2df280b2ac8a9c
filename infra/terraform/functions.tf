locals {
  functions = {
    jobtracker = { memory = 1024, disk = 512, image = null, runtime = "provided.al2023" }
    worker = {
      memory = var.worker_memory
      disk   = var.worker_disk
      image  = var.worker_image == "" ? null : var.worker_image
      # It is only there for its Python: it starts the wrapper in place of its own loop, and never the handler.
      runtime = "python${var.python_version}"
    }
  }
  nats_worker_secret_arn = var.nats_worker_secret_arn == "" ? var.nats_secret_arn : var.nats_worker_secret_arn
  common_variables = {
    MAYFLOW_STORE               = "s3://${aws_s3_bucket.this.id}/mayflow"
    MAYFLOW_STORE_ENCRYPTION    = var.store_encryption
    MAYFLOW_STORE_KMS_KEY       = var.kms_key_arn
    MAYFLOW_STORE_CHECKSUMS     = var.store_checksums
    AWS_USE_DUALSTACK_ENDPOINT  = var.ipv6
    MAYFLOW_NATS                = var.nats_url
    MAYFLOW_LOG_FORMAT          = "json"
    OTEL_EXPORTER_OTLP_ENDPOINT = var.otlp_endpoint
  }
  variables = {
    jobtracker = merge(local.common_variables, {
      MAYFLOW_ROLE             = "jobtracker"
      MAYFLOW_NATS_SECRET      = var.nats_secret_arn
      MAYFLOW_NATS_SERVICE     = var.nats_service_arn
      MAYFLOW_NATS_IDLE_TIME   = var.nats_idle_time
      MAYFLOW_WORKER_FUNCTION  = "${var.name}-worker"
      MAYFLOW_WORKER_MEMORY_MB = var.worker_memory
      MAYFLOW_WORKER_PYTHON    = "${var.python_version}/${var.architecture}"
      MAYFLOW_MAX_WORKERS      = var.max_workers
      MAYFLOW_POOLS            = var.pools
      MAYFLOW_SCHEDULER        = var.scheduler
      MAYFLOW_CATALOG_SECRETS  = "${var.catalog_uri}=${var.catalog_secret_arn}"
      MAYFLOW_WEBHOOK_HOSTS    = join(",", var.webhook_hosts)
      MAYFLOW_WEBHOOK_SECRET   = var.webhook_secret_arn
    })
    worker = merge(local.common_variables, {
      MAYFLOW_ROLE            = "worker"
      MAYFLOW_NATS_SECRET     = local.nats_worker_secret_arn
      MAYFLOW_TASK_ROLE       = aws_iam_role.task.arn
      AWS_LAMBDA_EXEC_WRAPPER = "/var/task/bootstrap"
    })
  }
}

resource "aws_lambda_function" "this" {
  for_each         = local.functions
  function_name    = "${var.name}-${each.key}"
  package_type     = each.value.image == null ? "Zip" : "Image"
  image_uri        = each.value.image
  filename         = each.value.image == null ? var.zip : null
  source_code_hash = each.value.image == null ? filebase64sha256(var.zip) : null
  runtime          = each.value.image == null ? each.value.runtime : null
  handler          = each.value.image == null ? "bootstrap.unused" : null
  architectures    = [var.architecture]
  role             = aws_iam_role.function[each.key].arn
  memory_size      = each.value.memory
  timeout          = var.timeout
  depends_on       = [aws_iam_role_policy.function, aws_iam_role_policy_attachment.vpc]
  ephemeral_storage {
    size = each.value.disk
  }
  environment {
    variables = local.variables[each.key]
  }
  dynamic "vpc_config" {
    for_each = length(var.subnet_ids) > 0 ? [1] : []
    content {
      subnet_ids                  = var.subnet_ids
      security_group_ids          = var.security_group_ids
      ipv6_allowed_for_dual_stack = var.ipv6
    }
  }
}

resource "aws_lambda_function_event_invoke_config" "this" {
  for_each                     = local.functions
  function_name                = aws_lambda_function.this[each.key].function_name
  maximum_retry_attempts       = 0
  maximum_event_age_in_seconds = 60
}

resource "aws_lambda_function_recursion_config" "this" {
  for_each       = local.functions
  function_name  = aws_lambda_function.this[each.key].function_name
  recursive_loop = "Allow"
}

resource "aws_cloudwatch_log_group" "this" {
  for_each          = local.functions
  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.log_retention_days
}

resource "aws_cloudwatch_event_rule" "schedule" {
  name                = "${var.name}-wake"
  schedule_expression = "rate(1 minute)"
}

resource "aws_cloudwatch_event_target" "schedule" {
  rule = aws_cloudwatch_event_rule.schedule.name
  arn  = aws_lambda_function.this["jobtracker"].arn
}

resource "aws_lambda_permission" "wake" {
  for_each       = { s3 = aws_s3_bucket.this.arn, events = aws_cloudwatch_event_rule.schedule.arn }
  function_name  = aws_lambda_function.this["jobtracker"].function_name
  action         = "lambda:InvokeFunction"
  principal      = "${each.key}.amazonaws.com"
  source_arn     = each.value
  source_account = each.key == "s3" ? data.aws_caller_identity.this.account_id : null
}
