"""Tables as a client of `recurra serve` sends and reads them."""

import json

import numpy as np
import pandas as pd
from samples import frame, seasonal

DAYS = pd.date_range("2021-01-01", periods=400)


def hosts(count=3, steps=40):
    """Daily values, in the order of their times."""
    rows = pd.concat(frame(seasonal(steps, seed=i), f"h{i}").assign(ds=DAYS[:steps]) for i in range(count))
    return rows.sort_values("ds", kind="stable", ignore_index=True)


def records(table):
    table = table.assign(**{name: table[name].astype(str) for name in table.select_dtypes(["datetime", "datetimetz"])})
    return json.loads(table.to_json(orient="records", double_precision=15))


def body(table, **options):
    return {"rows": records(table), **options}


def assert_answers(response, expected):
    assert response.status_code == 200, response.text
    found, expected = pd.DataFrame(response.json()["rows"]), pd.DataFrame(records(expected))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4, atol=1e-4)


def refused(response):
    return [error["row"] for error in response.json()["errors"]]


def steps_of(case, **columns):
    """The rows of one `(time, channels)` array."""
    return pd.DataFrame({**columns, "time": np.arange(len(case)), "u": case[:, 0], "v": case[:, 1]})
