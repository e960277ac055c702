"""What an operator does: check a stack, stop a run, approve or reject a version, and keep many jobs in one stack."""

import json

import pytest

from scripted_service import REQUEST, command
from service import BUCKET, comparison_ended, scheduled, state_change, tuning_ended, wait_for
from support import TANK_JOB, read, refusal, tank_job, tank_rows, write_csv


def test_local_mode_takes_a_run_to_its_version_by_itself_and_the_printed_command_approves_it(by_itself):
    name = command("submit", by_itself.folder / "job.toml").split()[-1]
    assert wait_for(by_itself.versions) == {1: "PendingManualApproval"}
    told = wait_for(lambda: command("status", name).partition("To serve it: wakeline ")[2]).splitlines()[0]
    assert told == "approve 1 --local" and "Approved version 1" in command(*told.split()[:-1])
    assert by_itself.versions() == {1: "Approved"}
    assert "version 1 serves now" in (by_itself.folder / "server.log").read_text()


def test_a_worse_version_is_approved_and_the_last_one_rejected_only_by_force(service, monkeypatch):
    assert "no version yet" in refusal(command, "approve")
    service.cycle(), service.cycle(versus="worse")
    assert "does not wait" in refusal(command, "approve") and "no version 7" in refusal(command, "approve", 7)
    assert "worse than version 1" in refusal(command, "approve", 2)
    assert "the only approved one" in refusal(command, "reject", 1) and service.serving() == 1
    command("approve", 2, "--force")
    assert service.serving() == 2
    assert "Version 1 serves" in command("reject", 2) and service.serving() == 1
    assert "No policy serves" in command("reject", 1, "--force") and service.serving() is None


@pytest.mark.parametrize("part", ["001", "compare"])
def test_a_stopped_run_starts_and_registers_nothing_more(service, part):
    (service.folder / "hold").touch()
    name = service.start(**{part: "slow"})
    if part == "compare":
        service.local.finished(name)
        service.call("promote", tuning_ended(name))
    assert f"{name} was stopped" in command("stop")
    service.local.compared(name) if part == "compare" else service.local.finished(name)
    assert service.call("promote", scheduled("sweep")) == {name: "a run was stopped"}
    assert service.local.versions() == {} and command("stop", "--all") == "No run is going.\n"
    assert (service.folder / f"trials/{name}-compare").exists() == (part == "compare")


def test_a_tuner_that_is_stopped_to_be_judged_gives_a_version(service):
    (service.folder / "hold").touch()
    name = service.start(**{"002": "slow"})
    wait_for((service.folder / f"trials/{name}-002").exists)
    command("stop", name, "--judge")
    assert service.call("promote", comparison_ended(service.compare(name))) == {name: "version 1 is approved"}


def test_the_tuner_is_stopped_when_a_trial_finds_the_law_far_ahead(service, monkeypatch):
    monkeypatch.setenv("MAX_TUNING_JOBS", "12")
    (service.folder / "hold").touch()
    name = service.start(law=True, **{"002": "slow"})
    wait_for((service.folder / f"trials/{name}-002").exists)
    ended = state_change("Training Job", TrainingJobName=f"{name}-001")
    assert service.call("promote", ended) == {name: "stopping early"}
    assert sum(service.local.finished(name)["TrainingJobStatusCounters"].values()) == 2
    service.call("promote", comparison_ended(service.compare(name)))
    assert "stopped early. The law is far ahead." in service.local.told()[0]


def test_a_watch_starts_only_for_new_logs_and_waits_for_its_quota(service):
    service.cycle(plant=True)
    assert service.call("promote", {"watch": True}) == {"watch": "no new logs"}
    service.local.put("logs/fresh", b"rows"), service.local.told()
    service.faults = {"CreateTrainingJob": "ResourceLimitExceeded"}
    assert [service.call("promote", {"watch": True}) for _ in range(2)] == [{"watch": "waiting for a quota"}] * 2
    assert ["The limit is 1." in told for told in service.local.told()] == [True]
    service.faults = {}
    service.call("promote", scheduled("sweep"))
    wait_for(lambda: list(service.folder.glob("trials/*-watch")))
    assert service.call("promote", {"watch": True}) == {"watch": "no new logs"}


def test_named_jobs_take_turns_and_each_has_its_own_budget_versions_and_decisions(service, capsys, monkeypatch):
    monkeypatch.setenv("LAUNCH_FUNCTION", "launch")
    for name, own in (("001-Oven A", 'approval = "manual"'), ("002-kiln", "max_instance_hours = 1")):
        tank_job(service.folder / "survey/loops" / name, f"[service]\n{own}")
    tank_job(service.folder / "by-hand", "[service]\nretrain_days = 0")
    (service.folder / "hold").touch()
    service.script(all="slow")
    added = command("add", service.folder / "survey", service.folder / "by-hand/job.toml")
    assert [line.split()[1] for line in added.splitlines()] == ["oven-a.", "kiln.", "by-hand."]
    wait_for(service.local.tuning_jobs)
    assert service.call("launch", {"due": True}) == {"status": 200} and service.local.tuning_jobs() == 1
    (service.folder / "hold").unlink()

    for job, ending, minutes in (("oven-a", "waits for approval", 1440), ("kiln", "is approved", 33)):
        name = wait_for(lambda job=job: service.local.latest_run(job), 30)
        limits = service.local.finished(name)["HyperParameterTuningJobConfig"]["ResourceLimits"]
        assert limits["MaxRuntimeInSeconds"] == 60 * minutes
        assert service.call("promote", comparison_ended(service.compare(name))) == {name: f"version 1 {ending}"}
    assert service.call("launch", {"due": True}) == {"status": 200} and service.local.tuning_jobs() == 2
    assert [line.split()[:2] for line in command("jobs").splitlines()[1:]] == [
        ["by-hand", "none"],
        ["kiln", "version"],
        ["oven-a", "none"],
    ]
    statuses = [service.call("serve", REQUEST | {"job": job})["status"] for job in ("kiln", "oven-a", "other", None)]
    assert statuses == [200, 503, 404, 503]
    command("approve", "--job", "oven-a")

    capsys.readouterr()
    for job, level in (("kiln", 490), ("oven-a", 510)):
        for step in range(3):
            told = {"job": job, "episode_id": 1, "time_step": step, "reward": step}
            service.call("serve", {"inputs": [[level + step, 500]]} | told)
    (service.folder / "decisions.jsonl").write_text(capsys.readouterr().out)
    keys = ["path=decisions.jsonl", "episode=episode_id", "time=time_step", "reward_row=next", "decisions_of=kiln"]
    kept = read(service.folder / "job.toml", *(f"logs.{key}" for key in keys))
    assert kept.transitions.state[:, 0].tolist() == [490, 491]

    assert "Version 1 still serves" in command("remove", "kiln") and "kiln" not in command("jobs")
    assert service.call("serve", REQUEST | {"job": "kiln"})["status"] == 200
    assert 'Did you mean "oven-a"' in service.call("launch", {"job": "oven"})["message"]


def test_add_writes_nothing_unless_every_job_is_fit(service):
    good, bad = (tank_job(service.folder / name) for name in ("good", "bad"))
    bad.write_text(TANK_JOB.replace("level", "height"))
    assert 'no column "height"' in refusal(command, "add", good, bad)
    assert "--name" in refusal(command, "add", good, "--name", "Not fit")
    assert "both be named" in refusal(command, "add", good, tank_job(service.folder / "other/good"))
    assert not service.local.s3.list_objects_v2(Bucket=BUCKET, Prefix="jobs/named/")["KeyCount"]


def test_check_names_a_missing_column_and_then_starts_nothing(by_itself):
    assert "No trial was run" in command("check", "--no-trial")
    write_csv(
        by_itself.folder / "new.csv", [{k.replace("level", "depth"): v for k, v in r.items()} for r in tank_rows()]
    )
    by_itself.put("logs/logs.csv", (by_itself.folder / "new.csv").read_bytes())
    shown = command("check", catch=True)
    assert f"FAILED   Logs: s3://{BUCKET}/logs/logs.csv" in shown and 'no column "level"' in shown
    assert by_itself.tuning_jobs() == 0


@pytest.mark.slow
def test_check_fails_with_a_trials_reason_and_leaves_no_job(by_itself):
    (by_itself.folder / "script.json").write_text(json.dumps({"all": "failed"}))
    shown = command("check", catch=True)
    assert "FAILED   A tiny run" in shown and "The logs have no column level." in shown
    assert "check" not in command("jobs")
