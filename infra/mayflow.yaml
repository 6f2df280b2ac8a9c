AWSTemplateFormatVersion: "2010-09-09"
Description: Mayflow's bucket, JobTracker and workers. The stack's name, which must be in lower case, starts the bucket's.

Parameters:
  CodeBucket: {Type: String, Description: The bucket that holds the zip which infra/build made}
  CodeKey: {Type: String, Description: That zip's key}
  Architecture: {Type: String, Default: x86_64, AllowedValues: [x86_64, arm64], Description: What the zip was built for}
  PythonVersion:
    Type: String
    Default: "3.13"
    AllowedPattern: 3\.[1-9][0-9]
    ConstraintDescription: must be 3.10 or later, and one that Lambda has a runtime for
    Description: The workers' Python, which a script's must equal. With WorkerImage, it says what that image has
  WorkerImage: {Type: String, Default: "", Description: "An image to run as the worker instead, as infra/push-image prints it"}
  NatsUrl:
    Type: String
    AllowedPattern: "[^@]+"
    ConstraintDescription: must hold no credentials; put those in the secret
    Description: A NATS server that the functions can reach
  NatsSecretArn: {Type: String, Default: "", Description: "The JobTracker's credentials for it, in Secrets Manager or SSM"}
  NatsWorkerSecretArn: {Type: String, Default: "", Description: "Those of the workers, which tasks can read. By default, the JobTracker's"}
  NatsServiceArn: {Type: String, Default: "", Description: "The ECS service that runs it, if it should run only while there are jobs"}
  NatsIdleTime:
    Type: String
    Default: 10min
    AllowedPattern: "[1-9][0-9]{0,4}(s|min|h)|forever"
    ConstraintDescription: must be a time such as 30min or 2h, or forever
    Description: How long that service stays after the last job. With `forever` it is kept warm
  InputBuckets: {Type: CommaDelimitedList, Default: "", Description: "Buckets that jobs may read, beside data/ in the stack's own"}
  OutputBuckets: {Type: CommaDelimitedList, Default: "", Description: Buckets that jobs may read and write}
  ReplaceableFolders: {Type: CommaDelimitedList, Default: "", Description: "Folders of outputs, as bucket/prefix, whose files jobs may replace"}
  KmsKeyArn: {Type: String, Default: "", Description: "A KMS key that encrypts the stack's bucket, in place of S3's own"}
  OtherKmsKeyArns: {Type: CommaDelimitedList, Default: "", Description: "The KMS keys of inputs, outputs and secrets"}
  StoreEncryption: {Type: String, Default: "", AllowedValues: ["", AES256, "aws:kms", "aws:kms:dsse"], Description: "The header that each write to the stack's bucket carries, if a policy demands one"}
  StoreChecksums: {Type: String, Default: "false", AllowedValues: ["true", "false"], Description: Whether each write to it carries a checksum}
  CatalogTables: {Type: CommaDelimitedList, Default: "", Description: "ARNs of the Iceberg tables that jobs may use, with those of their Glue catalog and database, or of their table bucket"}
  CatalogUri: {Type: String, Default: "", Description: "That of an Iceberg catalog which needs a token"}
  CatalogSecretArn: {Type: String, Default: "", Description: "Its token, in Secrets Manager or SSM"}
  TaskSecretArns: {Type: CommaDelimitedList, Default: "", Description: "Secrets that jobs may name, in Secrets Manager or SSM"}
  WebhookHosts: {Type: String, Default: "", Description: "The hosts that jobs' webhooks may name, such as hooks.example.com,ci.example.com:8443"}
  WebhookSecretArn: {Type: String, Default: "", Description: "The key that signs those calls, in Secrets Manager or SSM"}
  MaxWorkers: {Type: Number, Default: 100, MinValue: 1, Description: "The most workers to run at once, if the account's concurrency allows"}
  Pools: {Type: String, Default: "", Description: "Weights and caps of pools, such as nightly=3,adhoc=1/20"}
  Scheduler: {Type: String, Default: fair, AllowedValues: [fair, fifo], Description: How jobs of one priority share the workers}
  WorkerMemory: {Type: Number, Default: 1769, MinValue: 256, MaxValue: 10240, Description: "In MB. Each 1,769 is a core and a slot"}
  WorkerDisk: {Type: Number, Default: 4096, MinValue: 512, MaxValue: 10240, Description: "In MB, for programs, side files and spills"}
  Timeout: {Type: Number, Default: 900, MinValue: 15, MaxValue: 900, Description: "Each function's life, in seconds. Jobs may be longer"}
  SubnetIds: {Type: CommaDelimitedList, Default: "", Description: "Subnets for the functions, if NATS is in a VPC"}
  SecurityGroupIds: {Type: CommaDelimitedList, Default: "", Description: Their security groups}
  Ipv6: {Type: String, Default: "false", AllowedValues: ["true", "false"], Description: Whether the functions reach AWS from those subnets over IPv6}
  LogRetentionDays: {Type: Number, Default: 14, Description: How long the functions' logs are kept}
  CleanupDays: {Type: Number, Default: 30, MinValue: 8, Description: "When S3 deletes jobs' working data and unfinished uploads. No job may take longer"}
  OtlpEndpoint: {Type: String, Default: "", Description: Where to send traces and metrics}

Conditions:
  HasImage: !Not [!Equals [!Ref WorkerImage, ""]]
  HasNatsSecret: !Not [!Equals [!Ref NatsSecretArn, ""]]
  HasOwnWorkerSecret: !Not [!Equals [!Ref NatsWorkerSecretArn, ""]]
  HasNatsService: !Not [!Equals [!Ref NatsServiceArn, ""]]
  HasKmsKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasOtherKmsKeys: !Not [!Equals [!Join ["", !Ref OtherKmsKeyArns], ""]]
  HasInputs: !Not [!Equals [!Join ["", !Ref InputBuckets], ""]]
  HasOutputs: !Not [!Equals [!Join ["", !Ref OutputBuckets], ""]]
  HasReplaceable: !Not [!Equals [!Join ["", !Ref ReplaceableFolders], ""]]
  HasCatalogTables: !Not [!Equals [!Join ["", !Ref CatalogTables], ""]]
  HasCatalogSecret: !Not [!Equals [!Ref CatalogSecretArn, ""]]
  HasTaskSecrets: !Not [!Equals [!Join ["", !Ref TaskSecretArns], ""]]
  HasWebhookSecret: !Not [!Equals [!Ref WebhookSecretArn, ""]]
  HasVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]

# The bucket and the functions refer to each other, so each is named by a rule and not by a reference.
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DependsOn: WakeOnSubmit
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Sub ${AWS::StackName}-${AWS::AccountId}
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKmsKey
            # Without a bucket key, each object of a shuffle would cost a call to KMS.
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      # The JobTracker cleans up after itself, but only while it runs.
      # A finished task's part is an unfinished upload until its job commits, so uploads get as long as the rest.
      LifecycleConfiguration:
        Rules:
          - {Id: uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: !Ref CleanupDays}}
          - {Id: scratch, Status: Enabled, Prefix: mayflow/scratch/, ExpirationInDays: !Ref CleanupDays}
          - {Id: intermediate, Status: Enabled, Prefix: mayflow/intermediate/, ExpirationInDays: !Ref CleanupDays}
          - {Id: logs, Status: Enabled, Prefix: mayflow/jobs/, ExpirationInDays: !Ref CleanupDays}
          - {Id: programs, Status: Enabled, Prefix: mayflow/programs/cache/, ExpirationInDays: !Ref CleanupDays}
      NotificationConfiguration:
        LambdaConfigurations:
          - Event: s3:ObjectCreated:*
            Function: !GetAtt JobTracker.Arn
            Filter: {S3Key: {Rules: [{Name: prefix, Value: mayflow/live/}]}}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

  JobTracker:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-jobtracker
      Code: {S3Bucket: !Ref CodeBucket, S3Key: !Ref CodeKey}
      Runtime: provided.al2023
      Handler: bootstrap
      Architectures: [!Ref Architecture]
      Role: !GetAtt JobTrackerRole.Arn
      MemorySize: 1024
      Timeout: !Ref Timeout
      # It starts its own successor, and only while a job is unfinished.
      RecursiveLoop: Allow
      VpcConfig: !If [HasVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds, Ipv6AllowedForDualStack: !Ref Ipv6}, !Ref AWS::NoValue]
      Environment:
        Variables:
          MAYFLOW_ROLE: jobtracker
          MAYFLOW_STORE: !Sub s3://${AWS::StackName}-${AWS::AccountId}/mayflow
          MAYFLOW_STORE_ENCRYPTION: !Ref StoreEncryption
          MAYFLOW_STORE_KMS_KEY: !Ref KmsKeyArn
          MAYFLOW_STORE_CHECKSUMS: !Ref StoreChecksums
          AWS_USE_DUALSTACK_ENDPOINT: !Ref Ipv6
          MAYFLOW_NATS: !Ref NatsUrl
          MAYFLOW_NATS_SECRET: !Ref NatsSecretArn
          MAYFLOW_LOG_FORMAT: json
          OTEL_EXPORTER_OTLP_ENDPOINT: !Ref OtlpEndpoint
          MAYFLOW_NATS_SERVICE: !Ref NatsServiceArn
          MAYFLOW_NATS_IDLE_TIME: !Ref NatsIdleTime
          MAYFLOW_WORKER_FUNCTION: !Ref Worker
          MAYFLOW_WORKER_MEMORY_MB: !Ref WorkerMemory
          MAYFLOW_WORKER_PYTHON: !Sub ${PythonVersion}/${Architecture}
          MAYFLOW_MAX_WORKERS: !Ref MaxWorkers
          MAYFLOW_POOLS: !Ref Pools
          MAYFLOW_SCHEDULER: !Ref Scheduler
          MAYFLOW_CATALOG_SECRETS: !Sub ${CatalogUri}=${CatalogSecretArn}
          MAYFLOW_WEBHOOK_HOSTS: !Ref WebhookHosts
          MAYFLOW_WEBHOOK_SECRET: !Ref WebhookSecretArn

  Worker:
    Type: AWS::Lambda::Function
    Properties:
      FunctionName: !Sub ${AWS::StackName}-worker
      PackageType: !If [HasImage, Image, Zip]
      Code: !If [HasImage, {ImageUri: !Ref WorkerImage}, {S3Bucket: !Ref CodeBucket, S3Key: !Ref CodeKey}]
      # The runtime is only there for its Python: it starts the wrapper in place of its own loop, and never the handler.
      Runtime: !If [HasImage, !Ref AWS::NoValue, !Sub "python${PythonVersion}"]
      Handler: !If [HasImage, !Ref AWS::NoValue, bootstrap.unused]
      Architectures: [!Ref Architecture]
      Role: !GetAtt WorkerRole.Arn
      MemorySize: !Ref WorkerMemory
      EphemeralStorage: {Size: !Ref WorkerDisk}
      Timeout: !Ref Timeout
      RecursiveLoop: Allow
      VpcConfig: !If [HasVpc, {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds, Ipv6AllowedForDualStack: !Ref Ipv6}, !Ref AWS::NoValue]
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: /var/task/bootstrap
          MAYFLOW_ROLE: worker
          MAYFLOW_STORE: !Sub s3://${AWS::StackName}-${AWS::AccountId}/mayflow
          MAYFLOW_STORE_ENCRYPTION: !Ref StoreEncryption
          MAYFLOW_STORE_KMS_KEY: !Ref KmsKeyArn
          MAYFLOW_STORE_CHECKSUMS: !Ref StoreChecksums
          AWS_USE_DUALSTACK_ENDPOINT: !Ref Ipv6
          MAYFLOW_NATS: !Ref NatsUrl
          MAYFLOW_NATS_SECRET: !If [HasOwnWorkerSecret, !Ref NatsWorkerSecretArn, !Ref NatsSecretArn]
          MAYFLOW_LOG_FORMAT: json
          OTEL_EXPORTER_OTLP_ENDPOINT: !Ref OtlpEndpoint
          MAYFLOW_TASK_ROLE: !Sub arn:aws:iam::${AWS::AccountId}:role/${AWS::StackName}-task

  # Mayflow does its own retrying, and a late invoke is of no use.
  JobTrackerInvokes:
    Type: AWS::Lambda::EventInvokeConfig
    Properties: {FunctionName: !Ref JobTracker, Qualifier: $LATEST, MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  WorkerInvokes:
    Type: AWS::Lambda::EventInvokeConfig
    Properties: {FunctionName: !Ref Worker, Qualifier: $LATEST, MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}

  WakeOnSubmit:
    Type: AWS::Lambda::Permission
    Properties:
      FunctionName: !Ref JobTracker
      Action: lambda:InvokeFunction
      Principal: s3.amazonaws.com
      SourceAccount: !Ref AWS::AccountId
      SourceArn: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}

  Schedule:
    Type: AWS::Events::Rule
    Properties:
      Description: Wakes the JobTracker, in case an event or a handover was lost
      ScheduleExpression: rate(1 minute)
      Targets: [{Id: jobtracker, Arn: !GetAtt JobTracker.Arn}]

  WakeOnSchedule:
    Type: AWS::Lambda::Permission
    Properties: {FunctionName: !Ref JobTracker, Action: lambda:InvokeFunction, Principal: events.amazonaws.com, SourceArn: !GetAtt Schedule.Arn}

  JobTrackerLogs:
    Type: AWS::Logs::LogGroup
    Properties: {LogGroupName: !Sub "/aws/lambda/${AWS::StackName}-jobtracker", RetentionInDays: !Ref LogRetentionDays}

  WorkerLogs:
    Type: AWS::Logs::LogGroup
    Properties: {LogGroupName: !Sub "/aws/lambda/${AWS::StackName}-worker", RetentionInDays: !Ref LogRetentionDays}

  # Every role may list what it reads: without that, S3 answers 403 for a key that is only missing.
  JobTrackerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: lambda.amazonaws.com}
      ManagedPolicyArns: !If [HasVpc, [arn:aws:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole], !Ref AWS::NoValue]
      Policies:
        - PolicyName: jobtracker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/*
              - Effect: Allow
                Action: [s3:DeleteObject]
                Resource:
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/*
                  # `data/*/_COMMITTING` needs both of its slashes, so it misses an output at data/ itself.
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/_COMMITTING
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/*/_COMMITTING
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:ListBucket]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}", {Names: !Join [",arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:GetObject, s3:PutObject, s3:AbortMultipartUpload]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:DeleteObject]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*/_COMMITTING", {Names: !Join ["/*/_COMMITTING,arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasReplaceable
                - Effect: Allow
                  Action: [s3:DeleteObject]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref ReplaceableFolders]}]]
                - !Ref AWS::NoValue
              - !If
                - HasCatalogTables
                - Effect: Allow
                  Action: [glue:GetCatalog, glue:GetDatabase, glue:GetTable, s3tables:GetTableBucket, s3tables:GetTableMetadataLocation, s3tables:GetTableData, s3tables:PutTableData, glue:UpdateTable, s3tables:UpdateTableMetadataLocation]
                  Resource: !Ref CatalogTables
                - !Ref AWS::NoValue
              - !If
                - HasCatalogSecret
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
                  Resource: !Ref CatalogSecretArn
                - !Ref AWS::NoValue
              # It reads the account's concurrency, to leave some for itself. This action takes no resource.
              - Effect: Allow
                Action: [lambda:GetAccountSettings]
                Resource: "*"
              - Effect: Allow
                Action: [lambda:InvokeFunction]
                Resource:
                  - !Sub arn:aws:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-jobtracker
                  - !Sub arn:aws:lambda:${AWS::Region}:${AWS::AccountId}:function:${AWS::StackName}-worker
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt JobTrackerLogs.Arn
              - !If
                - HasNatsSecret
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
                  Resource: !Ref NatsSecretArn
                - !Ref AWS::NoValue
              - !If
                - HasWebhookSecret
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
                  Resource: !Ref WebhookSecretArn
                - !Ref AWS::NoValue
              - !If
                - HasNatsService
                - Effect: Allow
                  Action: [ecs:DescribeServices, ecs:UpdateService]
                  Resource: !Ref NatsServiceArn
                - !Ref AWS::NoValue
              - !If [HasKmsKey, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]
              - !If [HasOtherKmsKeys, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref OtherKmsKeyArns}, !Ref AWS::NoValue]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: lambda.amazonaws.com}
      ManagedPolicyArns: !If [HasVpc, [arn:aws:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole], !Ref AWS::NoValue]
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}
              - Effect: Allow
                Action: [s3:GetObject]
                Resource:
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/specs/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/programs/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/jobs/*/logs/*
              - Effect: Allow
                Action: [sts:AssumeRole]
                Resource: !Sub arn:aws:iam::${AWS::AccountId}:role/${AWS::StackName}-task
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt WorkerLogs.Arn
              - !If
                - HasOwnWorkerSecret
                - {Effect: Allow, Action: ["secretsmanager:GetSecretValue", "ssm:GetParameter"], Resource: !Ref NatsWorkerSecretArn}
                - !If
                  - HasNatsSecret
                  - {Effect: Allow, Action: ["secretsmanager:GetSecretValue", "ssm:GetParameter"], Resource: !Ref NatsSecretArn}
                  - !Ref AWS::NoValue
              - !If [HasKmsKey, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]
              - !If [HasOtherKmsKeys, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref OtherKmsKeyArns}, !Ref AWS::NoValue]

  # What a job's own code is given. It grants only the jobs' own secrets, and no invoke, no delete and no write to a job's log.
  # That guards against mistakes, not against hostile code: Lambda refuses prctl, so a task can read the worker's keys
  # from /proc, and with them the workers' NATS secret.
  TaskRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: !Sub ${AWS::StackName}-task
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {AWS: !GetAtt WorkerRole.Arn}
      Policies:
        - PolicyName: task
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:ListBucket]
                Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}
              - Effect: Allow
                Action: [s3:GetObject]
                Resource:
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/*
                  # An input is first tried as a file.
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/*
              - Effect: Allow
                Action: [s3:PutObject]
                Resource:
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/scratch/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/cache/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/intermediate/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/hdfs/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/jobs/*/plans/*
                  - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/*
              - !If
                - HasInputs
                - Effect: Allow
                  Action: [s3:ListBucket]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}", {Names: !Join [",arn:aws:s3:::", !Ref InputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasInputs
                - Effect: Allow
                  Action: [s3:GetObject]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref InputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:ListBucket]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}", {Names: !Join [",arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:GetObject]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasOutputs
                - Effect: Allow
                  Action: [s3:PutObject]
                  Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref OutputBuckets]}]]
                - !Ref AWS::NoValue
              - !If
                - HasCatalogTables
                - Effect: Allow
                  Action: [glue:GetCatalog, glue:GetDatabase, glue:GetTable, s3tables:GetTableBucket, s3tables:GetTableMetadataLocation, s3tables:GetTableData, s3tables:PutTableData]
                  Resource: !Ref CatalogTables
                - !Ref AWS::NoValue
              - !If
                - HasTaskSecrets
                - Effect: Allow
                  Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
                  Resource: !Ref TaskSecretArns
                - !Ref AWS::NoValue
              - !If [HasKmsKey, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]
              - !If [HasOtherKmsKeys, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref OtherKmsKeyArns}, !Ref AWS::NoValue]

  ClientPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Lets its holder submit and steer jobs, and so run code as the task role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}
          - Effect: Allow
            Action: [s3:GetObject]
            Resource: !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource:
              - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/mayflow/*
              - !Sub arn:aws:s3:::${AWS::StackName}-${AWS::AccountId}/data/*
          - !If
            - HasInputs
            - Effect: Allow
              Action: [s3:ListBucket]
              Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}", {Names: !Join [",arn:aws:s3:::", !Ref InputBuckets]}]]
            - !Ref AWS::NoValue
          - !If
            - HasInputs
            - Effect: Allow
              Action: [s3:GetObject]
              Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref InputBuckets]}]]
            - !Ref AWS::NoValue
          - !If
            - HasOutputs
            - Effect: Allow
              Action: [s3:ListBucket]
              Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}", {Names: !Join [",arn:aws:s3:::", !Ref OutputBuckets]}]]
            - !Ref AWS::NoValue
          - !If
            - HasOutputs
            - Effect: Allow
              Action: [s3:GetObject]
              Resource: !Split [",", !Sub ["arn:aws:s3:::${Names}/*", {Names: !Join ["/*,arn:aws:s3:::", !Ref OutputBuckets]}]]
            - !Ref AWS::NoValue
          - !If
            - HasCatalogTables
            - Effect: Allow
              Action: [glue:GetCatalog, glue:GetDatabase, glue:GetTable, s3tables:GetTableBucket, s3tables:GetTableMetadataLocation, s3tables:GetTableData, glue:CreateTable, s3tables:CreateTable]
              Resource: !Ref CatalogTables
            - !Ref AWS::NoValue
          - !If
            - HasCatalogSecret
            - Effect: Allow
              Action: [secretsmanager:GetSecretValue, ssm:GetParameter]
              Resource: !Ref CatalogSecretArn
            - !Ref AWS::NoValue
          - !If [HasKmsKey, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref KmsKeyArn}, !Ref AWS::NoValue]
          - !If [HasOtherKmsKeys, {Effect: Allow, Action: ["kms:Decrypt", "kms:GenerateDataKey"], Resource: !Ref OtherKmsKeyArns}, !Ref AWS::NoValue]

Outputs:
  Store: {Value: !Sub "s3://${Bucket}/mayflow", Description: What clients set MAYFLOW_STORE to}
  Data: {Value: !Sub "s3://${Bucket}/data", Description: A place for inputs and outputs}
  ClientPolicyArn: {Value: !Ref ClientPolicy, Description: The policy to attach to clients}
  WorkerFunction: {Value: !Ref Worker, Description: "For `mayflow coordinator --worker-function`"}
  JobTrackerRoleArn: {Value: !GetAtt JobTrackerRole.Arn, Description: For the policies of buckets and keys}
  WorkerRoleArn: {Value: !GetAtt WorkerRole.Arn, Description: For the policies of buckets and keys}
  TaskRoleArn: {Value: !GetAtt TaskRole.Arn, Description: For the policies of buckets and keys}
