output "store" {
  description = "What clients set MAYFLOW_STORE to."
  value       = "s3://${aws_s3_bucket.this.id}/mayflow"
}

output "data" {
  description = "A place for inputs and outputs."
  value       = "s3://${aws_s3_bucket.this.id}/data"
}

output "client_policy_arn" {
  description = "The policy to attach to clients."
  value       = aws_iam_policy.client.arn
}

output "worker_function" {
  description = "For `mayflow coordinator --worker-function`."
  value       = aws_lambda_function.this["worker"].function_name
}

output "job_tracker_role_arn" {
  description = "For the policies of buckets and keys."
  value       = aws_iam_role.function["jobtracker"].arn
}

output "worker_role_arn" {
  description = "For the policies of buckets and keys."
  value       = aws_iam_role.function["worker"].arn
}

output "task_role_arn" {
  description = "For the policies of buckets and keys."
  value       = aws_iam_role.task.arn
}
