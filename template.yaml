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
    Description: Where in that bucket the logs are.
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
    Description: The s3:// address of a job file, in either bucket. Optional.
  TrainingIterations:
    Type: Number
    Default: 20
    MinValue: 1
  TrainInstanceType:
    Type: String
    Default: ml.g5.xlarge
    Description: New accounts often need to ask for a GPU training quota first.
  TrainingImageUri:
    Type: String
    Default: ""
    Description: Empty means AWS's PyTorch 2.13 training image.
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

Conditions:
  LogsAreInOwnBucket: !Equals [!Ref LogsBucket, ""]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

  ReadInputsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: s3:ListBucket
            Resource:
              - !GetAtt Bucket.Arn
              - !If [LogsAreInOwnBucket, !Ref AWS::NoValue, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}"]
          - Effect: Allow
            Action: s3:GetObject
            Resource:
              - !Sub ${Bucket.Arn}/*
              - !If [LogsAreInOwnBucket, !Ref AWS::NoValue, !Sub "arn:${AWS::Partition}:s3:::${LogsBucket}/*"]

  TrainingRole:
    Type: AWS::IAM::Role
    Properties:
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
              # The image is in an AWS account that differs by region; the other two calls take no resource.
              - Effect: Allow
                Action:
                  - ecr:BatchCheckLayerAvailability
                  - ecr:BatchGetImage
                  - ecr:GetDownloadUrlForLayer
                  - ecr:GetAuthorizationToken
                  - cloudwatch:PutMetricData
                Resource: "*"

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
      Handler: app.lambda_handler
      Runtime: python3.12
      Architectures: [x86_64]
      # Lambda's CPU grows with its memory, and importing the SDK takes about ten CPU-seconds.
      MemorySize: 1769
      Timeout: 120
      Layers: [!Ref CoreLayer, !Ref SdkLayer, !Ref TrainingSourceLayer]
      Environment:
        Variables:
          TRAINING_ITERATIONS: !Ref TrainingIterations
          TRAIN_INSTANCE_TYPE: !Ref TrainInstanceType
          SAGEMAKER_TRAINING_BUCKET: !Ref Bucket
          SAGEMAKER_TRAINING_ROLE: !GetAtt TrainingRole.Arn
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
          # `sam local invoke --env-vars` sets only variables that the template declares.
          WAKELINE_LOCAL_ENDPOINT: ""
      Policies:
        - !Ref ReadInputsPolicy
        - Statement:
            - Effect: Allow
              Action: s3:PutObject
              Resource: !Sub ${Bucket.Arn}/source/*
            - Effect: Allow
              Action: [sagemaker:CreateHyperParameterTuningJob, sagemaker:DescribeHyperParameterTuningJob]
              Resource: !Sub arn:${AWS::Partition}:sagemaker:${AWS::Region}:${AWS::AccountId}:hyper-parameter-tuning-job/offline-rl-*
            - Effect: Allow
              Action: iam:PassRole
              Resource: !GetAtt TrainingRole.Arn
              Condition:
                StringEquals: {iam:PassedToService: sagemaker.amazonaws.com}

Outputs:
  BucketName:
    Value: !Ref Bucket
  LaunchFunctionName:
    Value: !Ref LaunchFunction
