"""What a company's account demands, from the template's parameters to the requests and the roles."""

import json

import botocore.client
import pytest
from botocore.exceptions import ClientError

from service import BUCKET, comparison_ended
from stack import Stack, template
from support import refusal
from wakeline.cloud.remote.account_checks import NotChecked, quotas, training_role
from wakeline_core.aws.account import cpu_image
from wakeline_core.aws.deployment import Deployment
from wakeline_core.aws.launch import preview
from wakeline_core.aws.settings import Settings

KEY = "arn:aws:kms:us-east-1:123456789012:key/own"
REPOSITORY = "arn:aws:codeartifact:us-east-1:123456789012:repository/firm/pypi"
COMPANY = {
    "Subnets": "subnet-0a,subnet-0b",
    "SecurityGroups": "sg-0c",
    "JobTags": "team=plant,cost-centre=42",
    "KmsKeyArn": KEY,
    "VolumeSizeInGB": "200",
    "WarmPoolMinutes": "5",
    "CodeArtifactRepositoryArn": REPOSITORY,
    "TrainingRoleArn": "arn:aws:iam::123456789012:role/own",
    "TrainInstanceType": "ml.m5.xlarge",
}
OWN_IMAGE = {"TrainingImageUri": "123456789012.dkr.ecr.us-east-1.amazonaws.com/own:1"}


@pytest.fixture
def request_of(s3):
    s3.create_bucket(Bucket=BUCKET)
    s3.put_object(Bucket=BUCKET, Key="logs/a.csv", Body=b"rows")

    def request_of(event=None, **parameters):
        return preview(event or {}, environment_of(**parameters)).request

    return request_of


def environment_of(**parameters):
    return Stack(**parameters).variables("LaunchFunction") | {"AWS_REGION": "us-east-1"}


def test_every_demand_reaches_the_request_that_is_sent(request_of):
    request = request_of(**COMPANY)
    trial = request["TrainingJobDefinition"]
    assert request["Tags"] == [{"Key": "team", "Value": "plant"}, {"Key": "cost-centre", "Value": "42"}]
    assert trial["VpcConfig"] == {"Subnets": ["subnet-0a", "subnet-0b"], "SecurityGroupIds": ["sg-0c"]}
    assert (trial["RoleArn"], trial["OutputDataConfig"]["KmsKeyId"]) == (COMPANY["TrainingRoleArn"], KEY)
    wanted = {"VolumeSizeInGB": 200, "VolumeKmsKeyId": KEY, "KeepAlivePeriodInSeconds": 300}
    assert wanted.items() <= trial["ResourceConfig"].items()
    assert trial["Environment"]["CA_REPOSITORY_ARN"] == REPOSITORY
    on_a_gpu = request_of(KmsKeyArn=KEY, PackageIndex="https://pypi.example/simple")["TrainingJobDefinition"]
    assert "VolumeKmsKeyId" not in on_a_gpu["ResourceConfig"]  # Its own disk takes no key.
    assert on_a_gpu["Environment"]["PIP_INDEX_URL"] == "https://pypi.example/simple"


def test_a_watch_or_an_endpoint_gets_the_cpu_build_of_the_image(request_of):
    gpu, cpu = (
        request_of(TrainInstanceType=kind)["TrainingJobDefinition"]["AlgorithmSpecification"]["TrainingImage"]
        for kind in ("ml.g5.xlarge", "ml.m5.large")
    )
    assert cpu_image(gpu, Settings.from_environment(environment_of())) == cpu != gpu


def test_the_closing_job_and_the_watch_keep_them(service, monkeypatch):
    given, sent = Stack(**COMPANY).variables("PromoteFunction"), []
    for name in ("SUBNETS", "SECURITY_GROUPS", "JOB_TAGS", "KMS_KEY_ARN", "VOLUME_SIZE_GB"):
        monkeypatch.setenv(name, given[name])
    monkeypatch.setenv("NETWORK_ISOLATION", "true")
    call = botocore.client.BaseClient._make_api_call

    def recorded(client, operation, request):
        sent.extend([request] * (operation == "CreateTrainingJob"))
        return call(client, operation, request)

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", recorded)
    service.call("promote", comparison_ended(service.compare(service.start(plant=True))))
    service.local.put("logs/fresh", b"rows")
    service.call("promote", {"watch": True})
    assert [job["TrainingJobName"].rpartition("-")[2] for job in sent] == ["compare", "watch"]
    for job in sent:
        assert (job["VpcConfig"]["SecurityGroupIds"], job["EnableNetworkIsolation"]) == (["sg-0c"], True)
        assert (job["OutputDataConfig"]["KmsKeyId"], job["ResourceConfig"]["VolumeSizeInGB"]) == (KEY, 200)
        assert {"Key": "team", "Value": "plant"} in job["Tags"]
    assert sent[1]["ResourceConfig"]["InstanceType"] == "ml.m5.large"


@pytest.mark.parametrize(
    ("parameters", "is_fit"),
    [
        ({}, True),
        (COMPANY, True),
        ({"NetworkIsolation": "true", **OWN_IMAGE}, True),
        ({"PackageIndex": "none", "MlflowTrackingUri": "https://mlflow.example", **OWN_IMAGE}, True),
        ({"Subnets": "subnet-0a"}, False),
        ({"SecurityGroups": "sg-0c"}, False),
        ({"NetworkIsolation": "true"}, False),
        ({"PackageIndex": "none"}, False),
        ({"NetworkIsolation": "true", "MlflowTrackingUri": "https://mlflow.example", **OWN_IMAGE}, False),
        ({"NetworkIsolation": "true", "CodeArtifactRepositoryArn": REPOSITORY, **OWN_IMAGE}, False),
        ({"UseSpotInstances": "true", "WarmPoolMinutes": "5"}, False),
    ],
)
def test_the_template_deploys_just_what_the_launcher_takes(parameters, is_fit):
    assert (not Stack(**parameters).broken_rules()) == is_fit
    if is_fit:
        assert Settings.from_environment(environment_of(**parameters)).bucket == BUCKET
    else:
        assert refusal(Settings.from_environment, environment_of(**parameters))


def test_the_training_role_reads_only_the_logs_prefix_and_the_listed_model_buckets():
    stack = Stack(LogsBucket="lake", LogsPrefix="oven/", ModelBuckets="models,more")
    readable = ["lake/oven/a.csv", "models/a.tar.gz", "more/b/c", f"{BUCKET}/source/a", f"{BUCKET}/decisions/a"]
    others = ["lake/payroll/a.csv", "lake/oven.csv", "models-2/a", f"{BUCKET}/runs/ledger.json", f"{BUCKET}/oven/a"]
    allowed = [key for key in readable + others if stack.allows("TrainingRole", "s3:GetObject", f"arn:aws:s3:::{key}")]
    assert allowed == readable
    for action, resource in (("ec2:CreateNetworkInterface", "*"), ("kms:CreateGrant", KEY)):
        assert [Stack(**own).allows("TrainingRole", action, resource) for own in ({}, COMPANY)] == [False, True]


def test_a_model_in_a_bucket_that_is_not_listed_is_refused(request_of, s3):
    s3.create_bucket(Bucket="models")
    s3.put_object(Bucket="models", Key="model.tar.gz", Body=b"model")
    event = {"input_model_uri": "s3://models/model.tar.gz"}
    assert "may only be in" in refusal(request_of, event)
    assert event["input_model_uri"] in json.dumps(request_of(event, ModelBuckets="models"))


def test_with_the_companys_roles_the_stack_makes_nothing_in_iam():
    stack = Stack(**{f"{name}RoleArn": "arn" for name in ("Training", "Function", "Serve", "Delivery")})
    resources = template()["Resources"].values()
    made = [own for own in resources if "IAM" in own["Type"] and stack.resolved({"Condition": own["Condition"]})]
    assert not made
    assert {stack.resolved(own["Properties"]["Role"]) for own in resources if own["Type"].endswith("Function")} == {
        "arn"
    }


def test_check_finds_a_quota_of_zero_and_an_input_that_the_role_cannot_read(request_of, monkeypatch):
    request, stack = request_of(MaxParallelJobs="2"), Stack()
    deployment, values = Deployment.from_environment(environment_of()), {"ml.g5.xlarge": 1, "ml.m5.large": 0}

    def answered(client, operation, asked):
        if not values:
            raise ClientError({"Error": {"Code": "AccessDeniedException"}}, operation)
        if operation == "ListServiceQuotas":
            return {"Quotas": [{"QuotaName": f"{k} for training job usage", "Value": v} for k, v in values.items()]}
        allowed = stack.allows("TrainingRole", *asked["ActionNames"], *asked["ResourceArns"])
        return {"EvaluationResults": [{"EvalDecision": "allowed" if allowed else "implicitDeny"}]}

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", answered)
    told = refusal(quotas, deployment, request)
    assert '"ml.g5.xlarge for training job usage" is 1, and must be 2' in told and "is 0, and must be 1" in told
    values |= {"ml.g5.xlarge": 2, "ml.m5.large": 1}
    assert quotas(deployment, request) and training_role(deployment, request)
    stack = Stack(LogsPrefix="other/")
    assert f"lacks s3:GetObject on s3://{BUCKET}/logs/." in refusal(training_role, deployment, request)
    values.clear()
    with pytest.raises(NotChecked, match="servicequotas"):
        quotas(deployment, request)
