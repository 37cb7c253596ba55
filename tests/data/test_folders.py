"""Tables that are written as folders of Parquet files."""

import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import shop

import recurra as rc
from recurra.io import pieces
from recurra.io.notes import Listed, Note, Tally, merged

ROWS = shop(30)
BATCHES = [ROWS[:40], ROWS[40:50], ROWS[50:]]


@pytest.fixture(params=["local", "memory"])
def place(request, tmp_path):
    yield str(tmp_path / "out") if request.param == "local" else f"memory://{tmp_path.name}/out"
    fsspec.filesystem("memory").store.clear()


def names_in(place):
    system, path = fsspec.url_to_fs(place)
    return sorted(each.rpartition("/")[2] for each in system.ls(path, detail=False))


def test_a_result_takes_the_place_of_a_longer_one(place):
    assert rc.write(iter(BATCHES), place) == len(ROWS)
    pd.testing.assert_frame_equal(pd.read_parquet(place), ROWS)
    rc.write(pl.from_pandas(ROWS[:5]), place)
    assert names_in(place) == ["recurra-000000.parquet"]
    assert list(pd.read_parquet(place).y) == list(ROWS.y[:5])


def test_an_unfinished_folder_cannot_be_read(place):
    def batches():
        yield ROWS
        with pytest.raises(pa.ArrowInvalid):
            pd.read_parquet(place)
        with pytest.raises(rc.InputError, match="Cannot read"):
            rc.Panel(place)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rc.write(batches(), place)
    assert not fsspec.url_to_fs(place)[0].exists(place)


def test_an_earlier_result_is_whole_during_and_after_a_failed_job(place):
    def batches():
        yield ROWS[:5]
        assert len(pd.read_parquet(place)) == len(ROWS)
        raise rc.InputError("It fails.")

    rc.write(iter(BATCHES), place)
    with pytest.raises(rc.InputError, match="It fails"):
        rc.write(batches(), place)
    assert len(names_in(place)) == len(BATCHES)
    pd.testing.assert_frame_equal(pd.read_parquet(place), ROWS)


def test_a_folder_with_other_files_is_left_alone(place):
    with fsspec.open(f"{place}/part-0.parquet", "wb") as file:
        ROWS.to_parquet(file)
    with pytest.raises(rc.InputError, match=r"holds other files, such as part-0\.parquet"):
        rc.write(ROWS, place)
    assert names_in(place) == ["part-0.parquet"]


@pytest.mark.parametrize(
    ("source", "out"),
    [("in", "in/"), ("in", "in/more/"), ("*/*.parquet", "out/"), ("in/recurra-000000.parquet", "in/")],
)
def test_a_command_does_not_write_where_it_reads(run, source, out):
    rc.write(ROWS, "in")
    result = run(f"fill {source} --out {out}")
    assert (result.code, "overlaps the input" in result.err) == (2, True)
    assert names_in("in") == ["recurra-000000.parquet"]


def test_a_slash_asks_a_command_for_a_folder(run):
    ROWS.to_csv("a.csv", index=False)
    assert run("forecast a.csv --horizon 2 --model naive --out out/").code == 0
    assert list(pd.read_parquet("out").forecast) == list(ROWS.groupby("unique_id").y.last().repeat(2))


def test_a_schedulers_password_is_not_shown(run):
    result = run("fill a.csv --scheduler tcp://me:sesame@127.0.0.1:1")
    assert (result.code, "sesame" in result.err) == (2, False)


def test_notes_of_several_parts_are_joined():
    def part(names):
        return [Listed("Skipped {}", names), Tally("gaps", "Found ", len(names), "gap", "."), Note("far", names[0])]

    assert merged([*part("ab"), "Plain.", *part("bc"), "Plain."]) == [
        "Skipped 3 series: 'a', 'b', 'c'.",
        "Found 4 gaps.",
        "a",
        "Plain.",
    ]


@given(st.lists(st.integers(1, 400_000), min_size=1, max_size=30))
def test_runs_cover_everything_in_order_and_are_light(sizes):
    sizes = pd.Series(sizes).to_numpy()
    runs = pieces.runs_of(sizes)
    assert [at for run in runs for at in run] == list(range(len(sizes)))
    assert all(sizes[run[:-1]].sum() < pieces.ROWS_AT_ONCE for run in runs)


def test_a_pattern_is_no_folder():
    with pytest.raises(rc.InputError, match="it is a pattern"):
        rc.write(ROWS, "memory://out*")
