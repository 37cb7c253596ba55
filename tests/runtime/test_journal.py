"""A journal gives back every change that it confirmed, or says that it is damaged."""

import shutil

import pandas as pd
import pytest
import stored_models
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import frame, seasonal

import recurra as rc
from recurra.store import journal, storage
from recurra.store.journal import Journal, journal_of

ROWS = frame(seasonal(400)).assign(ds=pd.date_range("2021", periods=400))


@pytest.fixture(scope="module")
def model():
    return rc.Mean(2).fit(ROWS[:140])


@pytest.fixture
def short(tmp_path):
    """A state, and the bytes of a journal of three small entries."""
    kept = Journal(tmp_path / "state", lambda file: storage.write(file, "stream", {}))
    for number in range(4):
        kept.record({"number": number})
    return tmp_path / "state", journal_of(tmp_path / "state").read_bytes()


def numbers(state, data):
    journal_of(state).write_bytes(data)
    return [entry["number"] for entry in journal.entries(state, storage.checksum(state))]


def test_no_flipped_bit_loses_an_entry_unsaid(short):
    state, data = short
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        try:
            found = numbers(state, flipped)
        except rc.InputError as error:
            found = "damaged" in str(error)
        assert found in (True, [1, 2, 3])


@pytest.mark.parametrize("zeros", [0, 500])
def test_a_write_that_was_cut_short_anywhere_leaves_the_earlier_entries(short, zeros):
    state, data = short
    counts = [len(numbers(state, data[:end] + bytes(zeros))) for end in range(len(data) + 1)]
    assert counts == sorted(counts)
    assert counts[-2:] == [2, 3]


@pytest.mark.filterwarnings("ignore::recurra.DataWarning")
@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.sampled_from("ab"), st.sampled_from([-30, -1, 0, 0, 20, 365]), st.integers(1, 40)), max_size=9
    )
)
def test_a_stream_resumes_from_its_journal_and_can_go_on_revising(model, tmp_path_factory, sends):
    state = tmp_path_factory.mktemp("journal") / "state"
    stream = model.stream()
    kept = Journal(state, stream.save)
    kept.record(stream.changes())
    due = {"a": 140, "b": 140}
    for name, offset, count in sends:
        first = due[name] + offset
        rows = ROWS[:count].assign(unique_id=name, ds=ROWS.ds + pd.Timedelta(days=first))
        due[name] = max(due[name], first + count)
        stream.feed(rows, revise=True)
        kept.record(stream.changes())
    resumed = model.stream(resume=state)
    pd.testing.assert_frame_equal(resumed.predict(), stream.predict())
    assert resumed.contents()["before_jump"].keys() == stream.contents()["before_jump"].keys()
    correction = ROWS[:1].assign(ds=ROWS.ds + pd.Timedelta(days=due["a"] - 100))
    pd.testing.assert_frame_equal(*(each.update(correction, revise=True) for each in (resumed, stream)))


def test_after_a_failed_write_the_whole_state_is_written(model, tmp_path):
    stream = model.stream()
    kept = Journal(tmp_path / "state", stream.save)
    kept.record(stream.changes())
    stream.feed(ROWS[140:141])
    journal_of(tmp_path / "state").mkdir()
    with pytest.raises(rc.InputError, match="Cannot write"):
        kept.record(stream.changes())
    journal_of(tmp_path / "state").rmdir()
    kept.record(stream.changes())
    assert model.stream(resume=tmp_path / "state").predict().equals(stream.predict())


def test_a_journal_of_version_0_2_is_read_and_its_mistyped_row_is_undone(tmp_path):
    shutil.copytree(stored_models.FOLDER / "2" / "journal", tmp_path, dirs_exist_ok=True)
    stream = rc.load(tmp_path / "naive.recurra").stream(resume=tmp_path / "naive.stream")
    assert stream.predict()[["time", "forecast"]].to_numpy().tolist() == [[pd.Timestamp("2022-01-09"), 99]]
    with pytest.warns(rc.DataWarning, match="mistyped"):
        found = stream.update({"unique_id": "a", "ds": "2021-01-08", "y": 8})
    assert found.time[0] == pd.Timestamp("2021-01-09")
