"""`recurra stream` on many series: batches give what single lines do, and the journal loses nothing."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from samples import frame, seasonal

import recurra as rc
from recurra.runtime.serving import serve

pytestmark = pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
IDS = ["a b", "7", "007", "total"]
DAYS = pd.date_range("2020", periods=60)


def history(ids, steps=30):
    return pd.concat(frame(seasonal(steps, seed=i), id).assign(ds=DAYS[:steps]) for i, id in enumerate(ids))


@pytest.fixture(scope="module")
def model():
    return rc.SeasonalNaive(2, 7).fit(history(IDS))


class Source:
    """Gives one of these blocks at each read. The process is killed, in effect, when they run out."""

    def __init__(self, blocks, killed=False):
        self.blocks, self.killed = iter(blocks), killed

    def read1(self, _):
        if (block := next(self.blocks, None)) is None and self.killed:
            raise KeyboardInterrupt
        return (block or "").encode()


def served(model, blocks, state=None, killed=False):
    answers, notes = [], []
    try:
        serve(model, Source(blocks, killed), answers.append, notes.append, state)
    except KeyboardInterrupt:
        assert killed
    return answers, notes


def line(id, day, y=1.0):
    return json.dumps({"unique_id": id, "ds": str(DAYS[day].date()), "y": y}) + "\n"


@settings(max_examples=10, phases=[Phase.generate])
@given(
    st.booleans(),
    st.lists(
        st.tuples(
            st.sampled_from([*IDS, 7, "a\N{NO-BREAK SPACE}b", "new", ""]),
            st.sampled_from([*DAYS[29:34].astype(str), "not a day", ""]),
            st.sampled_from([1.5, 2, 3, 4, None, "closed"]),
        ),
        min_size=2,
        max_size=12,
    ),
)
def test_a_batch_gives_the_answers_and_errors_of_its_lines_one_by_one(model, as_json, rows):
    table = pd.DataFrame(rows, columns=["unique_id", "ds", "y"], dtype=object)
    lines = (table.to_json(orient="records", lines=True) if as_json else table.to_csv(index=False)).splitlines(True)
    (together, notes), (alone, lone_notes) = served(model, ["".join(lines)]), served(model, lines)
    assert "".join(together) == "".join(alone)
    assert [note for note in notes if "Error" in note] == [note for note in lone_notes if "Error" in note]


def test_a_batch_takes_one_call_for_each_step_and_a_last_bad_line_is_no_footer(model, monkeypatch):
    stream, calls = type(model.stream()), []
    feed = stream.feed
    monkeypatch.setattr(stream, "feed", lambda self, rows, **_: calls.append(len(rows.cells)) or feed(self, rows))
    lines = [line(id, day) for id in IDS for day in (30, 31, 32)]
    (answers,), notes = served(model, ["".join(lines) + '{"unique_id": "z", "ds": "see the note", "y": 1}\n'])
    assert calls == [5, 1, 4, 4]
    assert [json.loads(answer)["series"] for answer in answers.splitlines()] == list(np.repeat(IDS, 6))
    assert [note[:15] for note in notes] == ["Error in row 13"]


def test_several_id_columns_and_times_of_day():
    hours = pd.date_range("2020", periods=26, freq="h")
    rows = pd.DataFrame(
        [(store, "x/y", hour, store) for hour in hours for store in (2, 1)], columns=["s", "k", "t", "y"]
    )
    model = rc.Naive(1).fit(rc.Panel(rows[:44], time="t", target="y", id=["s", "k"]))
    lines = rows[44:].to_csv(index=False).splitlines(True)
    found = pd.read_csv(io.StringIO("".join(served(model, ["".join(lines[:3]), "".join(lines[3:5]), *lines[5:]])[0])))
    assert list(found.forecast) == [2, 1] * 4
    assert list(found.time[2:4]) == ["2020-01-02 00:00:00"] * 2


def test_what_a_line_writes_does_not_grow_with_the_ids(tmp_path):
    sizes = []
    for count in (3, 300):
        model, state = rc.SeasonalNaive(2, 7).fit(history([f"s{i}" for i in range(count)])), tmp_path / f"{count}"
        served(model, [line("s0", 30), line("s1", 30), line("s2", 30)], state, killed=True)
        sizes.append(state.with_suffix(".journal").stat().st_size)
        assert list(model.stream(resume=state).predict(["s0", "s1", "s2"]).time[::2]) == [DAYS[31]] * 3
    assert sizes[0] == sizes[1]


def test_no_answered_line_is_lost_to_a_kill_a_torn_write_or_compaction(model, tmp_path):
    state, journal = tmp_path / "s", tmp_path / "s.journal"
    lines = [line(id, day, day / 2) for day in range(30, 50) for id in ("7", "new")]

    def assert_holds(count):
        expected = model.stream()
        expected.update(list(map(json.loads, lines[:count])))
        pd.testing.assert_frame_equal(model.stream(resume=state).predict(), expected.predict())

    served(model, lines[:5], state, killed=True)
    assert_holds(5)
    journal.write_bytes(journal.read_bytes()[:-10])  # the last line was being written, and so was not answered
    assert_holds(4)
    served(model, lines[4:6], state, killed=True)
    stale, base = journal.read_bytes(), state.read_bytes()
    served(model, lines[6:38], state, killed=True)
    assert_holds(38)
    assert journal.stat().st_size < 20 * len(stale)  # it was compacted on the way
    served(model, lines[38:], state)
    assert not journal.exists()
    journal.write_bytes(stale)  # as if killed between writing the state and removing its journal
    assert_holds(40)

    state.write_bytes(base)
    journal.write_bytes(stale[:-3] + b"bad" + stale)
    with pytest.raises(rc.InputError, match=r"s\.journal is damaged"):
        model.stream(resume=state)


def test_a_mistyped_year_does_not_block_the_next_lines(run, model):
    model.save("m")
    run("stream m --state s", line("7", 30).replace("2020", "2021"))
    result = run("stream m --state s", line("7", 30) + line("7", 31))
    assert (result.code, "mistyped" in result.err) == (0, True)
    assert json.loads(result.out.splitlines()[-1])["time"] == str(DAYS[33].date())
