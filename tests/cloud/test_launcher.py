import io
import json
import re
import runpy
import tarfile
import tomllib
import zipfile

import boto3
import botocore.client
import numpy as np
import pytest
from botocore.exceptions import ClientError
from moto.s3.models import s3_backends
from typer.testing import CliRunner

from markets import market_job
from stack import allows
from support import ROOT, TANK_JOB, metric_lines, result_in, tank_job
from wakeline import Policy, load_job
from wakeline.cli import app
from wakeline.cloud.container import run_trial
from wakeline.cloud.remote.submit import submit
from wakeline_core.aws.api_limits import violations

SETTINGS = {
    "TRAINING_ITERATIONS": "1000",
    "TRAIN_INSTANCE_TYPE": "ml.m5.2xlarge",
    "SAGEMAKER_TRAINING_BUCKET": "plant",
    "SAGEMAKER_TRAINING_ROLE": "arn:aws:iam::123456789012:role/training",
    "STATES": "level, target",
    "ACTIONS": "pump",
    "DATA_LOCATION": "s3://plant/logs",
    "MAX_TUNING_JOBS": "3",
}
SCHEDULED = json.loads((ROOT / "events/scheduled.json").read_text())
CREATE = "CreateHyperParameterTuningJob"


class Launcher:
    """The handler against moto, with a record of its AWS calls."""

    def __init__(self, s3, monkeypatch):
        self.s3, self._monkeypatch, self.calls, self.create_fails_with = s3, monkeypatch, [], None
        self.refuses_parents = False
        self._handler = runpy.run_path(str(ROOT / "functions/launch/app.py"))["lambda_handler"]
        call = botocore.client.BaseClient._make_api_call

        def recorded(client, operation, params):
            self.calls.append((operation, params))
            if operation == CREATE and self.refuses_parents and "WarmStartConfig" in params:
                raise ClientError({"Error": {"Code": "ValidationException", "Message": "Unfit parent."}}, operation)
            if operation == CREATE and self.create_fails_with:
                raise ClientError({"Error": {"Code": self.create_fails_with, "Message": "The limit is 0."}}, operation)
            return call(client, operation, params)

        monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", recorded)

    def __call__(self, event, **settings):
        self.calls.clear()
        with self._monkeypatch.context() as patch:
            for name, value in (SETTINGS | settings).items():
                patch.setenv(name, value)
            reply = self._handler(event, None)
        return reply["statusCode"], json.loads(reply["body"])

    def request(self, event, **settings):
        status, body = self(event, **settings)
        assert status == 200, body
        (request,) = [params for operation, params in self.calls if operation == CREATE]
        assert body == {"TuningJobName": request["HyperParameterTuningJobName"]}
        return request

    def name(self, event, **settings):
        status, body = self(event, **settings)
        assert status == 200, body
        return body["TuningJobName"]

    def put(self, key, body):
        self.s3.put_object(Bucket="plant", Key=key, Body=body)
        return f"s3://plant/{key}"

    def get(self, uri):
        return self.s3.get_object(Bucket="plant", Key=uri.removeprefix("s3://plant/"))["Body"].read()


@pytest.fixture
def launcher(s3, monkeypatch):
    launcher = Launcher(s3, monkeypatch)
    launcher.put("logs/part-0", b"the launcher does not open logs")
    return launcher


def channels(request):
    listed = request["TrainingJobDefinition"]["InputDataConfig"]
    return {channel["ChannelName"]: channel["DataSource"]["S3DataSource"]["S3Uri"] for channel in listed}


def ranges(request):
    listed = request["HyperParameterTuningJobConfig"]["ParameterRanges"]["ContinuousParameterRanges"]
    return {span["Name"]: (float(span["MinValue"]), float(span["MaxValue"]), span["ScalingType"]) for span in listed}


def started_jobs():
    return boto3.client("sagemaker").list_hyper_parameter_tuning_jobs()["HyperParameterTuningJobSummaries"]


def test_the_samples_settings_alone_start_a_tuning_job(launcher):
    request = launcher.request({})
    assert {operation for operation, _ in launcher.calls} == {
        *("ListObjectsV2", "HeadBucket", "GetObject", "PutObject", CREATE, "DescribeHyperParameterTuningJob")
    }
    name, config, definition = (
        request[key]
        for key in ("HyperParameterTuningJobName", "HyperParameterTuningJobConfig", "TrainingJobDefinition")
    )
    assert re.fullmatch(r"offline-rl-1000-iter-[a-z0-9]{11}", name)
    assert config["HyperParameterTuningJobObjective"] == {"Type": "Maximize", "MetricName": "estimated_return"}
    assert config["ResourceLimits"] == {
        "MaxNumberOfTrainingJobs": 3,
        "MaxParallelTrainingJobs": 1,
        "MaxRuntimeInSeconds": 86_400,
    }
    assert set(ranges(request)) == {"critic_learning_rate", "conservative_weight"}
    low, high, scale = ranges(request)["critic_learning_rate"]
    assert low <= 3e-4 < high and scale == "Logarithmic"
    assert channels(request) == {"train": "s3://plant/logs/"}
    assert definition["OutputDataConfig"]["S3OutputPath"] == "s3://plant/training/"
    assert definition["CheckpointConfig"]["S3Uri"] == f"s3://plant/checkpoints/{name}/"
    assert definition["StoppingCondition"] == {"MaxRuntimeInSeconds": 7200}
    assert definition["AlgorithmSpecification"]["TrainingImage"].endswith("/pytorch:2.13-cpu-amzn2023-sagemaker")
    static = definition["StaticHyperParameters"]
    assert (static["training_iterations"], static["number_of_state_variables"]) == ("1000", "2")
    assert json.loads(static["state_names"]) == ["level", "target"]
    with tarfile.open(fileobj=io.BytesIO(launcher.get(static["sagemaker_submit_directory"]))) as bundle:
        assert {
            static["sagemaker_program"],
            "requirements.txt",
            "wakeline/__init__.py",
            "wakeline_core/job/spec.py",
        } <= set(bundle.getnames())


def test_the_options_reach_the_request(launcher):
    request = launcher.request(
        {"max_tuning_jobs": 2, "input_model_uri": launcher.put("old/model.tar.gz", b"unopened")},
        TRAIN_INSTANCE_TYPE="",
        USE_SPOT_INSTANCES="true",
        MAX_PARALLEL_JOBS="4",
        EARLY_STOPPING="True",
        MAX_TRIAL_MINUTES="10",
        MAX_TUNING_MINUTES="50",
        TUNING_OBJECTIVE="td_mse",
    )
    config, definition = request["HyperParameterTuningJobConfig"], request["TrainingJobDefinition"]
    assert config["ResourceLimits"] == {
        "MaxNumberOfTrainingJobs": 2,
        "MaxParallelTrainingJobs": 2,
        "MaxRuntimeInSeconds": 3000,
    }
    assert config["TrainingJobEarlyStoppingType"] == "Auto"
    assert config["HyperParameterTuningJobObjective"] == {"Type": "Minimize", "MetricName": "td_mse"}
    assert definition["EnableManagedSpotTraining"] is True
    assert definition["StoppingCondition"] == {"MaxRuntimeInSeconds": 600, "MaxWaitTimeInSeconds": 1200}
    assert definition["ResourceConfig"]["InstanceType"] == "ml.g5.xlarge"
    assert definition["AlgorithmSpecification"]["TrainingImage"].endswith(":2.13-cu133-amzn2023-sagemaker")
    assert channels(request)["model"] == "s3://plant/old/model.tar.gz"


def test_a_job_file_gives_the_ranges_and_travels_as_a_copy(launcher):
    job = TANK_JOB.replace('"logs.csv"', '"s3://plant/logs/part-*"')
    job += "[train]\ntraining_iterations = 7\n[tune]\n"
    job += "algorithms = ['iql', 'cql']\nconservative_weight = 2\nactor_learning_rate = [1e-4, 1e-2]\n"
    request = launcher.request({"job_uri": launcher.put("jobs/tank.toml", job.encode())}, STATES="", ACTIONS="")
    launcher.put("jobs/tank.toml", b"edited later")
    static = request["TrainingJobDefinition"]["StaticHyperParameters"]
    assert set(ranges(request)) == {"critic_learning_rate", "actor_learning_rate"}
    assert (static["conservative_weight"], static["training_iterations"], static["logs_pattern"]) == (
        "2.0",
        "7",
        '"part-*"',
    )
    (learners,) = request["HyperParameterTuningJobConfig"]["ParameterRanges"]["CategoricalParameterRanges"]
    assert learners == {"Name": "algorithm", "Values": ["iql", "cql"]} and "algorithm" not in static
    assert launcher.get(channels(request)["job"]) == job.encode()


def test_the_regexes_take_numbers_and_nothing_else(launcher):
    definitions = launcher.request({})["TrainingJobDefinition"]["AlgorithmSpecification"]["MetricDefinitions"]
    regex = {definition["Name"]: definition["Regex"] for definition in definitions}
    assert len(regex) == 20
    assert re.findall(regex["td_mse"], '{"validation_td_mse": 7, "td_mse": -1.5e-07}') == ["-1.5e-07"]
    for value in ("NaN", "null", "-Infinity", '"1"', "[1, 2]"):
        assert not re.search(regex["td_mse"], f'{{"td_mse": {value}}}')


def test_a_repeated_event_starts_one_job(launcher):
    first = launcher.name(SCHEDULED)
    launcher.put("logs/part-1", b"arrived between two deliveries")
    assert launcher.name(SCHEDULED) == first
    assert launcher.name({}) == launcher.name({})
    assert len(started_jobs()) == 2


@pytest.mark.slow
def test_another_id_content_setting_or_log_starts_another_job(launcher):
    names = {launcher.name(SCHEDULED), launcher.name({"id": "next"}), launcher.name({})}
    names |= {launcher.name({"max_tuning_jobs": 2}), launcher.name({}, MAX_TUNING_JOBS="2")}
    launcher.put("logs/part-0", b"rewritten")
    names.add(launcher.name({}, TRAINING_ITERATIONS="1000000"))
    names.add(launcher.name({}))
    assert len(names) == len(started_jobs()) == 7
    assert {len(name) for name in names} == {32}


@pytest.mark.slow
def test_a_schedule_waits_for_new_logs_and_a_person_does_not(launcher):
    first = launcher.name(SCHEDULED)
    assert launcher(SCHEDULED | {"id": "2"})[1] == {
        "TuningJobName": first,
        "Skipped": f"There are no new logs since the run {first}.",
    }
    by_hand = launcher.name({})
    launcher.put("logs/part-1", b"new")
    request = launcher.request(SCHEDULED | {"id": "3"})
    assert request["WarmStartConfig"] == {
        "ParentHyperParameterTuningJobs": [{"HyperParameterTuningJobName": by_hand}],
        "WarmStartType": "TransferLearning",
    }
    launcher.put("logs/part-2", b"new")
    (note,) = launcher(SCHEDULED | {"id": "4"}, TUNING_OBJECTIVE="td_mse")[1]["Notes"]
    assert "starts cold" in note and len(started_jobs()) == 4
    launcher.put("logs/part-3", b"new")
    launcher.refuses_parents = True
    (note,) = launcher(SCHEDULED | {"id": "5"}, TUNING_OBJECTIVE="td_mse")[1]["Notes"]
    assert "Unfit parent." in note and len(started_jobs()) == 5


def test_submit_takes_its_settings_from_the_stack(launcher, tmp_path):
    role = boto3.client("iam").create_role(RoleName="launch", AssumeRolePolicyDocument="{}")["Role"]["Arn"]
    with zipfile.ZipFile(code := io.BytesIO(), "w") as archive:
        archive.writestr("app.py", "")
    function = {"Runtime": "python3.12", "Handler": "app.lambda_handler", "Code": {"ZipFile": code.getvalue()}}
    boto3.client("lambda").create_function(
        FunctionName="launch", Role=role, Environment={"Variables": SETTINGS}, **function
    )
    stack = {"Resources": {}, "Outputs": {"LaunchFunctionName": {"Value": "launch"}}}
    boto3.client("cloudformation").create_stack(StackName="plant", TemplateBody=json.dumps(stack))
    command = ["submit", str(tank_job(tmp_path)), "--from", launcher.put("old.tar.gz", b"unopened")]
    assert "no Wakeline stack" in str(CliRunner().invoke(app, command).exception)
    for run_id in ("a", "a", "b"):
        assert CliRunner().invoke(app, [*command, "--stack", "plant", "--id", run_id]).exit_code == 0
    first, _ = (params for operation, params in launcher.calls if operation == CREATE)
    assert channels(first)["model"] == "s3://plant/old.tar.gz"
    assert launcher.get(channels(first)["train"] + "logs.csv") == (tmp_path / "logs.csv").read_bytes()


def test_submit_uploads_a_simulators_code_and_nothing_else_beside_it(launcher, tmp_path):
    (tmp_path / "job.toml").write_text('[simulator]\nenvironment = "plant:Plant"')
    for name in ("plant.py", "parts/__init__.py", "parts/curve.csv", "runs/old.py", "parts/.env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for text in ("first", "first", "second"):
        (tmp_path / "plant.py").write_text(text)
        submit(load_job(tmp_path / "job.toml"), SETTINGS, {}, dry_run=False)
    _, second = (channels(params) for operation, params in launcher.calls if operation == CREATE)
    prefix = second["simulator"].removeprefix("s3://plant/")
    keys = [
        item["Key"].removeprefix(prefix)
        for item in launcher.s3.list_objects_v2(Bucket="plant", Prefix=prefix)["Contents"]
    ]
    assert keys == ["parts/__init__.py", "parts/curve.csv", "plant.py"]
    assert launcher.get(second["simulator"] + "plant.py") == b"second" and b"path" not in launcher.get(second["job"])


def test_a_job_on_s3_takes_its_own_code_from_beside_it(launcher):
    job = launcher.put("jobs/job.toml", f'{TANK_JOB}[train]\nencoder = "net:Net"'.encode())
    assert "jobs/net.py" in str(launcher({"job_uri": job}))
    launcher.put("jobs/net.py", b"never run by the launcher")
    request = launcher.request({"job_uri": job})
    assert launcher.get(channels(request)["own_code"] + "net.py") == b"never run by the launcher"


def test_one_new_log_among_over_a_thousand_is_noticed(launcher):
    for number in range(1100):
        s3_backends["123456789012"]["aws"].put_object("plant", f"logs/{number:04}", b"old")
    name = launcher.name(SCHEDULED)
    assert len(json.loads(launcher.get(f"runs/{name}/run.json"))["logs"]) == 1101
    assert launcher.name(SCHEDULED | {"id": "2"}) == name
    launcher.put("logs/part-0", b"rewritten")
    assert launcher.name(SCHEDULED | {"id": "3"}) != name


def test_a_run_that_was_refused_does_not_use_up_the_new_logs(launcher):
    launcher.create_fails_with = "ResourceLimitExceeded"
    assert launcher(SCHEDULED)[0] == 400
    launcher.create_fails_with = None
    assert "Skipped" not in launcher(SCHEDULED | {"id": "2"})[1] and len(started_jobs()) == 1


def test_the_samples_role_name_and_switched_off_key_work(launcher):
    role = boto3.client("iam").create_role(RoleName="sample-role", Path="/service/", AssumeRolePolicyDocument="{}")
    request = launcher.request(
        {"input_model_uri_": "s3://elsewhere/model.tar.gz"}, SAGEMAKER_TRAINING_ROLE="sample-role"
    )
    assert request["TrainingJobDefinition"]["RoleArn"] == role["Role"]["Arn"]
    assert "model" not in channels(request)


@pytest.mark.parametrize(
    ("event", "settings", "words"),
    [
        (None, {}, "JSON object"),
        ({"input_model_url": "s3://plant/x"}, {}, 'Did you mean "input_model_uri"?'),
        ({"input_model_uri": "https://plant/x"}, {}, "not an S3 address"),
        ({"input_model_uri": "s3://plant/missing.tar.gz"}, {}, "does not exist"),
        ({"input_model_uri": "s3://plant/logs/"}, {}, "names a folder"),
        ({"max_tuning_jobs": 0}, {}, "max_tuning_jobs"),
        ({"max_tuning_jobs": True}, {}, "max_tuning_jobs"),
        ({"max_tuning_jobs": 751}, {}, "750"),
        ({"job_uri": "s3://plant/logs/part-0"}, {}, "not valid TOML"),
        ({}, {"ACTIONS": ""}, "ACTIONS is missing"),
        ({"detail": {"input_model_uri": "s3://plant/missing.tar.gz"}}, {}, "does not exist"),
        ({}, {"STATES": "level,pump"}, "as a state and as an action"),
        ({}, {"STATES": "a,,b"}, "STATES"),
        ({}, {"STATES": ",".join(f"sensor_{i}" for i in range(300))}, "at most 2500"),
        ({}, {"SAGEMAKER_TRAINING_BUCKET": ""}, "SAGEMAKER_TRAINING_BUCKET is missing"),
        ({}, {"SAGEMAKER_TRAINING_BUCKET": "absent"}, "does not exist"),
        ({}, {"SAGEMAKER_TRAINING_ROLE": "absent"}, "does not exist"),
        ({}, {"TRAINING_ITERATIONS": "many"}, "TRAINING_ITERATIONS"),
        ({}, {"DATA_LOCATION": "s3://plant/nothing/"}, "no logs"),
        ({}, {"TRAIN_INSTANCE_TYPE": "ml.g5.xlarg"}, 'Did you mean "ml.g5.xlarge"?'),
        ({}, {"TRAIN_INSTANCE_TYPE": "ml.p3.2xlarge"}, "too old"),
        ({}, {"TRAIN_INSTANCE_TYPE": "local", "WAKELINE_LOCAL_ENDPOINT": "http://127.0.0.1:9"}, "wakeline local"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(launcher, event, settings, words):
    status, body = launcher(event, **settings)
    assert status == 400 and words in body["message"], body
    assert [item["Key"] for item in launcher.s3.list_objects_v2(Bucket="plant")["Contents"]] == ["logs/part-0"]
    assert not started_jobs()


def test_a_quota_is_explained_and_throttling_is_left_to_lambdas_retry(launcher):
    launcher.create_fails_with = "ResourceLimitExceeded"
    assert "quota" in launcher({})[1]["message"]
    launcher.create_fails_with = "ThrottlingException"
    with pytest.raises(ClientError):
        launcher({})


def test_the_request_check_finds_what_moto_lets_through(launcher):
    request = launcher.request({})
    shape = boto3.client("sagemaker").meta.service_model.operation_model(CREATE).input_shape
    assert not list(violations(request, shape))
    request["HyperParameterTuningJobName"] = "a_b"
    request["TrainingJobDefinition"]["ResourceConfig"]["InstanceType"] = "ml.invented"
    request["TrainingJobDefinition"]["AlgorithmSpecification"]["MetricDefinitions"] *= 3
    assert len(list(violations(request, shape))) == 3


@pytest.mark.slow
def test_ppo_on_several_hosts_gets_its_own_search_ray_encryption_and_a_secret_token(launcher):
    job = '[simulator]\nenvironment = "CartPole-v1"\n[train]\nalgorithm = "ppo"\n[tune]\nkl_coefficient = 0.5'
    event = {"job_uri": launcher.put("ppo.toml", job.encode()), "instance_count": 3}
    request = launcher.request(event)
    config, definition = request["HyperParameterTuningJobConfig"], request["TrainingJobDefinition"]
    assert config["HyperParameterTuningJobObjective"] == {"Type": "Maximize", "MetricName": "mean_return"}
    assert {name: span[:2] for name, span in ranges(request).items()} == {
        "actor_learning_rate": (1e-3, 1e-2),
        "discount": (0.8, 0.99),
    }
    (passes,) = config["ParameterRanges"]["IntegerParameterRanges"]
    assert (passes["Name"], passes["MinValue"], passes["MaxValue"]) == ("passes", "10", "50")
    metrics = {metric["Name"] for metric in definition["AlgorithmSpecification"]["MetricDefinitions"]}
    assert {"episode_return_mean", "episodes_total", "kl_divergence"} < metrics and len(metrics) <= 20
    assert set(channels(request)) == {"job"} and definition["ResourceConfig"]["InstanceCount"] == 3
    assert definition["EnableInterContainerTrafficEncryption"]

    static = definition["StaticHyperParameters"]
    stored = boto3.client("ssm").get_parameter(Name=static["ray_token_parameter"], WithDecryption=True)["Parameter"]
    assert stored["Type"] == "SecureString" and len(stored["Value"]) == 64 and stored["Value"] not in str(request)
    assert allows("LaunchFunction", "ssm:PutParameter", stored["ARN"]) and allows(
        "PromoteFunction", "ssm:DeleteParameter", stored["ARN"]
    )
    with tarfile.open(fileobj=io.BytesIO(launcher.get(static["sagemaker_submit_directory"]))) as bundle:
        (extra,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["ray"]
        assert bundle.extractfile("requirements.txt").read().decode().splitlines()[-1] == extra

    dqn = launcher.put("dqn.toml", job.replace("ppo", "dqn").partition("[tune]")[0].encode())
    assert "only ppo can use several hosts" in launcher(event | {"job_uri": dqn})[1]["message"]
    assert set(ranges(launcher.request({"job_uri": dqn}))) == {"critic_learning_rate"}


def run_its_trial(launcher, request, base, **tuned):
    """In this process, with each channel fetched as SageMaker does."""
    variables = {"SAGEMAKER_BASE_DIR": str(base)}
    for name, uri in channels(request).items():
        variables[f"SM_CHANNEL_{name.upper()}"] = str(base / name)
        (base / name).mkdir(parents=True)
        for item in launcher.s3.list_objects_v2(Bucket="plant", Prefix=uri.removeprefix("s3://plant/"))["Contents"]:
            (base / name / item["Key"].rpartition("/")[2]).write_bytes(launcher.get(f"s3://plant/{item['Key']}"))
    static = request["TrainingJobDefinition"]["StaticHyperParameters"]
    given = {
        name: json.loads(text) if text[0] in '{"' else text for name, text in static.items() if "sagem" not in name
    }
    assert run_trial(variables | {"SM_HPS": json.dumps(given | tuned)}) == 0
    return result_in(base / "model")


def test_order_execution_gets_its_files_as_channels_from_a_job_on_s3_or_a_laptop(launcher, tmp_path):
    job = market_job(tmp_path)
    job.write_text(job.read_text() + '[train]\nalgorithm = "dqn"\n[online]\nrounds = 1\nsteps_per_round = 300')
    event = {"job_uri": launcher.put("desk/job.toml", job.read_bytes())}
    launcher.put("desk/bars.csv", (tmp_path / "bars.csv").read_bytes())
    assert "no orders at s3://plant/desk/orders.csv" in str(launcher(event))
    launcher.put("desk/orders.csv", (tmp_path / "orders.csv").read_bytes())
    from_s3 = launcher.request(event)
    submit(load_job(job), SETTINGS, {}, dry_run=False)
    from_laptop = [params for operation, params in launcher.calls if operation == CREATE][-1]
    for name, request in {"s3": from_s3, "laptop": from_laptop}.items():
        assert set(channels(request)) == {"job", "data_bars", "data_orders"}
        result = run_its_trial(launcher, request, tmp_path / name, critic_learning_rate=0.002)
        assert result["provenance"]["data"]["bars"][0]["name"] == "bars.csv" and result["measured"]["episodes"] == 3
        assert json.loads((tmp_path / name / "model/res.json").read_text())["FFR"] == 1


def test_cloning_is_launched_from_exported_demonstrations_and_the_railway_itself_is_not(launcher, tmp_path, capsys):
    railway, clone = ((ROOT / f"examples/flatland/{name}.toml").read_bytes() for name in ("job", "clone"))
    assert "wakeline collect" in str(launcher({"job_uri": launcher.put("railway.toml", railway)}))
    # Five trains on each of twelve maps, which stop when their first number is high.
    state = np.random.default_rng(0).random((600, 3))
    actions, lane = np.where(state[:, :1] > 0.5, 4, 2), np.arange(600) // 10
    columns = {"eps_id": lane // 5, "agent_index": lane % 5, "obs": state, "new_obs": state, "actions": actions}
    np.savez(tmp_path / "episodes.npz", **columns, rewards=state[:, 1], terminateds=np.arange(600) % 10 == 9)
    launcher.put("expert/episodes.npz", (tmp_path / "episodes.npz").read_bytes())
    request = launcher.request({"job_uri": launcher.put("clone.toml", clone)}, DATA_LOCATION="s3://plant/expert/")
    objective = request["HyperParameterTuningJobConfig"]["HyperParameterTuningJobObjective"]
    assert objective == {"Type": "Minimize", "MetricName": "validation_actor_loss"}
    assert list(ranges(request)) == ["actor_learning_rate"]
    quick = {"training_iterations": 2, "updates_per_iteration": 50, "hidden_units": 32, "model_updates": 50}
    result = run_its_trial(launcher, request, tmp_path, actor_learning_rate=0.01, **quick)
    printed = metric_lines(capsys.readouterr().out)[-1]["validation_actor_loss"]
    assert result["candidates"][0]["validation_actor_loss"] == printed < 0.2
    assert Policy(tmp_path / "model").act([[0.9, 0.5, 0.5], [0.1, 0.5, 0.5]]).tolist() == [[4], [2]]


@pytest.mark.parametrize(("listed", "searched"), [("iql", "critic_learning_rate"), ("bc", "actor_learning_rate")])
def test_a_lone_learner_is_the_trials_own(launcher, listed, searched):
    job = launcher.put("jobs/one.toml", f"{TANK_JOB}[tune]\nalgorithms = ['{listed}']".encode())
    request = launcher.request({"job_uri": job})
    assert not request["HyperParameterTuningJobConfig"]["ParameterRanges"].get("CategoricalParameterRanges")
    assert request["TrainingJobDefinition"]["StaticHyperParameters"]["algorithm"] == listed
    assert searched in ranges(request)


def test_a_key_that_only_a_closing_job_would_use_is_named(launcher):
    job = launcher.put("jobs/one.toml", f"{TANK_JOB}[tune]\nminutes = 9\ncandidates = 40".encode())
    assert '"candidates", "minutes" is not used' in launcher({"job_uri": job})[1]["Notes"][0]


def test_the_budget_caps_the_tuning_job_which_also_stops_when_it_has_converged(launcher):
    request = launcher.request({}, MAX_INSTANCE_HOURS="3", MAX_PARALLEL_JOBS="2", MAX_TUNING_JOBS="9", STACK_TAG="1a2b")
    config = request["HyperParameterTuningJobConfig"]
    assert config["ResourceLimits"]["MaxRuntimeInSeconds"] == 88 * 60  # Two at a time, each with two minutes to stop.
    assert config["TuningJobCompletionCriteria"]["BestObjectiveNotImproving"] == {
        "MaxNumberOfTrainingJobsNotImproving": 4
    }
    assert re.fullmatch("offline-rl-1000-it-1a2b-[a-z0-9]{8}", request["HyperParameterTuningJobName"])
    assert "needs at least" in launcher({}, MAX_INSTANCE_HOURS="0.1")[1]["message"]


def test_logs_that_no_trial_could_read_are_refused(launcher):
    launcher.s3.put_object(Bucket="plant", Key="logs/old", Body=b"1", StorageClass="GLACIER")
    assert "logs/old is archived in Glacier" in launcher({})[1]["message"]
    abroad = boto3.client("s3", region_name="eu-west-1")
    abroad.create_bucket(Bucket="abroad", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    abroad.put_object(Bucket="abroad", Key="logs", Body=b"1")
    assert "is in eu-west-1" in launcher({}, DATA_LOCATION="s3://abroad/logs")[1]["message"]
    assert not started_jobs()
