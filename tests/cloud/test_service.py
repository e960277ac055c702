"""The three functions against `wakeline local` with scripted trials: faults, approvals, serving and permissions."""

import json
import os
import re
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError

from scripted_service import REQUEST, command
from service import BUCKET, comparison_ended, scheduled, state_change, tuning_ended, wakeline_local
from stack import allows, resolved, template
from support import TANK_JOB, read, refusal, tank_job, tank_rows
from wakeline import Policy
from wakeline_core.aws.launch import launch

APPROVAL_CHANGED = state_change("Model Package", ModelPackageGroupName=BUCKET)


def test_the_stand_in_keeps_the_job_file_with_its_overrides(tmp_path):
    with wakeline_local(tmp_path, tank_job(tmp_path), "/bin/true", "--set", "train.seed=7") as stand_in:
        kept = tomllib.loads(stand_in.s3.get_object(Bucket=BUCKET, Key="jobs/job.toml")["Body"].read().decode())
    assert kept["train"]["seed"] == 7 and kept["logs"]["path"] == "logs.csv"


def test_events_that_are_repeated_early_late_or_lost_give_one_job_and_one_version(service):
    (service.folder / "hold").touch()
    name = service.start(all="slow")
    service.local.put("logs/later", b"new")
    assert service.call("launch", scheduled("1")) == {"TuningJobName": name, "status": 200}
    assert "still going" in service.call("launch", scheduled("other"))["Skipped"]
    for event in (comparison_ended(name), tuning_ended(name)):
        assert service.call("promote", event) == {name: "tuning"}
    (service.folder / "hold").unlink()
    service.compare(name)
    assert "still going" in service.call("launch", scheduled("other"))["Skipped"]

    # The comparison's event is lost, and the hourly sweep does its work.
    assert service.call("promote", scheduled("sweep")) == {name: "version 1 is approved"}
    service.local.set_status(1, "Rejected")
    for event in (tuning_ended(name), comparison_ended(name), scheduled("sweep")):
        service.call("promote", event)
    assert service.call("launch", scheduled("1"))["TuningJobName"] == name
    assert (service.local.tuning_jobs(), service.local.versions(), service.serving()) == (1, {1: "Rejected"}, None)
    assert [told.splitlines()[0][10:] for told in service.local.told()] == [
        "version 1 is approved",
        "version 1 serves",
        "no policy serves",
    ]
    assert service.call("promote", tuning_ended("offline-rl-of-another-stack")) == {
        "offline-rl-of-another-stack": "not a run of this deployment"
    }


def test_schedules_that_fire_at_once_start_one_job(service):
    with ThreadPoolExecutor(3) as pool:
        launched = list(pool.map(lambda number: launch(scheduled(str(number)), os.environ), range(3)))
    assert len({each.name for each in launched}) == service.local.tuning_jobs() == 1


def test_a_call_that_is_throttled_or_loses_its_reply_is_made_good_by_a_retry(service):
    def fails(function, event, operation, *faults):
        for fault in faults or ("ThrottlingException", "lost reply"):
            service.faults = {operation: fault}
            with pytest.raises(ClientError):
                service.call(function, event)
        service.faults = {}

    fails("launch", scheduled("1"), "CreateHyperParameterTuningJob")
    name = service.call("launch", scheduled("1"))["TuningJobName"]
    service.local.finished(name)
    fails("promote", tuning_ended(name), "ListTrainingJobsForHyperParameterTuningJob", "ThrottlingException")
    fails("promote", tuning_ended(name), "CreateTrainingJob")
    service.local.compared(name)
    fails("promote", comparison_ended(name), "CreateModelPackage")
    fails("promote", comparison_ended(name), "Publish", "Throttling")
    service.call("promote", comparison_ended(name))
    assert (service.local.tuning_jobs(), service.local.versions(), service.serving()) == (1, {1: "Approved"}, 1)
    assert any("version 1 is approved" in told for told in service.local.told())
    service.faults = {"ListModelPackages": "ThrottlingException"}
    assert service.serving() == 1


@pytest.mark.slow
def test_the_best_whole_trial_of_over_a_hundred_wins(service, monkeypatch):
    monkeypatch.setenv("MAX_TUNING_JOBS", "105")
    monkeypatch.setenv("TUNING_PATIENCE", "0")
    monkeypatch.setenv("MAX_PARALLEL_JOBS", "2")
    name = service.compare(service.start(best=105, **{"105": "killed", "104": "corrupt"}))
    service.call("promote", comparison_ended(name))
    channels = service.local.sagemaker.describe_training_job(TrainingJobName=f"{name}-compare")["InputDataConfig"]
    assert f"/{name}-103/" in channels[-3]["DataSource"]["S3DataSource"]["S3Uri"]
    told = service.local.told()[0]
    assert "1 of 105 trials failed" in told and f"{name}-104 was passed over" in told and "is approved" in told


@pytest.mark.slow
def test_failures_and_quotas_are_told_in_plain_words(service, monkeypatch):
    name = service.start(all="failed")
    service.local.finished(name)
    assert service.call("promote", tuning_ended(name)) == {name: "a run gave no policy"}
    assert "2 of 2 trials failed: The logs have no column level." in service.local.told()[0]
    service.local.finished(again := service.call("launch", scheduled("again"))["TuningJobName"])
    service.call("promote", tuning_ended(again))
    assert again != name and "no new logs" in service.call("launch", scheduled("third"))["Skipped"]
    with monkeypatch.context() as patch:
        patch.setenv("STATES", "a,b,")
        assert service.call("launch", scheduled("mistyped"))["status"] == 400
    assert "STATES" in service.local.told()[1]

    service.local.put("logs/more", b"new")
    service.faults = {"CreateHyperParameterTuningJob": "ResourceLimitExceeded"}
    assert service.call("launch", scheduled("refused"))["status"] == 400
    service.faults = {"CreateTrainingJob": "ResourceLimitExceeded"}
    service.local.finished(name := service.start(compare="corrupt"))
    for _ in range(2):
        assert service.call("promote", tuning_ended(name)) == {name: "waiting for a quota"}
    assert ["quota" in told and "The limit is 1." in told for told in service.local.told()] == [True, True]

    service.faults = {}
    service.call("promote", comparison_ended(service.compare(name)))
    # A trial's policy has not been through the choice of a safe one, so it is not offered instead.
    assert service.local.versions() == {} and "gave no result" in service.local.told()[0]


@pytest.mark.slow
def test_only_better_on_both_is_approved(service):
    assert service.cycle() == "version 1 is approved"
    assert service.cycle(versus="cannot_tell") == "version 2 waits for approval"
    assert service.cycle(versus="worse") == "version 3 is rejected"
    assert service.cycle(verdict="cannot_tell") == "version 4 waits for approval"
    assert service.cycle() == "version 5 is approved"

    name = service.compare(service.start())
    service.local.set_status(2, "Approved")
    assert service.call("promote", comparison_ended(name)) == {name: "version 6 waits for approval"}


@pytest.mark.slow
def test_approving_switches_and_rejecting_goes_back_whether_or_not_the_event_has_come(service, monkeypatch):
    monkeypatch.setenv("APPROVAL", "manual")
    for _ in range(3):
        assert "waits for approval" in service.cycle()
    assert service.call("serve", REQUEST)["status"] == 503
    steps = [
        (2, "Approved", 2),
        (3, "Approved", 3),
        (1, "Approved", 1),
        (1, "Rejected", 3),
        (3, "PendingManualApproval", 2),
    ]
    for version, status, expected in steps:
        service.local.set_status(version, status)
        assert service.serving() == expected
        service.call("promote", APPROVAL_CHANGED)
        assert service.serving() == expected

    service.cycle()
    service.local.put(f"training/{service.name}-compare/output/model.tar.gz", b"\x1f\x8b damaged")
    service.local.set_status(4, "Approved")
    assert service.serving() == 2
    service.local.set_status(2, "Rejected")
    service.faults = {"GetObject": "SlowDown"}
    assert service.serving() is None


def test_requests_get_the_policys_answers_or_a_4xx_and_decisions_read_back_as_a_log(service, capsys):
    service.cycle()
    expected = Policy(service.folder).predict([[490, 500], [510, 500]])
    for inputs in (
        [[490, 500], [510, 500]],
        [{"target": 500, "level": 490}, {"level": 510, "target": 500}],
        {"level": [490, 510], "target": [500, 500]},
    ):
        answer = service.call("serve", {"requestContext": {}, "body": json.dumps({"inputs": inputs})})
        assert (
            answer["action_recommendation_mean"]
            == [[row["pump"]] for row in answer["actions"]]
            == expected["action"].tolist()
        )
        assert (answer["action_recommendation_std"], answer["conservative_action_value"]) == (
            expected["action_std"].tolist(),
            expected["value"].tolist(),
        )

    for body, status, words in [
        ("{", 400, "not JSON"),
        ("[" * 100_000, 400, "not JSON"),
        ('{"input": []}', 400, 'no "inputs"'),
        ('{"inputs": []}', 400, "a list of rows"),
        ('{"inputs": [490, 500]}', 400, "Row 1 has the wrong shape"),
        ('{"inputs": [[1, 2], [1]]}', 400, "Row 2 has the wrong shape"),
        ('{"inputs": [{"level": 1}]}', 400, 'no "target"'),
        ('{"inputs": {"level": [1], "target": [1, 2]}}', 400, "different lengths"),
        *(
            (f'{{"inputs": [[1, {value}]]}}', 400, "not a finite number")
            for value in ("NaN", "1e999", "1e39", "null", "true", '"2"')
        ),
        ('{"inputs": [[1, 2]], "reward": [1, 2]}', 400, "2 values for 1 rows"),
        (json.dumps({"inputs": [[1, 2]] * 1001}), 413, "at most 1,000"),
        (" " * 2**21, 413, "over 1 MiB"),
    ]:
        answer = service.call("serve", {"requestContext": {}, "body": body})
        assert answer["status"] == status and words in answer["message"], body[:50]

    capsys.readouterr()
    rows, actions = tank_rows(1), []
    for row in rows:
        told = {"episode_id": "A\nB", "time_step": row["step"], "reward": row["step"] or None}
        actions += service.call("serve", {"inputs": [[row["level"], row["target"]]]} | told)[
            "action_recommendation_mean"
        ]
    check = "CWL CONTROL MESSAGE: Checking health of destination Firehose.\n"
    (service.folder / "decisions").mkdir()
    (service.folder / "decisions/1").write_text(check)
    (service.folder / "decisions/2").write_text(check + capsys.readouterr().out)
    keys = ["path=decisions", "episode=episode_id", "time=time_step", "reward_row=next"]
    data = read(service.folder / "job.toml", *(f"logs.{key}" for key in keys)).transitions
    assert (data.state[:, 0].tolist(), data.action.tolist()) == ([row["level"] for row in rows[:-1]], actions[:-1])
    assert data.reward.tolist() == list(range(1, 20))


def test_submit_shows_its_cost_then_starts_and_status_fetches_the_report(service):
    job, before = service.folder / "job.toml", service.local.s3.list_objects_v2(Bucket=BUCKET)["KeyCount"]
    job.write_text(TANK_JOB + "[tune]\nconservative_weight = [1, 2]")
    shown = command("submit", job, "--dry-run", "--set", "train.training_iterations=7")
    request = json.JSONDecoder().raw_decode(shown)[0]
    assert request["TrainingJobDefinition"]["StaticHyperParameters"]["training_iterations"] == "7"
    assert "at most 4.48 instance-hours" in shown  # Two trials of 122 minutes, and a closing job of 25.
    assert (service.local.tuning_jobs(), service.local.s3.list_objects_v2(Bucket=BUCKET)["KeyCount"]) == (0, before)

    name = command("submit", job, "--set", "train.training_iterations=7").split()[-1]
    assert name == request["HyperParameterTuningJobName"]
    # A person's own job is never approved without a person.
    assert service.call("promote", comparison_ended(service.compare(name))) == {name: "version 1 waits for approval"}
    uploaded = service.folder / f"trials/{name}-001/input/data/train/logs.csv"
    assert uploaded.read_bytes() == (service.folder / "logs.csv").read_bytes()
    shown = command("status", "--out", service.folder / "fetched")
    assert "2 of 2 trials have ended" in shown and "Against the logged controller: better" in shown
    assert (service.folder / "fetched/report.html").read_text() == f"{name}-compare"
    assert "no tuning job" in refusal(command, "status", "offline-rl-none")
    service.local.set_status(1, "Approved")
    assert ['"model"' in command("submit", job, "--dry-run", *flag) for flag in ([], ["--cold"])] == [True, False]


def test_no_role_reaches_beyond_its_job():
    logs, group = f"arn:aws:s3:::{BUCKET}/logs/a", f"arn:aws:sagemaker:us-east-1:123456789012:model-package/{BUCKET}/1"
    for function in ("LaunchFunction", "PromoteFunction", "ServeFunction"):
        assert not allows(function, "s3:PutObject", logs) and not allows(
            function, "sagemaker:UpdateModelPackage", group
        )
    assert not allows("ServeFunction", "s3:GetObject", logs)
    assert not allows("ServeFunction", "s3:PutObject", f"arn:aws:s3:::{BUCKET}/runs/approvals.json")
    assert template()["Resources"]["ServeFunction"]["Properties"]["FunctionUrlConfig"] == {"AuthType": "AWS_IAM"}


def test_the_template_takes_only_a_patience_that_sagemaker_does():
    pattern = template()["Parameters"]["TuningPatience"]["AllowedPattern"]
    assert [trials for trials in range(1000) if re.fullmatch(pattern, str(trials))] == [0, *range(3, 751)]


def test_the_templates_rules_take_the_events_that_promotion_needs():
    def fits(pattern, value):
        if isinstance(pattern, dict):
            return all(key in value and fits(part, value[key]) for key, part in pattern.items())
        return any(
            value == each if isinstance(each, str) else value.startswith(resolved(each["prefix"])) for each in pattern
        )

    events = template()["Resources"]["PromoteFunction"]["Properties"]["Events"].values()
    patterns = [event["Properties"]["Pattern"] for event in events if event["Type"] == "EventBridgeRule"]
    of_a_trial = state_change("Training Job", TrainingJobName="offline-rl-20-iter-a-001", TrainingJobStatus="Completed")
    sent = [
        tuning_ended("offline-rl-20-iter-a"),
        comparison_ended("offline-rl-20-iter-a"),
        APPROVAL_CHANGED,
        of_a_trial,
        state_change("Model Package", ModelPackageGroupName=f"{BUCKET}-oven"),
        state_change("Training Job", TrainingJobName="someone-elses", TrainingJobStatus="Completed"),
    ]
    assert [sum(fits(pattern, event) for pattern in patterns) for event in sent] == [1, 1, 1, 1, 1, 0]


@pytest.mark.slow
def test_a_caller_can_pin_a_version_and_a_throttled_cold_start_serves_no_older_one(service):
    assert [service.cycle(), service.cycle(), service.cycle(versus="worse")][1] == "version 2 is approved"
    service.faults = {"DescribeModelPackage": "ThrottlingException"}
    assert service.call("serve", REQUEST)["status"] == 503
    service.faults = {}
    assert [service.call("serve", REQUEST | {"policy_version": n}).get("policy_version") for n in (None, 1)] == [2, 1]
    assert service.call("serve", REQUEST | {"policy_version": 3})["status"] == 400


def test_the_tuner_stops_once_it_has_converged_and_status_gives_the_bill(service, monkeypatch):
    monkeypatch.setenv("MAX_TUNING_JOBS", "20")
    monkeypatch.setenv("INSTANCE_PRICE_PER_HOUR", "3600")
    name = service.compare(service.start(best=2))
    shown = command("status")
    assert "6 of 20 trials have ended" in shown
    jobs = [f"{name}-{part}" for part in ("compare", "001", "002", "003", "004", "005", "006")]
    described = [service.local.sagemaker.describe_training_job(TrainingJobName=job) for job in jobs]
    assert f"or {sum(job['BillableTimeInSeconds'] for job in described)}.00 at 3600 an hour" in shown
    closing = described[0]
    assert closing["StoppingCondition"] == {"MaxRuntimeInSeconds": 23 * 60}
    assert closing["CheckpointConfig"]["S3Uri"].endswith(f"checkpoints/{name}-compare/")
    winners = [channel["DataSource"]["S3DataSource"]["S3Uri"] for channel in closing["InputDataConfig"][-3:]]
    assert [uri.split("/")[-3][-1] for uri in winners] == ["2", "1", "3"]
