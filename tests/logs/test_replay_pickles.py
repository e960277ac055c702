import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import read, refusal
from wakeline import Refusal


def entries(count=12, first=0):
    """Episodes of four steps, and then of two."""
    states = np.arange(first, first + 4 * count + 4, dtype=np.float32).reshape(-1, 2, 2) / 8
    return [
        {
            "obs": np.asfortranarray(states[step]) if step % 2 else states[step].astype(">f8"),
            "action": np.int64(step % 3) if step % 2 else step % 3,
            "reward": np.float32(step / 4),
            "next_obs": states[step + 1] if step % 2 else states[step + 1].tolist(),
            "done": np.bool_(step % 6 in (3, 5)),
        }
        for step in range(count)
    ]


def job_for(folder, **files):
    (folder / "buffers").mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / f"buffers/{name}.p").write_bytes(content if isinstance(content, bytes) else pickle.dumps(content))
    (folder / "job.toml").write_text(
        '[logs]\npath = "buffers"\ntime_limit = false\n[actions]\naction = { values = [0, 1, 2] }'
    )
    return folder / "job.toml"


def as_numpy_1_wrote_it(content):
    """It names numpy.core. A frame's length would no longer fit, and frames are optional."""
    for part in (b"multiarray", b"numeric"):
        new, old = b"numpy._core." + part, b"numpy.core." + part
        content = content.replace(bytes([len(new)]) + new, bytes([len(old)]) + old).replace(new, old)
    return content[:2] + content[11:] if content[2:3] == pickle.FRAME else content


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("numpy_1", [False, True])
def test_buffers_load_exactly_and_in_order(tmp_path, protocol, numpy_1):
    written = [entries(), entries(first=100)]
    a, b = (pickle.dumps(part, protocol) for part in written)
    dataset = read(job_for(tmp_path, b=as_numpy_1_wrote_it(b) if numpy_1 else b, a=a))
    data, steps = dataset.transitions, [*written[0], *written[1]]
    for got, key in [(data.state, "obs"), (data.action, "action"), (data.reward, "reward"), (data.terminal, "done")]:
        assert got.reshape(24, -1).tolist() == [np.ravel(step[key]).tolist() for step in steps]
    assert data.next_state[0].tolist() == np.ravel(steps[0]["next_obs"]).tolist()
    assert dataset.steps.tolist() == [4, 2] * 4


def test_done_can_be_declared_a_time_limit_and_lists_can_follow_each_other(tmp_path):
    job = job_for(tmp_path, a=pickle.dumps(entries()) + pickle.dumps(entries(first=100)))
    assert read(job, "logs.time_limit=true").transitions.terminal.tolist() == ([False] * 5 + [True]) * 4


def test_a_pickle_that_would_create_a_file_is_refused_and_creates_none(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "marker"), "w")

    message = refusal(read, job_for(tmp_path, a=[entries()[0] | {"info": Marker()}]))
    assert "a.p" in message and "open" in message and not (tmp_path / "marker").exists()


def repeated(depth):
    return [0.0] if not depth else [repeated(depth - 1)] * 100


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"obs": np.array([None, 1])}, "not of numbers"),
        ({"obs": np.zeros(3)}, "entry 8: obs has 3 numbers"),
        ({"obs": repeated(8)}, "entry 8: obs is not a number"),
        ({"reward": "high"}, "entry 8: reward is not a number"),
        ({"reward": np.nan}, "entry 8: reward is not finite"),
        ({"done": 2}, "entry 8: done is neither"),
    ],
)
def test_a_bad_entry_is_named(tmp_path, change, words):
    steps = entries()
    steps[7] |= change
    message = refusal(read, job_for(tmp_path, a=entries(), b=steps))
    assert "b.p" in message and words in message


def test_a_missing_key_a_cut_file_and_an_undeclared_action_are_named(tmp_path):
    assert 'entry 1 has no "next_obs"' in refusal(read, job_for(tmp_path, a=[{"obs": 1, "action": 0, "reward": 0}]))
    assert "in about entry 12" in refusal(read, job_for(tmp_path, a=pickle.dumps(entries(), 3)[:-40]))
    assert "a.p, row 2" in refusal(read(job_for(tmp_path, a=entries()), "actions.action.values=[0, 2]").require_usable)


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_file_cut_anywhere_is_called_cut_short(tmp_path, protocol):
    content = pickle.dumps(entries(1), protocol)
    for end in range(3, len(content), 7):
        assert "a.p is a pickle that is cut short" in refusal(read, job_for(tmp_path, a=content[:end]))


@given(place=st.integers(2, 10_000), byte=st.integers(0, 255), protocol=st.sampled_from([2, 5]))
def test_a_damaged_byte_gives_a_dataset_or_a_refusal(tmp_path_factory, place, byte, protocol):
    content = bytearray(pickle.dumps(entries(4), protocol))
    content[2 + place % (len(content) - 2)] = byte
    try:
        assert read(job_for(tmp_path_factory.mktemp("damaged"), a=bytes(content))).rows <= 4
    except Refusal as error:
        assert "a.p" in str(error)
