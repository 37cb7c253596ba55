"""Takes a stream through many single steps."""

import numpy as np
import pandas as pd


def rough(rows, start, negative=True):
    """The rows with gaps, a run of zeros, a spike and negative values from the day `start` on."""
    rows, day = rows.copy(), (rows.ds - start).dt.days
    rows.loc[day.isin([2, 3, 4, 30]) & (rows.unique_id != "b"), "y"] = np.nan
    rows.loc[day.between(10, 19), "y"] = 0
    rows.loc[day == 24, "y"] *= 20
    rows.loc[day.between(40, 44) & (rows.unique_id != "c"), "y"] *= -1 if negative else 1
    return rows


def assert_steps_equal_predict(model, data, first):
    """Check `step` from day `first` on, for one series and for two together.

    `predict` gets the same batches. In others, float32 rounds differently, which shows in a bound that lies near 0.
    """
    rows, pipeline = data.to_frame(), model.pipeline()
    days, horizon = rows.ds.unique(), model.horizon
    wide = {name: rows.pivot(index="unique_id", columns="ds", values=name).to_numpy() for name in rows.columns[2:]}
    stream, found = model.stream(data.until(days[first - 1])), {}
    for day in range(first, len(days) - horizon):
        for names, own in ((["a"], slice(1)), (["b", "c"], slice(1, 3))):
            now = {name: wide[name][own, day] for name in (*pipeline.targets, *pipeline.past, *pipeline.future)}
            ahead = {name: wide[name][own, day + 1 : day + 1 + horizon] for name in pipeline.future}
            found.setdefault(day, []).append(stream.step(now, names, ahead))
    for day in [day for day in found if not np.isnan(wide["y"][:, day]).any()][::-9]:
        expected = pd.concat(model.predict(data.until(days[day]).select(np.array(own))) for own in ([0], [1, 2]))
        np.testing.assert_allclose(np.concatenate(found[day]).reshape(-1, 5), expected.iloc[:, 3:-1], 1e-4, 1e-4)
    pd.testing.assert_frame_equal(stream.predict(), model.predict(data.until(days[max(found)])), rtol=1e-4, atol=1e-4)
