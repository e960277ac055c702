import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from environments import without_wakeline
from support import ROOT, RUN_QUICKLY, result_in, tank_job
from wakeline_core.aws.bundle import RAY_REQUIREMENT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_outside_the_checkout_tunes_and_can_pack_the_bundle(tmp_path, source):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
        package = next(tmp_path.glob("*.whl"))
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    python = without_wakeline(tmp_path / "env")
    install = [python, "-m", "pip", "install", "--quiet", "--no-index", "--no-build-isolation", package]
    subprocess.run(install, check=True, cwd=tmp_path)

    job = tank_job(tmp_path, RUN_QUICKLY + "[tune]\ncandidates = 2")
    command = ["tune", job, "--out", "out"] if source == "wheel" else ["audit", job]  # Both hold the same files.
    subprocess.run([python.with_name("wakeline"), *command], check=True, cwd=tmp_path)
    assert source == "git" or len(result_in(tmp_path / "out")["candidates"]) == 2
    pack = "import sys; from wakeline_core.aws.bundle import source_bundle; sys.stdout.buffer.write(source_bundle())"
    bundle = subprocess.run([python, "-c", pack], check=True, cwd=tmp_path, capture_output=True).stdout
    names = subprocess.run(["tar", "-tz"], input=bundle, check=True, capture_output=True).stdout.decode().split()
    assert {"train.py", "requirements.txt", "wakeline/cloud/container/entry.py", "wakeline_core/job/spec.py"} <= set(
        names
    )


def test_the_bundles_requirements_are_pinned_within_what_the_project_declares():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (ROOT / "training_src/requirements.txt").read_text().splitlines()
    pinned = dict(line.split("==") for line in lines if line[0] != "#")
    wanted = {item.name.lower(): item.specifier for item in map(Requirement, declared)}
    assert all(version in wanted[name] for name, version in pinned.items() if name in wanted)
    assert RAY_REQUIREMENT in (ROOT / "training_src/Dockerfile").read_text()
