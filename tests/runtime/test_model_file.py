"""Model files: old ones open, bad ones are refused, and a failed save loses nothing."""

import json
import pickle
import resource
import subprocess
import sys
from dataclasses import make_dataclass

import holidays
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import stored_forecasters
import stored_models
import torch
from forecasters import own_module
from hypothesis import given
from hypothesis import strategies as st
from onnx_runs import Runner
from samples import frame, quick, seasonal

import recurra as rc
from recurra.store import records, storage
from recurra.store.records import Record

STORED = sorted(stored_models.FOLDER.glob("*/*.recurra"))
FORECASTER = stored_models.FOLDER / "1" / "forecaster.recurra"


def expected(file):
    return json.loads((file.parent / "outputs.json").read_text())[file.stem]


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_stored_file_gives_its_stored_outputs(file):
    found = stored_models.outputs(file.stem, rc.load(file))
    assert found == expected(file) if file.stem == "decoder" else np.allclose(found, expected(file), 1e-4, 1e-4)


@pytest.mark.parametrize("folder", sorted(stored_models.FOLDER.iterdir()), ids=lambda folder: folder.name)
def test_stored_streams_go_on(folder):
    rows, file = stored_models.series(), folder / "forecaster.recurra"
    for stream in (rc.load(file).stream(resume=folder / "forecaster.stream"), rc.load(file).stream()):
        np.testing.assert_allclose(stream.update(rows[rows.ds > "2021-02-25"]).iloc[:, 3:8], expected(file), 1e-4)
    stream = rc.load(file := folder / "classifier.recurra").stream(resume=folder / "classifier.stream")
    found = stream.update(stored_models.cases("")[0][5:], proba=True)
    np.testing.assert_allclose(found, expected(file)[:2], atol=1e-4)


@pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
@pytest.mark.parametrize(
    "file",
    sorted(stored_models.FOLDER.glob("*/forecasters/*.recurra")),
    ids=lambda file: file.stem,
)
def test_every_kind_of_stored_forecaster_and_its_stream_keep_their_numbers(file, tmp_path):
    module = stored_forecasters.own_module if file.stem == "own_module" else None
    rc.load(file, module).save(tmp_path / "again")  # in today's format, it must still take the old stream
    found = stored_forecasters.outputs(rc.load(tmp_path / "again", module), file.with_suffix(".stream"))
    assert found.keys() == expected(file).keys()
    for name, values in expected(file).items():
        # The bounds that format 1 drew by dropout changed with the other series present, so they were never fixed.
        columns = slice(1 if file.stem == "dropout" else None)
        np.testing.assert_allclose(
            np.array(found[name])[:, columns], np.array(values)[:, columns], 1e-4, 1e-4, err_msg=name
        )


@pytest.mark.parametrize("written", ["Cafe\u0301", "North\u00a0East"])
def test_a_stream_goes_on_with_a_name_that_format_1_kept_as_it_was_written(written, tmp_path):
    model = rc.SeasonalNaive(2, season=3).fit(frame([1, 2, 3, 4, 5, 6], "a"))
    contents = model.stream().contents() | {"series": [written]}
    storage.write(tmp_path / "s", "stream", {"model": model.identity(), "contents": contents})
    table = model.stream(resume=tmp_path / "s").update(frame([1, 2, 3, 4, 5, 6, 7], written).tail(1))
    assert list(table.forecast) == [5, 6]


def test_a_format_1_model_of_logarithms_still_exports(tmp_path):
    model, rows = (
        rc.load(stored_models.FOLDER / "1" / "forecasters" / "blend_of_logs.recurra"),
        stored_forecasters.rows(),
    )
    rc.export_onnx(model, tmp_path / "m.onnx")
    own = rows[rows.unique_id == "a"]
    days = [[day + pd.Timedelta(days=shift) in holidays.US() for shift in (0, -1, 1)] for day in own.ds]
    inputs = {f"target.{name}": own[name].to_numpy()[None, :-4] for name in ("y", "visits")}
    inputs |= {f"future.{name}": own[name].to_numpy()[None] for name in ("promo", "price")}
    inputs |= {f"static.{name}": own[name].to_numpy()[:1] for name in ("kind", "area")}
    inputs |= {"time": own.ds.to_numpy("datetime64[us]").astype(np.int64)[None], "holidays": np.float32([days])}
    found = Runner(tmp_path / "m.onnx", 1)(inputs)["forecast"]
    np.testing.assert_allclose(found.ravel(), model.predict(own).forecast, 1e-4)


class Trap:
    def __reduce__(self):
        return print, ("code was run",)


def relabelled(**changes):
    with safetensors.safe_open(FORECASTER, "pt") as file:
        return safetensors.torch.save(safetensors.torch.load_file(FORECASTER), file.metadata() | changes)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda raw: b"", "not a Recurra model file"),
        (lambda raw: raw[:-100], "damaged or cut short"),
        (lambda raw: raw[:-100] + bytes([raw[-100] ^ 1]) + raw[-99:], "checksum"),
        (lambda raw: (2**60).to_bytes(8, "little") + raw[8:], "not a Recurra model file"),
        (lambda raw: pickle.dumps(Trap()), "not a Recurra model file"),
        (lambda raw: safetensors.torch.save({"w": torch.ones(2)}), "another program's"),
        (lambda raw: relabelled(version="99"), "version 99.*upgrade"),
        (lambda raw: relabelled(kind="stream"), "a Recurra stream file, not a model"),
    ],
)
def test_a_bad_file_is_refused_by_name(make, message, tmp_path, capsys):
    (tmp_path / "bad.recurra").write_bytes(make(FORECASTER.read_bytes()))
    with pytest.raises(rc.InputError, match=rf"bad\.recurra.*{message}"):
        rc.load(tmp_path / "bad.recurra")
    assert not capsys.readouterr().out


@given(st.integers(0, 10**9), st.integers(1, 255))
def test_no_changed_byte_goes_unnoticed(tmp_path_factory, place, change):
    raw, file = bytearray(FORECASTER.read_bytes()), tmp_path_factory.getbasetemp() / "flipped"
    raw[place % len(raw)] ^= change
    file.write_bytes(raw)
    with pytest.raises(rc.InputError, match="flipped"):
        rc.load(file)


def network(content):
    return content["fitted"]["predictor"].fields["main"].fields


@pytest.mark.parametrize(
    "change",
    [
        lambda content: network(content)["specification"].fields.update(hidden=10**9),
        lambda content: network(content)["specification"].fields.update(layers=10**12),
        lambda content: content["estimator"].fields.update(horizon=10**12),
        lambda content: network(content)["layout"].fields.update(members=10**9),
        lambda content: network(content)["layout"].fields.update(hidden=10**8),
        lambda content: network(content)["rules"].fields["encoding"].fields.update(lags=10**9),
        lambda content: content.update(estimator=Record("os.system", {})),
    ],
)
def test_whatever_sizes_a_sound_file_claims_it_is_refused(change, tmp_path):
    change(content := storage.read(FORECASTER, "model"))
    storage.write(tmp_path / "huge", "model", content)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with pytest.raises(rc.InputError, match=r"Cannot load .*huge"):
        rc.load(tmp_path / "huge")
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000


def test_your_own_module_is_passed_to_load(tmp_path):
    quick(2, own_module).fit(frame(seasonal(60))).save(tmp_path / "m")
    for network, message in ((None, "own module, own_module. Pass"), (lambda n: torch.nn.Linear(n, 9), "do not fit")):
        with pytest.raises(rc.InputError, match=message):
            rc.load(tmp_path / "m", network)


def test_it_holds_no_path_and_if_asked_no_observation(tmp_path):
    rows = frame([*seasonal(60), 1234.5678])
    rows.to_csv(tmp_path / "private.csv")
    model = rc.Naive(2).fit(tmp_path / "private.csv")
    for recent in (True, False):
        model.save(tmp_path / "m", recent=recent)
        assert (np.float64(1234.5678).tobytes() in (tmp_path / "m").read_bytes()) == recent
        assert b"private" not in (tmp_path / "m").read_bytes()
    with pytest.raises(rc.InputError, match=r"predict\(data\)"):
        rc.load(tmp_path / "m").predict()


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_a_whole_file(tmp_path):
    script = f"""
import os, signal, time, recurra as rc
model = rc.load({str(FORECASTER)!r})
model.save("m")
for i in range(40):
    if not (child := os.fork()):
        while True:
            model.save("m")
    time.sleep(0.01 + 0.00037 * i)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    assert rc.load("m").predict().equals(model.predict())
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, env={"OMP_NUM_THREADS": "1"})


def test_a_full_disk_leaves_the_earlier_file(tmp_path):
    rc.Naive(2).fit(frame([1, 2, 3])).save(file := tmp_path / "m")
    model, before, limits = rc.load(FORECASTER), file.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        with pytest.raises(rc.InputError, match="Cannot write"):
            model.save(file)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], before)


def test_a_model_of_one_value_saves(tmp_path):
    rc.Naive(1).fit(frame([3])).save(tmp_path / "m")
    assert rc.load(tmp_path / "m").stream().step(5)[0, 0, 0, 0] == 5


def test_a_type_can_be_renamed_and_gain_a_field(tmp_path):
    def release(name, fields, **renamed):
        records._TYPES.pop("point", None)
        return records.stored("point", **renamed)(make_dataclass(name, fields))

    storage.write(tmp_path / "m", "model", [release("Spot", ["size"])(3)])
    newer = release("Point", ["scale", ("weight", float, 1.0)], scale="size")
    assert records.built(storage.read(tmp_path / "m", "model")) == [newer(3, 1.0)]
