"""Classifiers, regressors and streams that a release stored give the numbers that they gave then."""

import json

import numpy as np
import pytest
import stored_sequences as stored

import recurra as rc


def files(suffix):
    found = sorted(stored.FOLDER.glob(f"*/sequences/*.{suffix}"))
    return pytest.mark.parametrize("file", found, ids=lambda file: f"{file.parts[-3]}-{file.stem}")


def expected(file):
    return json.loads((file.parent / "outputs.json").read_text())[file.stem]


@files("recurra")
def test_a_model_gives_its_outputs_and_so_does_its_copy(file, tmp_path):
    rc.load(file).save(tmp_path / "copy")
    for model in (rc.load(file), rc.load(tmp_path / "copy")):
        np.testing.assert_allclose(stored.outputs(file.stem, model), expected(file), 1e-4, 1e-4)


@files("stream")
def test_a_stream_goes_on(file):
    model, cases = rc.load(file.with_suffix(".recurra")), stored.cases(file.stem)
    stream = model.stream(resume=file)
    if file.stem == "table":
        rows = stream.update(cases.groupby("id").tail(-stored.STOPS[0]))
        found = [rows[rows.id == name].filter(like="p_").to_numpy() for name in ("run0", "run1")]
    else:
        found = stream.update(
            [case[stop:] for case, stop in zip(cases, stored.STOPS, strict=False)], [0, 1], proba=True
        )
    for ours, theirs in zip(found, expected(file), strict=True):
        ours = ours[-20:] if model.output == "step" else ours
        np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), 1e-4, 1e-4)
