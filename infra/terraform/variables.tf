variable "name" {
  description = "Starts the name of everything. It must be in lower case."
  type        = string
}

variable "zip" {
  description = "The path of the zip that infra/build made."
  type        = string
}

variable "architecture" {
  description = "What the zip was built for: x86_64 or arm64."
  type        = string
  default     = "x86_64"
  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "It must be x86_64 or arm64."
  }
}

variable "python_version" {
  description = "The workers' Python, which a script's must equal. With worker_image, it says what that image has."
  type        = string
  default     = "3.13"
  validation {
    condition     = can(regex("^3\\.[1-9][0-9]$", var.python_version))
    error_message = "It must be 3.10 or later."
  }
}

variable "task_secret_arns" {
  description = "Secrets that jobs may name, in Secrets Manager or SSM."
  type        = list(string)
  default     = []
}

variable "webhook_hosts" {
  description = "The hosts that jobs' webhooks may name, each as HOST or HOST:PORT."
  type        = list(string)
  default     = []
}

variable "webhook_secret_arn" {
  description = "The key that signs those calls, in Secrets Manager or SSM."
  type        = string
  default     = ""
}

variable "worker_image" {
  description = "An image to run as the worker instead, as infra/push-image prints it."
  type        = string
  default     = null
}

variable "nats_url" {
  description = "A NATS server that the functions can reach, with no credentials in it."
  type        = string
  validation {
    condition     = can(regex("^[^@]+$", var.nats_url))
    error_message = "It must hold no credentials. Put those in the secret."
  }
}

variable "nats_secret_arn" {
  description = "The JobTracker's credentials for it, in Secrets Manager or SSM."
  type        = string
  default     = ""
}

variable "nats_worker_secret_arn" {
  description = "Those of the workers, which tasks can read. By default, the JobTracker's."
  type        = string
  default     = ""
}

variable "nats_service_arn" {
  description = "The ECS service that runs it, if it should run only while there are jobs."
  type        = string
  default     = ""
}

variable "nats_idle_time" {
  description = "How long that service stays after the last job. With `forever` it is kept warm."
  type        = string
  default     = "10min"
  validation {
    condition     = can(regex("^([1-9][0-9]{0,4}(s|min|h)|forever)$", var.nats_idle_time))
    error_message = "It must be a time such as 30min or 2h, or forever."
  }
}

variable "input_buckets" {
  description = "Buckets that jobs may read, beside data/ in the module's own."
  type        = list(string)
  default     = []
}

variable "output_buckets" {
  description = "Buckets that jobs may read and write."
  type        = list(string)
  default     = []
}

variable "replaceable_folders" {
  description = "Folders of outputs, as bucket/prefix, whose files jobs may replace."
  type        = list(string)
  default     = []
}

variable "kms_key_arn" {
  description = "A KMS key that encrypts the module's bucket, in place of S3's own."
  type        = string
  default     = ""
}

variable "other_kms_key_arns" {
  description = "The KMS keys of inputs, outputs and secrets."
  type        = list(string)
  default     = []
}

variable "store_encryption" {
  description = "The header that each write to the module's bucket carries, if a policy demands one."
  type        = string
  default     = ""
  validation {
    condition     = contains(["", "AES256", "aws:kms", "aws:kms:dsse"], var.store_encryption)
    error_message = "It must be AES256, aws:kms or aws:kms:dsse."
  }
}

variable "store_checksums" {
  description = "Whether each write to it carries a checksum."
  type        = bool
  default     = false
}

variable "catalog_tables" {
  description = "ARNs of the Iceberg tables that jobs may use, with those of their Glue catalog and database, or of their table bucket."
  type        = list(string)
  default     = []
}

variable "catalog_uri" {
  description = "That of an Iceberg catalog which needs a token."
  type        = string
  default     = ""
}

variable "catalog_secret_arn" {
  description = "Its token, in Secrets Manager or SSM."
  type        = string
  default     = ""
}

variable "pools" {
  description = "Weights and caps of pools, such as nightly=3,adhoc=1/20"
  type        = string
  default     = ""
}

variable "scheduler" {
  description = "How jobs of one priority share the workers"
  type        = string
  default     = "fair"
  validation {
    condition     = contains(["fair", "fifo"], var.scheduler)
    error_message = "It must be fair or fifo."
  }
}

variable "max_workers" {
  description = "The most workers to run at once, if the account's concurrency allows."
  type        = number
  default     = 100
  validation {
    condition     = var.max_workers >= 1
    error_message = "It must be 1 or more."
  }
}

variable "worker_memory" {
  description = "In MB. Each 1,769 is a core and a slot."
  type        = number
  default     = 1769
  validation {
    condition     = var.worker_memory >= 256 && var.worker_memory <= 10240
    error_message = "It must be from 256 to 10240."
  }
}

variable "worker_disk" {
  description = "In MB, for programs, side files and spills."
  type        = number
  default     = 4096
  validation {
    condition     = var.worker_disk >= 512 && var.worker_disk <= 10240
    error_message = "It must be from 512 to 10240."
  }
}

variable "timeout" {
  description = "Each function's life, in seconds. Jobs may be longer."
  type        = number
  default     = 900
  validation {
    condition     = var.timeout >= 15 && var.timeout <= 900
    error_message = "It must be from 15 to 900."
  }
}

variable "subnet_ids" {
  description = "Subnets for the functions, if NATS is in a VPC."
  type        = list(string)
  default     = []
}

variable "security_group_ids" {
  description = "Their security groups."
  type        = list(string)
  default     = []
}

variable "ipv6" {
  description = "Whether the functions reach AWS from those subnets over IPv6."
  type        = bool
  default     = false
}

variable "log_retention_days" {
  description = "How long the functions' logs are kept."
  type        = number
  default     = 14
}

variable "cleanup_days" {
  description = "When S3 deletes jobs' working data and unfinished uploads. No job may take longer."
  type        = number
  default     = 30
  validation {
    condition     = var.cleanup_days >= 8
    error_message = "It must be 8 or more."
  }
}

variable "otlp_endpoint" {
  description = "Where to send traces and metrics."
  type        = string
  default     = ""
}

variable "force_destroy" {
  description = "Whether destroying the module may delete a bucket that is not empty."
  type        = bool
  default     = false
}
