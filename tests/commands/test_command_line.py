import json
import subprocess
import sys
import zipfile
from importlib.metadata import version

import pytest

from support import RUN_QUICKLY, STEPS, tank_job, tank_rows, wakeline
from wakeline.cli import main


def test_audit_counts_what_it_read(tmp_path):
    audit = json.loads(wakeline("audit", tank_job(tmp_path), "--json").stdout)
    assert (audit["episodes"], audit["transitions"]) == (40, 40 * (STEPS - 1))
    assert audit["mean_return"] == pytest.approx(sum(row["reward"] for row in tank_rows()) / 40)
    assert "Transitions  760" in wakeline("audit", tmp_path / "job.toml").stdout


def test_audit_still_counts_when_a_finding_is_fatal(tmp_path):
    done = wakeline("audit", tank_job(tmp_path), "--json", "--set", "actions.pump.max=7")
    audit = json.loads(done.stdout)
    assert (done.returncode, audit["episodes"], audit["findings"][0]["severity"]) == (2, 40, "fatal")


@pytest.mark.parametrize(
    ("command", "override", "words"),
    [
        ("tune", "logs.path=empty", "no logged rows"),
        ("train", "logs.path=header.csv", "no logged rows"),
        ("tune", 'logs.states=["levl"]', 'no column "levl". Did you mean "level"?'),
        ("train", "actions.pump.max=7", "outside the limits 0 to 7"),
        ("tune", "logs.path=escaping.zip", "outside its folder"),
        ("train", "actions.pump={ values = [0, 8] }", "outside the values 0, 8"),
        ("tune", "tune.minuts=1", 'Did you mean "minutes"?'),
    ],
)
def test_a_refusal_is_one_line_and_leaves_earlier_results_alone(
    tmp_path, capsys, monkeypatch, command, override, words
):
    job, out = tank_job(tmp_path, RUN_QUICKLY), tmp_path / "out"
    (tmp_path / "empty").mkdir()
    (tmp_path / "header.csv").write_text("run,step,level,target,pump,reward\n")
    with zipfile.ZipFile(tmp_path / "escaping.zip", "w") as archive:
        archive.writestr("../logs.csv", "")
    out.mkdir()
    (out / "policy.onnx").write_text("earlier")
    monkeypatch.setattr(sys, "argv", ["wakeline", command, str(job), "--out", str(out), "--set", override])
    with pytest.raises(SystemExit) as exited:
        main()
    printed = capsys.readouterr()
    assert (exited.value.code, printed.out, printed.err.count("\n")) == (2, "", 1), printed.err
    assert words in printed.err
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("policy.onnx", "earlier")]


def test_predict_warns_of_a_state_outside_the_log(trained):
    usual, mistyped = (wakeline("predict", trained / "out", "--state", state) for state in ("500,500", "5000,500"))
    assert usual.stderr == "" and '"level" is outside its logged range' in mistyped.stderr
    assert json.loads(mistyped.stdout).keys() == json.loads(usual.stdout).keys()


def test_the_version_is_the_packages():
    assert wakeline("--version").stdout == f"wakeline {version('wakeline')}\n"


def test_reading_logs_and_launching_import_no_torch_and_the_base_needs_no_extra(trained):
    code = f"""
import sys, wakeline, wakeline.cli
wakeline.read_logs(wakeline.load_job({str(trained / "job.toml")!r}))
assert not {{"torch", "boto3"}} & set(sys.modules)
import wakeline_core.aws.launch
assert not {{"torch", "sagemaker"}} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("wakeline.cli", "torch numpy pydantic duckdb"),
        ("wakeline.report.terminal", "torch matplotlib"),
        ("wakeline.policies.learners", "pydantic duckdb onnx torch._dynamo"),
        ("wakeline.compute.device", "pydantic duckdb onnx torch._dynamo"),
    ],
)
def test_help_and_the_learners_import_only_what_they_need(module, unwanted):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert module in loaded and not set(unwanted.split()) & set(loaded)
