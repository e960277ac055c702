"""What version 0.1.0 let users name is still there. Adding passes; removing, renaming or demanding more fails."""

from public_interface import demands, promises
from support import ROOT

RELEASED = set((ROOT / "tests/stored/interface.txt").read_text().splitlines())


def test_every_released_name_parameter_flag_and_job_key_is_still_there():
    assert {line for line in RELEASED if not line.startswith("required ")} - set(promises()) == set()


def test_no_released_function_or_command_demands_more():
    released = {line.split()[1] for line in RELEASED if line.startswith(("function ", "command "))}
    assert {line for line in demands() if line.split()[1] in released} - RELEASED == set()
