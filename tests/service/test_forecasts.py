"""`recurra serve` with a forecaster."""

import asyncio
import json

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from samples import SHOP_ROLES, frame, quick, seasonal, shop
from served import DAYS, assert_answers, body, hosts, records, refused

import recurra as rc
from recurra.runtime.service import rounds
from recurra.runtime.service.service import Service
from recurra.runtime.web.app import make_app
from recurra.store.journal import journal_of

pytestmark = pytest.mark.filterwarnings("ignore::recurra.FallbackWarning")
ROWS = hosts()
FITTED = 90


@pytest.fixture(scope="module")
def model():
    return rc.Mean(2).fit(ROWS[:FITTED])


def metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}


def test_predict_gives_the_librarys_table_and_keeps_nothing(model, client_of):
    client = client_of(model)
    options = {"horizon": 1, "levels": [50], "quantiles": [0.9], "origin": "2021-02-05"}
    assert_answers(client.post("/predict", json=body(ROWS, **options)), model.predict(ROWS, **options))
    assert_answers(client.post("/predict", json=body(ROWS[FITTED:])), model.predict(ROWS))
    assert_answers(client.get("/forecast"), model.predict())


def test_future_values_come_as_a_table_of_their_own_or_as_rows_without_a_target(client_of):
    rows = shop(60, ahead=3)
    model = quick(3).fit(rc.Panel(rows[rows.ds <= "2020-02-20"], **SHOP_ROLES))
    client, expected = client_of(model), model.predict(rows)
    history, plan = rows.dropna(), rows[rows.y.isna()][["unique_id", "ds", "promo", "price"]]
    for future in (records(plan), body(plan)):
        assert_answers(client.post("/predict", json=body(history, future=future)), expected)
    new = history[history.ds > "2020-02-20"]
    waiting = client.post("/observations", json=body(new)).json()
    assert (waiting["rows"], waiting["notes"]) == ([], [rounds.WAITING])
    assert client.get("/forecast?series=a").status_code == 409
    assert_answers(client.post("/observations", json=body(plan)), expected)
    both = {"rows": records(new) + records(plan)}
    assert_answers(client_of(model).post("/observations", json=both), expected)


def test_observations_in_any_order_are_answered_once_for_each_series(model, client_of):
    client = client_of(model)
    assert_answers(client.post("/observations", json=body(ROWS[FITTED:][::-1])), model.predict(ROWS))
    assert_answers(client.get("/forecast?series=h2&series=h0"), model.predict(ROWS).query("series != 'h1'"))
    assert (client.get("/forecast?series=h9").status_code, client.get("/forecast?series=").status_code) == (404, 404)


def test_the_same_rows_twice_are_harmless_and_other_values_need_revise(model, client_of):
    client, new = client_of(model), ROWS[FITTED:]
    first = client.post("/observations", json=body(pd.concat([new, new[-2:]])))
    assert first.json()["errors"] == []
    assert client.post("/observations", json=body(new)).text == first.text
    corrected = ROWS.assign(y=ROWS.y.mask(ROWS.index == 80, 500))
    response = client.post("/observations", json=body(corrected[80:81]))
    assert (response.status_code, refused(response), "revise" in response.json()["detail"]) == (422, [0], True)
    response = client.post("/observations", json=body(corrected[80:81], revise=True))
    assert_answers(response, model.predict(corrected).query("series == 'h2'"))


BAD_ROWS = [
    {"unique_id": "h0", "ds": "2021-02-03", "y": "many"},
    {"unique_id": "h1", "ds": "soon", "y": 1},
    {"unique_id": "h1", "ds": None, "y": 1},
    {"unique_id": "h2", "ds": "2021-01-03", "y": 1},
    {"unique_id": "h2", "ds": "2031-01-03", "y": 1},
    {"unique_id": None, "ds": "2021-02-03", "y": 1},
    {"unique_id": "h0", "ds": "2021-02-03", "sales": 1},
    {"unique_id": "h0", "ds": "2021-02-03", "y": [1]},
    {"unique_id": "h0", "ds": "2021-02-03", "y": 10**400},
    {},
    7,
]


@settings(max_examples=12, phases=[Phase.generate])
@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from(BAD_ROWS)), min_size=1, max_size=4))
def test_each_bad_row_gets_its_own_error_and_the_rest_are_used(model, client_of, bad):
    good = records(ROWS[FITTED : FITTED + 12])
    rows = good.copy()
    for position, row in bad:
        rows.insert(position, row)
    response = client_of(model).post("/observations", json={"rows": rows})
    assert refused(response) == [number for number, row in enumerate(rows) if row not in good]
    assert_answers(response, model.predict(ROWS[: FITTED + 12]))


def test_an_error_names_the_row_as_the_request_counts_it_and_the_search_for_errors_is_bounded(
    model, client_of, monkeypatch
):
    monkeypatch.setattr(rounds, "MOST_ERRORS", 3)
    rows = [{"unique_id": f"n{i}", "ds": "2021-02-03", "y": "many" if i else 1} for i in range(40)]
    errors = client_of(model).post("/observations", json={"rows": rows}).json()["errors"]
    assert "column 'y', row 2: 'many' is not a number" in errors[1]["message"]
    assert (len(errors), "Send it again" in errors[-1]["message"]) == (39, True)


def test_requests_that_arrive_together_share_a_batch_and_are_answered_as_if_alone(model, client_of):
    service = Service(model, None)
    service.start(None)
    app = make_app(service)
    bodies = [{"rows": [row]} for row in records(ROWS[FITTED : FITTED + 9])]
    bodies.insert(4, {"rows": [BAD_ROWS[0]]})

    async def together():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost") as client:
            responses = await asyncio.gather(*(client.post("/observations", json=each) for each in bodies))
            return responses, (await client.get("/metrics")).text

    responses, counted = asyncio.run(together())
    alone = client_of(model)
    assert [each.text for each in responses] == [alone.post("/observations", json=each).text for each in bodies]
    assert "recurra_batches_total 1.0" in counted


def test_a_mistyped_year_is_undone_with_a_note(model, client_of):
    client = client_of(model)
    client.post("/observations", json=body(ROWS[FITTED : FITTED + 1].assign(ds="2022-01-31")))
    response = client.post("/observations", json=body(ROWS[FITTED:]))
    assert_answers(response, model.predict(ROWS))
    assert "Dropped the row of series 'h0' for 2022-01-31" in response.json()["notes"][0]


def test_a_steps_events_are_summed_and_one_bad_event_refuses_its_series_alone(client_of):
    events = pd.concat([ROWS, ROWS], ignore_index=True)
    model = rc.Mean(2).fit(rc.Panel(events[events.ds < DAYS[39]], freq="D", aggregate="sum"))
    rows = records(events[events.ds == DAYS[39]])
    rows[0]["y"] = "many"
    response = client_of(model).post("/observations", json={"rows": rows})
    assert refused(response) == [0, 3]
    assert_answers(response, model.predict(events).query("series != 'h0'"))


@pytest.mark.parametrize("ids", [{}, {"shop": [7, 8]}, {"shop": [7, 8], "item": ["a/b", "c"]}], ids=str)
def test_any_ids_and_times_of_day(ids, client_of):
    hours = pd.DataFrame({"ds": pd.date_range("2021-03-27", periods=48, freq="h", tz="Europe/Berlin")})
    rows = hours.merge(pd.DataFrame(ids), "cross") if ids else hours
    rows["y"] = seasonal(len(rows))
    data = rc.Panel(rows, id=list(ids) or None)
    model = rc.Naive(1).fit(data.until("2021-03-28 21:00"))
    response = client_of(model).post("/observations", json=body(rows[rows.ds > "2021-03-28 21:00"][: len(data) * 2]))
    found = pd.DataFrame(response.json()["rows"])
    assert list(found.time) == ["2021-03-29 00:00:00+02:00"] * len(data)
    np.testing.assert_allclose(found.forecast, rows.y[rows.ds == "2021-03-28 23:00"])


def test_answered_rows_are_on_the_disk_and_a_retry_after_a_restart_is_harmless(model, client_of, tmp_path):
    client = client_of(model, tmp_path / "state")
    for first in range(FITTED, len(ROWS), 6):
        last = client.post("/observations", json=body(ROWS[first : first + 6]))
    restarted = client_of(model, tmp_path / "state")
    assert_answers(restarted.get("/forecast"), model.predict(ROWS))
    assert_answers(restarted.post("/observations", json=body(ROWS[-6:])), pd.DataFrame(last.json()["rows"]))


def test_nothing_is_confirmed_while_the_state_cannot_be_written(model, client_of, tmp_path):
    client = client_of(model, tmp_path / "state")
    client.post("/observations", json=body(ROWS[FITTED:-3]))
    journal_of(tmp_path / "state").mkdir()
    (tmp_path / "state").rename(tmp_path / "aside")
    (tmp_path / "state").mkdir()
    statuses = [client.post("/observations", json=body(ROWS[-3:])).status_code for _ in range(2)]
    assert [*statuses, client.get("/health").status_code] == [503] * 3
    journal_of(tmp_path / "state").rmdir()
    (tmp_path / "state").rmdir()
    assert client.get("/health").json() == {"status": "ok"}
    assert_answers(client_of(model, tmp_path / "state").get("/forecast"), model.predict(ROWS))


def test_the_metrics_count_requests_rows_and_series(model, client_of):
    client = client_of(model)
    client.post("/observations", json={"rows": [*records(frame([1], "new").assign(ds=DAYS[30])), 7]})
    client.get("/no/such/page")
    found = metrics(client)
    assert (
        found["recurra_requests_total", "/observations", "200"] == found["recurra_requests_total", "other", "404"] == 1
    )
    assert found["recurra_observations_total", "used"] == found["recurra_observations_total", "refused"] == 1
    assert (found["recurra_series",], found["recurra_request_seconds_count", "/observations"]) == (4, 1)


CELLS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
ODD_ROWS = st.fixed_dictionaries(
    {
        "unique_id": st.sampled_from(["h0", "h1", 7, " h0", "Total"]) | CELLS,
        "ds": st.sampled_from(["2021-01-31", "2021-02-01", "2021-02", "0001-01-01", "9999-12-31", "2021-01-31T00:00Z"])
        | CELLS,
        "y": st.floats(0, 9) | CELLS,
    },
    optional={"Y": CELLS, "": CELLS},
)


@pytest.mark.parametrize("path", ["/observations", "/predict"])
def test_odd_cells_in_the_right_columns_cause_no_server_error(model, client_of, path, tmp_path):
    client = client_of(model, tmp_path / "state")

    @settings(max_examples=50, phases=[Phase.generate])
    @given(st.lists(ODD_ROWS, min_size=1, max_size=3))
    def check(rows):
        response = client.post(path, content=json.dumps({"rows": rows}), headers={"Content-Type": "application/json"})
        assert response.status_code in (200, 422)
        assert response.json()

    check()
