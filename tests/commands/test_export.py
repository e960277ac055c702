"""The exported source, compiled or walked, against the ONNX file."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

from matiec import CompiledBlock
from structured_text import FunctionBlock
from support import ROOT, RUN_QUICKLY, refusal, tank_rows, wakeline, write_csv
from wakeline import Policy, export, load_job, train

pytestmark = pytest.mark.xdist_group("loop")
AWKWARD = "x */ #error *) ??/"


@pytest.fixture(scope="module")
def runs(tmp_path_factory, trained, loop_run):
    folder = tmp_path_factory.mktemp("exports")
    rows = [row | {AWKWARD: "ab"[row["run"] % 2], "fan": row["step"] // 5 % 2} for row in tank_rows()]
    write_csv(folder / "logs.csv", rows)
    logs = f'[logs]\npath = "logs.csv"\nstates = ["level"]\nepisode = "run"\ncategories."{AWKWARD}" = ["a", "b"]\n'
    actions = "[actions]\npump = { min = 0, max = 8 }\nfan = { values = [0, 1], min_hold = 3 }"
    (folder / "job.toml").write_text(logs + actions + RUN_QUICKLY)
    train(load_job(folder / "job.toml", ["train.hidden_units=6"]), folder / "mixed")
    stored = {name: ROOT / "tests/stored" / name for name in ("discrete", "history")}
    return {"law": loop_run, "mixed": folder / "mixed", "cql": trained / "out", **stored}


def vectors_of(run, folder):
    """States, last actions, actions and in_range."""
    info, table = Policy(run).info, np.loadtxt(folder / "vectors.csv", np.float32, delimiter=",", skiprows=1)
    ends = np.cumsum([len(info.states), len(info.actions) * info.has_memory, len(info.actions)])
    return np.split(table[:, 1:], ends, axis=1)


@pytest.mark.parametrize("kind", ["law", "mixed", "cql", "discrete", "history"])
def test_the_c_compiles_with_no_library_and_gives_the_files_actions(runs, tmp_path, kind):
    export(runs[kind], "c", tmp_path, force=True)
    flags = "-std=c99 -Wall -Wextra -pedantic -Werror -O1 -ffreestanding -fno-stack-protector -nostdlib -shared -fPIC"
    subprocess.run(["cc", *flags.split(), "-Wl,--no-undefined", "policy.c", "-o", "p.so"], cwd=tmp_path, check=True)
    step, controller = ctypes.CDLL(str(tmp_path / "p.so")).policy_step_checked, Policy(runs[kind]).controller()
    memory, vectors = np.zeros(1000, np.float32), vectors_of(runs[kind], tmp_path)
    assert len(vectors[0]) == 300 and np.ptp(vectors[2], axis=0).any()
    for number, (state, last_action, expected, in_range) in enumerate(zip(*vectors, strict=True)):
        action = np.zeros_like(expected)
        assert (
            step(
                *(part.copy().ctypes if part is state else part.ctypes for part in (state, last_action, memory, action))
            )
            == in_range
        ), number
        assert action == pytest.approx(expected, abs=1e-3)
        assert controller.step(state, last_action if len(last_action) else None) == pytest.approx(expected, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["law", "mixed"])
def test_the_structured_text_gives_the_test_vectors(runs, tmp_path, kind):
    export(runs[kind], "st", tmp_path, force=True)
    block = FunctionBlock((tmp_path / "policy.st").read_text())
    for state, last_action, expected, in_range in list(zip(*vectors_of(runs[kind], tmp_path), strict=True))[
        : 210 if kind == "law" else 50
    ]:
        outputs = block(state=state, last_action=last_action)
        assert outputs["next_action"] == pytest.approx(expected, abs=1e-3) and outputs["in_range"] == in_range


@pytest.mark.parametrize("kind", ["law", "mixed", "cql", "discrete", "history"])
def test_the_structured_text_compiles_and_gives_the_test_vectors(runs, tmp_path, kind):
    export(runs[kind], "st", tmp_path, force=True)
    text, vectors = (tmp_path / "policy.st").read_text(), vectors_of(runs[kind], tmp_path)
    assert " 0 TO 0 " not in text
    block = CompiledBlock(text, tmp_path, vectors[2].shape[1])
    for state, last_action, expected, in_range in zip(*vectors, strict=True):
        outputs = block(state, last_action)
        assert outputs["next_action"] == pytest.approx(expected, abs=1e-3) and outputs["in_range"] == in_range
    assert not block(np.nan * state, last_action)["in_range"]


@pytest.mark.slow
def test_a_block_that_a_compiler_has_spoiled_says_so_and_holds(runs, tmp_path):
    export(runs["law"], "st", tmp_path)
    text = (tmp_path / "policy.st").read_text()
    block = FunctionBlock(re.sub(r"(t\[[^=]+:= t[^;]+) \+ (\w+\[[^;]+\* k)", r"\1 - \2", text))
    for _ in range(2):
        outputs = block(state=[49, 50], last_action=[37])
        assert (outputs["self_test_passed"], outputs["in_range"], *outputs["next_action"]) == (False, False, 37)


@pytest.mark.parametrize("kind", ["cql", "discrete"])
def test_with_no_memory_a_reading_that_is_no_number_is_not_in_range(runs, tmp_path, kind):
    export(runs[kind], "c", tmp_path, force=True)
    subprocess.run(["cc", "-shared", "-fPIC", "policy.c", "-o", "p.so"], cwd=tmp_path, check=True)
    step, action = ctypes.CDLL(str(tmp_path / "p.so")).policy_step_checked, np.zeros(1, np.float32)
    for level, in_range in ((500, 1), (np.nan, 0), (np.inf, 0)):
        assert step(np.float32([level, 500]).ctypes, None, None, action.ctypes) == in_range
        assert 0 <= action[0] <= 8


def test_only_the_file_that_was_judged_better_is_exported_unless_it_is_forced(runs, tmp_path):
    assert wakeline("export", runs["cql"], "--to", "c", "--out", tmp_path / "c").returncode == 0
    assert "is cannot_tell" in refusal(export, runs["mixed"], "c", tmp_path / "refused")
    shutil.copy(runs["cql"] / "result.json", tmp_path)
    shutil.copy(runs["law"] / "policy.onnx", tmp_path)
    assert "has no verdict" in refusal(export, tmp_path, "c", tmp_path / "refused")
    assert "ONNX runtime" in refusal(export, ROOT / "tests/stored/recurrent", "c", tmp_path / "refused", force=True)
    assert not (tmp_path / "refused").exists()
