resource "aws_s3_bucket" "this" {
  bucket        = "${var.name}-${data.aws_caller_identity.this.account_id}"
  force_destroy = var.force_destroy
}

resource "aws_s3_bucket_public_access_block" "this" {
  bucket                  = aws_s3_bucket.this.id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "this" {
  bucket = aws_s3_bucket.this.id
  rule {
    bucket_key_enabled = var.kms_key_arn != ""
    apply_server_side_encryption_by_default {
      sse_algorithm     = var.kms_key_arn == "" ? "AES256" : "aws:kms"
      kms_master_key_id = var.kms_key_arn == "" ? null : var.kms_key_arn
    }
  }
}

resource "aws_s3_bucket_policy" "tls_only" {
  bucket = aws_s3_bucket_public_access_block.this.bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.this.arn, "${aws_s3_bucket.this.arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false" } }
    }]
  })
}

resource "aws_s3_bucket_lifecycle_configuration" "this" {
  bucket = aws_s3_bucket.this.id
  rule {
    id     = "uploads"
    status = "Enabled"
    filter {}
    abort_incomplete_multipart_upload {
      days_after_initiation = var.cleanup_days
    }
  }
  dynamic "rule" {
    for_each = { scratch = "scratch", intermediate = "intermediate", logs = "jobs", programs = "programs/cache" }
    content {
      id     = rule.key
      status = "Enabled"
      filter {
        prefix = "mayflow/${rule.value}/"
      }
      expiration {
        days = var.cleanup_days
      }
    }
  }
}

resource "aws_s3_bucket_notification" "wake_on_submit" {
  bucket     = aws_s3_bucket.this.id
  depends_on = [aws_lambda_permission.wake]
  lambda_function {
    lambda_function_arn = aws_lambda_function.this["jobtracker"].arn
    events              = ["s3:ObjectCreated:*"]
    filter_prefix       = "mayflow/live/"
  }
}
