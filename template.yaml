AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Wakeline turns a controller's logs into a tuned offline-RL policy with SageMaker tuning jobs.

Parameters:
  LogsBucket:
    Type: String
    Default: ""
    Description: An existing bucket that holds the logs. Empty means the stack's own bucket.
  LogsPrefix:
    Type: String
    Default: logs/
    AllowedPattern: ^[^*?\[]*$
    ConstraintDescription: must have no wildcard. A pattern goes in the job file's [logs] path
    Description: Where in that bucket the logs are. A training job can read nothing else of it.
  LogsKmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:kms:.+:key/.+$
    Description: The customer's key that the logs are encrypted under, if there is one.
  States:
    Type: String
    Default: cart_position,cart_velocity,pole_angle,pole_angular_velocity,goal_position
    Description: State names, with commas between. Not used with a job file.
  Actions:
    Type: String
    Default: external_force
    Description: Action names, with commas between. Not used with a job file.
  JobUri:
    Type: String
    Default: ""
    AllowedPattern: ^$|^s3://.+/.+$
    Description: A job file in LogsBucket. Empty means jobs/job.toml in the stack's own bucket, if that is there.
  TrainingIterations:
    Type: Number
    Default: 20
    MinValue: 1
  TrainInstanceType:
    Type: String
    Default: ml.g5.xlarge
    AllowedPattern: ^ml\..+\..+$|^local$
    Description: New accounts often need to ask for a GPU training quota first.
  TrainingImageUri:
    Type: String
    Default: ""
    Description: Empty means AWS's PyTorch 2.13 training image.
  CpuImageUri:
    Type: String
    Default: ""
    Description: For watches and endpoints. Empty means the CPU build of AWS's image, or else TrainingImageUri.
  TuningObjective:
    Type: String
    Default: estimated_return
    AllowedValues: [estimated_return, td_mse]
  MaxTuningJobs:
    Type: Number
    Default: 12
    MinValue: 1
    MaxValue: 750
    Description: Trials in one tuning job.
  MaxParallelJobs:
    Type: Number
    Default: 1
    MinValue: 1
    MaxValue: 100
    Description: Trials at one time. Keep it within the account's quota for the instance type.
  MaxRunsAtOnce:
    Type: Number
    Default: 1
    MinValue: 1
    MaxValue: 100
    Description: Of the named jobs. The others wait for their turn.
  UseSpotInstances:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
  EarlyStopping:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Lets SageMaker stop trials that fall behind the median of earlier ones.
  MaxTrialMinutes:
    Type: Number
    Default: 120
    MinValue: 1
    MaxValue: 7200
  MaxTuningMinutes:
    Type: Number
    Default: 1440
    MinValue: 2
    MaxValue: 43200
  MaxInstanceHours:
    Type: Number
    Default: 6
    MinValue: 1
    Description: The most that one run may use, with its closing job.
  InstancePricePerHour:
    Type: String
    Default: ""
    AllowedPattern: ^$|^[0-9]+(\.[0-9]+)?$
    Description: In any currency, so that the command line can give money beside hours.
  TuningPatience:
    Type: String
    Default: "4"
    AllowedPattern: ^(0|[3-9]|[1-9][0-9]|[1-6][0-9]{2}|7[0-4][0-9]|750)$
    ConstraintDescription: must be 0, or from 3 to 750
    Description: The tuner stops after this many trials without a gain of 1%. At least 3, or 0 to run them all.
  RetrainingSchedule:
    Type: String
    Default: rate(7 days)
    AllowedPattern: ^$|^(rate|cron)\(.+\)$
    Description: When to look for new logs, in EventBridge's terms. Empty means never.
  WatchSchedule:
    Type: String
    Default: rate(1 day)
    AllowedPattern: ^$|^(rate|cron)\(.+\)$
    Description: When to hold new logs against the serving policy's model of the plant. Empty means never.
  WatchInstanceType:
    Type: String
    Default: ml.m5.large
  RetrainOnChange:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Starts a run as soon as the plant has changed.
  Approval:
    Type: String
    Default: manual
    AllowedValues: [manual, automatic]
    Description: Automatic approval needs a policy that is better than both the logged controller and the serving one.
  NotificationEmail:
    Type: String
    Default: ""
    Description: Gets verdicts, failures and alarms. Optional; anything can subscribe to the topic.
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731]
  Subnets:
    Type: String
    Default: ""
    AllowedPattern: ^$|^subnet-[0-9a-f]+(, *subnet-[0-9a-f]+)*$
    Description: For every training job, with commas between. Empty means SageMaker's own network.
  SecurityGroups:
    Type: String
    Default: ""
    AllowedPattern: ^$|^sg-[0-9a-f]+(, *sg-[0-9a-f]+)*$
    Description: For those jobs, with commas between.
  NetworkIsolation:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Gives a job no network at all. It needs a TrainingImageUri with every package.
  PackageIndex:
    Type: String
    Default: ""
    AllowedPattern: ^$|^none$|^https?://[^@]+$
    ConstraintDescription: must be none, or a URL without a password
    Description: Where a job installs its packages from. Empty means PyPI, and none that the image has them all.
  CodeArtifactRepositoryArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:codeartifact:.+:repository/.+/.+$
    Description: A private index, in place of PackageIndex.
  JobTags:
    Type: String
    Default: ""
    AllowedPattern: ^$|^[^=,]+=[^,]*(,[^=,]+=[^,]*)*$
    Description: For every job, as in team=plant,cost-centre=42.
  KmsKeyArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:kms:.+:key/.+$
    Description: Your own key for the stack's bucket, and for the jobs' models and volumes.
  VolumeSizeInGB:
    Type: Number
    Default: 30
    MinValue: 1
    MaxValue: 16384
    Description: Each job's disk, which holds a copy of the logs.
  WarmPoolMinutes:
    Type: Number
    Default: 0
    MinValue: 0
    MaxValue: 60
    Description: How long an instance waits, and is billed, for the next job of a run.
  ModelBuckets:
    Type: String
    Default: ""
    AllowedPattern: ^$|^[a-z0-9.-]+(,[a-z0-9.-]+)*$
    Description: Buckets that input_model_uri may name beside the stack's own, with commas between.
  TrainingRoleArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:iam::[0-9]{12}:role/.+$
    Description: Your own role for the training jobs. Empty means that the stack makes one.
  FunctionRoleArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:iam::[0-9]{12}:role/.+$
    Description: The same for the launching and the promoting function.
  ServeRoleArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:iam::[0-9]{12}:role/.+$
    Description: The same for the serving function.
  DeliveryRoleArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:iam::[0-9]{12}:role/.+$
    Description: The same for CloudWatch Logs and Firehose, which take served decisions to S3.
  PermissionsBoundaryArn:
    Type: String
    Default: ""
    AllowedPattern: ^$|^arn:aws[a-z-]*:iam::.+:policy/.+$
    Description: For every role that the stack makes.
  MlflowTrackingUri:
    Type: String
    Default: ""
    AllowedPattern: ^$|^https?://[^@]+$|^arn:aws[a-z-]*:sagemaker:.+$
    Description: An MLflow server's URL, or the ARN of one that SageMaker manages. Runs and trials are logged there.
  MlflowExperiment:
    Type: String
    Default: wakeline
    Description: The experiment that they are logged under.

# What every launch would refuse is refused here, before anything is made.
Rules:
  SubnetsNeedSecurityGroups:
    RuleCondition: !Not [!Equals [!Ref Subnets, ""]]
    Assertions:
      - {Assert: !Not [!Equals [!Ref SecurityGroups, ""]], AssertDescription: Subnets needs SecurityGroups.}
  SecurityGroupsNeedSubnets:
    RuleCondition: !Not [!Equals [!Ref SecurityGroups, ""]]
    Assertions:
      - {Assert: !Not [!Equals [!Ref Subnets, ""]], AssertDescription: SecurityGroups needs Subnets.}
  NoInstallNeedsAnImage:
    RuleCondition: !Or [!Equals [!Ref NetworkIsolation, "true"], !Equals [!Ref PackageIndex, none]]
    Assertions:
      - Assert: !Not [!Equals [!Ref TrainingImageUri, ""]]
        AssertDescription: A job that can install nothing needs a TrainingImageUri, built from training_src/Dockerfile.
  IsolationReachesNothing:
    RuleCondition: !Equals [!Ref NetworkIsolation, "true"]
    Assertions:
      - Assert: !And
          - !Equals [!Ref MlflowTrackingUri, ""]
          - !Equals [!Ref CodeArtifactRepositoryArn, ""]
          - !Or [!Equals [!Ref PackageIndex, ""], !Equals [!Ref PackageIndex, none]]
        AssertDescription: An isolated job reaches no MLflow server and no index. Use a VPC with no internet instead.
  OneIndex:
    RuleCondition: !Not [!Equals [!Ref CodeArtifactRepositoryArn, ""]]
    Assertions:
      - {Assert: !Equals [!Ref PackageIndex, ""], AssertDescription: Give PackageIndex or CodeArtifactRepositoryArn.}
  SpotIsNeverWarm:
    RuleCondition: !Equals [!Ref UseSpotInstances, "true"]
    Assertions:
      - {Assert: !Equals [!Ref WarmPoolMinutes, "0"], AssertDescription: SageMaker keeps no spot instance warm.}

Globals:
  Function:
    Handler: app.lambda_handler
    Runtime: python3.12
    Architectures: [x86_64]
    PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
    Environment:
      Variables:
        SAGEMAKER_TRAINING_BUCKET: !Ref Bucket
        MODEL_PACKAGE_GROUP: !Select [1, !Split ["/", !GetAtt Registry.ModelPackageGroupArn]]
        TRAIN_INSTANCE_TYPE: !Ref TrainInstanceType
        STACK_NAME: !Ref AWS::StackName
        WATCH_INSTANCE_TYPE: !Ref WatchInstanceType
        CPU_IMAGE_URI: !Ref CpuImageUri
        SUBNETS: !Ref Subnets
        SECURITY_GROUPS: !Ref SecurityGroups
        NETWORK_ISOLATION: !Ref NetworkIsolation
        JOB_TAGS: !Ref JobTags
        KMS_KEY_ARN: !Ref KmsKeyArn
        VOLUME_SIZE_GB: !Ref VolumeSizeInGB
        ORT_DISABLE_TELEMETRY: "1"
        # `sam local invoke --env-vars` sets only variables that the template declares.
        WAKELINE_LOCAL_ENDPOINT: ""

Conditions:
  Retrains: !Not [!Equals [!Ref RetrainingSchedule, ""]]
  Watches: !Not [!Equals [!Ref WatchSchedule, ""]]
  RetrainsOnChange: !Equals [!Ref RetrainOnChange, "true"]
  HasEmail: !Not [!Equals [!Ref NotificationEmail, ""]]
  HasLogsKey: !Not [!Equals [!Ref LogsKmsKeyArn, ""]]
  LogsAreInOwnBucket: !Equals [!Ref LogsBucket, ""]
  HasKey: !Not [!Equals [!Ref KmsKeyArn, ""]]
  HasVpc: !Not [!Equals [!Ref Subnets, ""]]
  HasModelBuckets: !Not [!Equals [!Ref ModelBuckets, ""]]
  HasCodeArtifact: !Not [!Equals [!Ref CodeArtifactRepositoryArn, ""]]
  HasMlflow: !Not [!Equals [!Ref MlflowTrackingUri, ""]]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundaryArn, ""]]
  MakesTrainingRole: !Equals [!Ref TrainingRoleArn, ""]
  MakesFunctionRoles: !Equals [!Ref FunctionRoleArn, ""]
  MakesServeRole: !Equals [!Ref ServeRoleArn, ""]
  MakesDeliveryRoles: !Equals [!Ref DeliveryRoleArn, ""]
  # With four roles of the company's, the stack makes nothing in IAM.
  MakesPolicies: !Or [!Condition MakesTrainingRole, !Condition MakesFunctionRoles, !Condition MakesServeRole]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - !If
            - HasKey
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: "aws:kms", KMSMasterKeyID: !Ref KmsKeyArn}, BucketKeyEnabled: true}
            - {ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      VersioningConfiguration: {Status: Enabled}
      LifecycleConfiguration:
        Rules:
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 7}
          # A trial rewrites its checkpoint at every iteration, and each would stay as a version.
          - Status: Enabled
            Prefix: checkpoints/
            ExpirationInDays: 45
            NoncurrentVersionExpiration: {NoncurrentDays: 1}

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
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Registry:
    Type: AWS::SageMaker::ModelPackageGroup
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      # In lower case, as in its ARN, and new for each stack, since it outlives one.
      ModelPackageGroupName: !Sub
        - wakeline-${Id}
        - Id: !Select [0, !Split ["-", !Select [2, !Split ["/", !Ref AWS::StackId]]]]
      ModelPackageGroupDescription: !Sub The policies of the stack ${AWS::StackName}.

  Topic:
    Type: AWS::SNS::Topic
    Properties:
      Subscription: !If [HasEmail, [{Protocol: email, Endpoint: !Ref NotificationEmail}], !Ref AWS::NoValue]

  # Events that EventBridge could not deliver, or that a function failed on at every try.
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  DeadLettersPolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues: [!Ref DeadLetters]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt DeadLetters.Arn
            Condition:
              ArnLike:
                aws:SourceArn: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/*

  ReadRegistryPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakesPolicies
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [sagemaker:ListModelPackages, sagemaker:DescribeModelPackage]
            Resource:
              - !Sub ${Registry.ModelPackageGroupArn}*
              - !Sub
                - arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${Group}*/*
                - Group: !Select [1, !Split ["/", !GetAtt Registry.ModelPackageGroupArn]]
          # Without this, S3 denies a key that is not there instead of saying so.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: s3:GetObject
            Resource: [!Sub "${Bucket.Arn}/training/*", !Sub "${Bucket.Arn}/runs/*"]
          - !If
            - HasKey
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Ref KmsKeyArn
              Condition:
                StringEquals: {kms:ViaService: !Sub "s3.${AWS::Region}.${AWS::URLSuffix}"}
            - !Ref AWS::NoValue

  StartJobsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakesPolicies
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:PutObject
            Resource: !Sub ${Bucket.Arn}/runs/*
          - Effect: Allow
            Action: sagemaker:DescribeHyperParameterTuningJob
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/offline-rl-*
          - Effect: Allow
            Action: iam:PassRole
            Resource: !If [MakesTrainingRole, !GetAtt TrainingRole.Arn, !Ref TrainingRoleArn]
            Condition:
              StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}
          - Effect: Allow
            Action: sagemaker:DescribeTrainingJob
            Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/offline-rl-*
          - Effect: Allow
            Action: sagemaker:AddTags
            Resource:
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/offline-rl-*
              - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/offline-rl-*
              - !Sub ${Registry.ModelPackageGroupArn}-*
          - Effect: Allow
            Action: sns:Publish
            Resource: !Ref Topic
          - !If
            - HasKey
            - Effect: Allow
              Action: kms:GenerateDataKey
              Resource: !Ref KmsKeyArn
              Condition:
                StringEquals: {kms:ViaService: !Sub "s3.${AWS::Region}.${AWS::URLSuffix}"}
            - !Ref AWS::NoValue
          - !If
            - HasKey
            - Effect: Allow
              Action: kms:DescribeKey
              Resource: !Ref KmsKeyArn
            - !Ref AWS::NoValue

  # What the launcher and the training jobs both read, outside the stack's own folders.
  ReadInputsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakesPolicies
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !If [LogsAreInOwnBucket, !GetAtt Bucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}"]
            Condition:
              StringLike: {s3:prefix: !Sub "${LogsPrefix}*"}
          - Effect: Allow
            Action: s3:GetObject
            Resource: !If
              - LogsAreInOwnBucket
              - !Sub ${Bucket.Arn}/${LogsPrefix}*
              - !Sub arn:${AWS::Partition}:s3:::${LogsBucket}/${LogsPrefix}*
          - !If
            - HasModelBuckets
            - Effect: Allow
              Action: [s3:ListBucket, s3:GetObject]
              Resource: !Split
                - ","
                - !Sub
                  - arn:*:s3:::${Buckets},arn:*:s3:::${Objects}/*
                  - Buckets: !Join [",arn:*:s3:::", !Split [",", !Ref ModelBuckets]]
                    Objects: !Join ["/*,arn:*:s3:::", !Split [",", !Ref ModelBuckets]]
            - !Ref AWS::NoValue
          - !If
            - HasLogsKey
            - Effect: Allow
              Action: kms:Decrypt
              Resource: !Ref LogsKmsKeyArn
              Condition:
                StringEquals: {kms:ViaService: !Sub "s3.${AWS::Region}.${AWS::URLSuffix}"}
            - !Ref AWS::NoValue

  TrainingRole:
    Type: AWS::IAM::Role
    Condition: MakesTrainingRole
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: sagemaker.amazonaws.com}
            Action: sts:AssumeRole
      ManagedPolicyArns: [!Ref ReadInputsPolicy]
      Policies:
        - PolicyName: Train
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:GetObject
                Resource:
                  - !Sub ${Bucket.Arn}/source/*
                  - !Sub ${Bucket.Arn}/uploads/*
                  - !Sub ${Bucket.Arn}/training/*
                  - !Sub ${Bucket.Arn}/checkpoints/*
                  - !Sub ${Bucket.Arn}/decisions/*
                  - !Sub ${Bucket.Arn}/jobs/*
                  - !Sub ${Bucket.Arn}/models/*
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload]
                Resource:
                  - !Sub ${Bucket.Arn}/training/*
                  - !Sub ${Bucket.Arn}/checkpoints/*
              # Checkpoints are replaced by renaming, and the sync carries deletions to S3.
              - Effect: Allow
                Action: s3:DeleteObject
                Resource: !Sub ${Bucket.Arn}/checkpoints/*
              - Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !Sub arn:${AWS::Partition}:logs:${AWS::Region}:${AWS::AccountId}:log-group:/aws/sagemaker/TrainingJobs*
              - Effect: Allow
                Action: ssm:GetParameter
                Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/wakeline/ray/*
              # The image is in an AWS account that differs by region; the other two calls take no resource.
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:GetDownloadUrlForLayer
                  - ecr:GetAuthorizationToken
                  - cloudwatch:PutMetricData
                Resource: "*"
              - !If
                - HasKey
                - Effect: Allow
                  Action: [kms:Encrypt, kms:Decrypt, "kms:ReEncrypt*", "kms:GenerateDataKey*", kms:DescribeKey, kms:CreateGrant]
                  Resource: !Ref KmsKeyArn
                - !Ref AWS::NoValue
              # SageMaker makes the job's network interfaces in the role's name.
              - !If
                - HasVpc
                - Effect: Allow
                  Action:
                    - ec2:CreateNetworkInterface
                    - ec2:CreateNetworkInterfacePermission
                    - ec2:DeleteNetworkInterface
                    - ec2:DeleteNetworkInterfacePermission
                    - ec2:DescribeDhcpOptions
                    - ec2:DescribeNetworkInterfaces
                    - ec2:DescribeSecurityGroups
                    - ec2:DescribeSubnets
                    - ec2:DescribeVpcs
                  Resource: "*"
                - !Ref AWS::NoValue
              - !If
                - HasCodeArtifact
                - Effect: Allow
                  Action: [codeartifact:GetAuthorizationToken, codeartifact:GetRepositoryEndpoint, codeartifact:ReadFromRepository]
                  Resource:
                    - !Ref CodeArtifactRepositoryArn
                    - !Sub arn:${AWS::Partition}:codeartifact:*:*:domain/*
                - !Ref AWS::NoValue
              - !If
                - HasCodeArtifact
                - Effect: Allow
                  Action: sts:GetServiceBearerToken
                  Resource: "*"
                  Condition:
                    StringEquals: {sts:AWSServiceName: codeartifact.amazonaws.com}
                - !Ref AWS::NoValue
              - !If
                - HasMlflow
                - Effect: Allow
                  Action:
                    - sagemaker-mlflow:CreateExperiment
                    - sagemaker-mlflow:CreateRun
                    - sagemaker-mlflow:GetExperimentByName
                    - sagemaker-mlflow:GetRun
                    - sagemaker-mlflow:LogBatch
                    - sagemaker-mlflow:SearchRuns
                    - sagemaker-mlflow:SetTag
                    - sagemaker-mlflow:UpdateRun
                    - sagemaker:CallMlflowAppApi
                  Resource: !Sub arn:${AWS::Partition}:sagemaker:*:*:mlflow-*
                - !Ref AWS::NoValue

  CoreLayer:
    Type: AWS::Serverless::LayerVersion
    Properties:
      Description: The job spec, metric names and AWS calls.
      ContentUri: layers/core
      CompatibleRuntimes: [python3.12]
    Metadata: {BuildMethod: makefile}

  SdkLayer:
    Type: AWS::Serverless::LayerVersion
    Properties:
      Description: The trimmed SageMaker SDK, with boto3, pydantic and Powertools.
      ContentUri: layers/sdk
      CompatibleRuntimes: [python3.12]
    Metadata: {BuildMethod: makefile}

  RuntimeLayer:
    Type: AWS::Serverless::LayerVersion
    Properties:
      Description: onnxruntime, with boto3, pydantic and Powertools.
      ContentUri: layers/runtime
      CompatibleRuntimes: [python3.12]
    Metadata: {BuildMethod: makefile}

  TrainingSourceLayer:
    Type: AWS::Serverless::LayerVersion
    Properties:
      Description: The code that the launcher uploads for trials to run.
      ContentUri: training_src
      CompatibleRuntimes: [python3.12]
    Metadata: {BuildMethod: makefile}

  LaunchFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      CodeUri: functions/launch
      Role: !If [MakesFunctionRoles, !Ref AWS::NoValue, !Ref FunctionRoleArn]
      # Lambda's CPU grows with its memory, and importing the SDK takes about ten CPU-seconds.
      MemorySize: 1769
      Timeout: 120
      Layers: [!Ref CoreLayer, !Ref SdkLayer, !Ref TrainingSourceLayer]
      Environment:
        Variables:
          TRAINING_ITERATIONS: !Ref TrainingIterations
          SAGEMAKER_TRAINING_ROLE: !If [MakesTrainingRole, !GetAtt TrainingRole.Arn, !Ref TrainingRoleArn]
          STATES: !Ref States
          ACTIONS: !Ref Actions
          DATA_LOCATION: !If
            - LogsAreInOwnBucket
            - !Sub s3://${Bucket}/${LogsPrefix}
            - !Sub s3://${LogsBucket}/${LogsPrefix}
          MAX_TUNING_JOBS: !Ref MaxTuningJobs
          JOB_URI: !Ref JobUri
          TRAINING_IMAGE_URI: !Ref TrainingImageUri
          TUNING_OBJECTIVE: !Ref TuningObjective
          MAX_PARALLEL_JOBS: !Ref MaxParallelJobs
          USE_SPOT_INSTANCES: !Ref UseSpotInstances
          EARLY_STOPPING: !Ref EarlyStopping
          MAX_TRIAL_MINUTES: !Ref MaxTrialMinutes
          MAX_TUNING_MINUTES: !Ref MaxTuningMinutes
          MAX_INSTANCE_HOURS: !Ref MaxInstanceHours
          INSTANCE_PRICE_PER_HOUR: !Ref InstancePricePerHour
          TUNING_PATIENCE: !Ref TuningPatience
          MAX_RUNS_AT_ONCE: !Ref MaxRunsAtOnce
          WARM_POOL_MINUTES: !Ref WarmPoolMinutes
          TRAINING_FOLDERS: !If [MakesTrainingRole, "source,uploads,training,checkpoints,decisions,jobs,models", ""]
          MODEL_BUCKETS: !If [HasModelBuckets, !Ref ModelBuckets, !Ref Bucket]
          PACKAGE_INDEX: !If [HasCodeArtifact, !Ref CodeArtifactRepositoryArn, !Ref PackageIndex]
          MLFLOW_TRACKING_URI: !Ref MlflowTrackingUri
          MLFLOW_EXPERIMENT_NAME: !Ref MlflowExperiment
          STACK_TAG: !Select [1, !Split ["-", !Select [2, !Split ["/", !Ref AWS::StackId]]]]
          NOTIFICATION_TOPIC: !Ref Topic
      LoggingConfig: {LogGroup: !Ref LaunchLogs}
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Events:
        Retraining:
          Type: Schedule
          Properties:
            Schedule: !If [Retrains, !Ref RetrainingSchedule, rate(7 days)]
            State: !If [Retrains, ENABLED, DISABLED]
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
        # Each named job has its own schedule, in its job file.
        Turns:
          Type: Schedule
          Properties: {Schedule: rate(1 hour), Input: '{"due": true}'}
      Policies:
        - !If [MakesPolicies, !Ref ReadInputsPolicy, !Ref AWS::NoValue]
        - !If [MakesPolicies, !Ref ReadRegistryPolicy, !Ref AWS::NoValue]
        - !If [MakesPolicies, !Ref StartJobsPolicy, !Ref AWS::NoValue]
        - Statement:
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub ${Bucket.Arn}/source/*
            # A job file may be anywhere in either bucket. The trials get a copy.
            - Effect: Allow
              Action: s3:GetObject
              Resource:
                - !Sub ${Bucket.Arn}/*
                - !If [LogsAreInOwnBucket, !Ref AWS::NoValue, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}/*"]
            # HeadBucket tells its region, and sends no prefix.
            - Effect: Allow
              Action: s3:ListBucket
              Resource: !If [LogsAreInOwnBucket, !GetAtt Bucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}"]
            - Effect: Allow
              Action: [sagemaker:DescribeModelPackageGroup, sagemaker:CreateModelPackageGroup]
              Resource: !Sub ${Registry.ModelPackageGroupArn}-*
            # The token that the hosts of a Ray cluster share.
            - Effect: Allow
              Action: ssm:PutParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/wakeline/ray/*
            - Effect: Allow
              Action: sagemaker:CreateHyperParameterTuningJob
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/offline-rl-*

  PromoteFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      CodeUri: functions/promote
      Role: !If [MakesFunctionRoles, !Ref AWS::NoValue, !Ref FunctionRoleArn]
      MemorySize: 1024
      Timeout: 300
      Layers: [!Ref CoreLayer, !Ref RuntimeLayer]
      Environment:
        Variables:
          APPROVAL: !Ref Approval
          LAUNCH_FUNCTION: !Ref LaunchFunction
          RETRAINING_FUNCTION: !If [RetrainsOnChange, !Ref LaunchFunction, ""]
          NOTIFICATION_TOPIC: !Ref Topic
      LoggingConfig: {LogGroup: !Ref PromoteLogs}
      DeadLetterQueue: {Type: SQS, TargetArn: !GetAtt DeadLetters.Arn}
      Events:
        TuningEnded:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.sagemaker]
              detail-type: [SageMaker HyperParameter Tuning Job State Change]
              detail:
                HyperParameterTuningJobName: [{prefix: offline-rl-}]
                HyperParameterTuningJobStatus: [Completed, Failed, Stopped]
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
        # A trial may show that the tuner can stop. The closing job and the watch end here too.
        TrainingEnded:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.sagemaker]
              detail-type: [SageMaker Training Job State Change]
              detail:
                TrainingJobName: [{prefix: offline-rl-}]
                TrainingJobStatus: [Completed, Failed, Stopped]
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
        ApprovalChanged:
          Type: EventBridgeRule
          Properties:
            Pattern:
              source: [aws.sagemaker]
              detail-type: [SageMaker Model Package State Change]
              detail:
                ModelPackageGroupName: [{prefix: !Select [1, !Split ["/", !GetAtt Registry.ModelPackageGroupArn]]}]
            DeadLetterConfig: {Arn: !GetAtt DeadLetters.Arn}
        # SageMaker's events are delivered on a best effort, and a quota may have come free.
        Sweep:
          Type: Schedule
          Properties: {Schedule: rate(1 hour)}
        Watch:
          Type: Schedule
          Properties:
            Schedule: !If [Watches, !Ref WatchSchedule, rate(1 day)]
            State: !If [Watches, ENABLED, DISABLED]
            Input: '{"watch": true}'
      Policies:
        - !If [MakesPolicies, !Ref ReadRegistryPolicy, !Ref AWS::NoValue]
        - !If [MakesPolicies, !Ref StartJobsPolicy, !Ref AWS::NoValue]
        - Statement:
            - Effect: Allow
              Action: [sagemaker:ListTrainingJobsForHyperParameterTuningJob, sagemaker:StopHyperParameterTuningJob]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/offline-rl-*
            # To see whether there are new logs to watch.
            - Effect: Allow
              Action: s3:ListBucket
              Resource: !If [LogsAreInOwnBucket, !GetAtt Bucket.Arn, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}"]
            - Effect: Allow
              Action: ssm:DeleteParameter
              Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/wakeline/ray/*
            - Effect: Allow
              Action: sagemaker:CreateTrainingJob
              Resource:
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/offline-rl-*-compare
                - !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:training-job/offline-rl-*-watch
            - Effect: Allow
              Action: lambda:InvokeFunction
              Resource: !GetAtt LaunchFunction.Arn
            - Effect: Allow
              Action: sagemaker:CreateModelPackage
              Resource:
                - !Sub ${Registry.ModelPackageGroupArn}*
                - !Sub
                  - arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:model-package/${Group}*/*
                  - Group: !Select [1, !Split ["/", !GetAtt Registry.ModelPackageGroupArn]]
            # The registry may check that its caller can read the image, which is in an AWS account that differs by region.
            - Effect: Allow
              Action: [ecr:BatchGetImage, ecr:DescribeImages]
              Resource: !Sub arn:${AWS::Partition}:ecr:${AWS::Region}:*:repository/*

  ServeFunction:
    Type: AWS::Serverless::Function
    Metadata: {BuildMethod: makefile}
    Properties:
      CodeUri: functions/serve
      Role: !If [MakesServeRole, !Ref AWS::NoValue, !Ref ServeRoleArn]
      MemorySize: 1769 # One whole core.
      Timeout: 30
      Layers: [!Ref CoreLayer, !Ref RuntimeLayer]
      Environment:
        Variables:
          REFRESH_SECONDS: "10"
      FunctionUrlConfig: {AuthType: AWS_IAM}
      LoggingConfig: {LogGroup: !Ref ServeLogs}
      Policies: [!If [MakesPolicies, !Ref ReadRegistryPolicy, !Ref AWS::NoValue]]

  # For whatever asks for actions.
  CallerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: MakesPolicies
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [lambda:InvokeFunctionUrl, lambda:InvokeFunction]
            Resource: !GetAtt ServeFunction.Arn

  LaunchLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  PromoteLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  ServeLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  # The serving function prints each decision, which costs it no call. These take the lines on to S3.
  DecisionSubscription:
    Type: AWS::Logs::SubscriptionFilter
    Properties:
      LogGroupName: !Ref ServeLogs
      FilterPattern: "{ $.wakeline_decision = 1 }"
      DestinationArn: !GetAtt DecisionStream.Arn
      RoleArn: !If [MakesDeliveryRoles, !GetAtt DecisionSubscriptionRole.Arn, !Ref DeliveryRoleArn]

  DecisionStream:
    Type: AWS::KinesisFirehose::DeliveryStream
    Properties:
      DeliveryStreamType: DirectPut
      ExtendedS3DestinationConfiguration:
        BucketARN: !GetAtt Bucket.Arn
        RoleARN: !If [MakesDeliveryRoles, !GetAtt DecisionStreamRole.Arn, !Ref DeliveryRoleArn]
        Prefix: decisions/
        ErrorOutputPrefix: decisions-failed/
        BufferingHints: {IntervalInSeconds: 900, SizeInMBs: 64}
        CompressionFormat: GZIP
        CloudWatchLoggingOptions: {Enabled: true, LogGroupName: !Ref DeliveryLogs, LogStreamName: !Ref DeliveryErrors}
        ProcessingConfiguration:
          Enabled: true
          Processors:
            - Type: Decompression
              Parameters: [{ParameterName: CompressionFormat, ParameterValue: GZIP}]
            - Type: CloudWatchLogProcessing
              Parameters: [{ParameterName: DataMessageExtraction, ParameterValue: "true"}]

  DeliveryLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: !Ref LogRetentionDays}

  DeliveryErrors:
    Type: AWS::Logs::LogStream
    Properties: {LogGroupName: !Ref DeliveryLogs}

  DecisionSubscriptionRole:
    Type: AWS::IAM::Role
    Condition: MakesDeliveryRoles
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: logs.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: Deliver
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [firehose:PutRecord, firehose:PutRecordBatch]
                Resource: !GetAtt DecisionStream.Arn

  DecisionStreamRole:
    Type: AWS::IAM::Role
    Condition: MakesDeliveryRoles
    Properties:
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundaryArn, !Ref AWS::NoValue]
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: firehose.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: Deliver
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload, s3:GetBucketLocation, s3:ListBucket, s3:ListBucketMultipartUploads]
                Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/decisions*"]
              - Effect: Allow
                Action: logs:PutLogEvents
                Resource: !GetAtt DeliveryLogs.Arn
              - !If
                - HasKey
                - Effect: Allow
                  Action: [kms:Decrypt, kms:GenerateDataKey]
                  Resource: !Ref KmsKeyArn
                  Condition:
                    StringEquals: {kms:ViaService: !Sub "s3.${AWS::Region}.${AWS::URLSuffix}"}
                - !Ref AWS::NoValue

  ServingFaults:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref ServeLogs
      FilterPattern: SERVING_FAULT -wakeline_decision
      MetricTransformations:
        - {MetricNamespace: !Sub "Wakeline/${AWS::StackName}", MetricName: ServingFaults, MetricValue: "1"}

  StatesOutside:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref ServeLogs
      FilterPattern: "{ $.outside_training_data IS TRUE }"
      MetricTransformations:
        - {MetricNamespace: !Sub "Wakeline/${AWS::StackName}", MetricName: StatesOutside, MetricValue: "1"}

  PlantChanged:
    Type: AWS::Logs::MetricFilter
    Properties:
      LogGroupName: !Ref PromoteLogs
      FilterPattern: "{ $.plant_changed >= 0 }"
      MetricTransformations:
        - {MetricNamespace: !Sub "Wakeline/${AWS::StackName}", MetricName: PlantChanged, MetricValue: $.plant_changed}

  PlantChangedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The plant no longer answers as the serving policy's model does. The topic says what has changed.
      Namespace: !Sub Wakeline/${AWS::StackName}
      MetricName: PlantChanged
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: ignore
      AlarmActions: [!Ref Topic]

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: A launch or a promotion failed at every try. Its event is in the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  ServeErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The serving function crashed or timed out. See its log group.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref ServeFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  ServeThrottlesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Requests for actions were turned away. Raise the Lambda concurrency quota.
      Namespace: AWS/Lambda
      MetricName: Throttles
      Dimensions: [{Name: FunctionName, Value: !Ref ServeFunction}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  ServingFaultsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: The serving function cannot reach the registry, or load an approved policy. See its log group.
      Namespace: !Sub Wakeline/${AWS::StackName}
      MetricName: ServingFaults
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  DeliveryErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Firehose could not write the record of decisions, so retraining will lack them. See its log group.
      Namespace: AWS/Logs
      MetricName: IncomingLogEvents
      Dimensions: [{Name: LogGroupName, Value: !Ref DeliveryLogs}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      Threshold: 0
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  DeliveryDelayAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: Decisions have waited in Firehose for over an hour. After a day they are lost.
      Namespace: AWS/Firehose
      MetricName: DeliveryToS3.DataFreshness
      Dimensions: [{Name: DeliveryStreamName, Value: !Ref DecisionStream}]
      Statistic: Maximum
      Period: 900
      EvaluationPeriods: 1
      Threshold: 3600
      ComparisonOperator: GreaterThanThreshold
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Topic]

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Properties:
      DashboardBody: !Sub
        - |
          {"start": "-P14D", "widgets": [
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Estimated return of each trial", "region": "${AWS::Region}", "metrics": [
              [{"id": "m0", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"estimated_return\" offline-rl ${Tag}', 'Average', 60)"}]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "TD error", "region": "${AWS::Region}", "metrics": [
              [{"id": "m0", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"td_mse\" offline-rl ${Tag}', 'Average', 60)"}],
              [{"id": "m1", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"validation_td_mse\" offline-rl ${Tag}', 'Average', 60)"}]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Losses", "region": "${AWS::Region}", "metrics": [
              [{"id": "m0", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"actor_loss\" offline-rl ${Tag}', 'Average', 60)"}],
              [{"id": "m1", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"critic_loss\" offline-rl ${Tag}', 'Average', 60)"}],
              [{"id": "m2", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"cql_loss\" offline-rl ${Tag}', 'Average', 60)"}]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Q values", "region": "${AWS::Region}", "metrics": [
              [{"id": "m0", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"mean_q\" offline-rl ${Tag}', 'Average', 60)"}],
              [{"id": "m1", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"max_q\" offline-rl ${Tag}', 'Average', 60)"}],
              [{"id": "m2", "expression": "SEARCH('{/aws/sagemaker/TrainingJobs,TrainingJobName} MetricName=\"validation_mean_q\" offline-rl ${Tag}', 'Average', 60)"}]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Decisions", "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Invocations", "FunctionName", "${ServeFunction}", {"stat": "Sum"}],
              ["AWS/Lambda", "Url4xxCount", "FunctionName", "${ServeFunction}", {"stat": "Sum"}],
              ["Wakeline/${AWS::StackName}", "StatesOutside", {"stat": "Sum"}]]}},
            {"type": "metric", "width": 12, "height": 6, "properties": {"title": "Milliseconds to answer", "region": "${AWS::Region}", "metrics": [
              ["AWS/Lambda", "Duration", "FunctionName", "${ServeFunction}", {"stat": "p99"}]]}}
          ]}
        - Tag: !Select [1, !Split ["-", !Select [2, !Split ["/", !Ref AWS::StackId]]]]

Outputs:
  BucketName:
    Value: !Ref Bucket
  LaunchFunctionName:
    Value: !Ref LaunchFunction
  ServeFunctionName:
    Value: !Ref ServeFunction
  ServeUrl:
    Value: !GetAtt ServeFunctionUrl.FunctionUrl
  CallerPolicyArn:
    Condition: MakesPolicies
    Value: !Ref CallerPolicy
  ModelPackageGroupArn:
    Value: !GetAtt Registry.ModelPackageGroupArn
  TopicArn:
    Value: !Ref Topic
