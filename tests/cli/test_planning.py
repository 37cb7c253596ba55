"""The planner's commands give what the library does."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from catalogues import WEEKS, catalogue
from tutorial import BLOCK, DOCS, GUIDES, printed

import recurra as rc

DATA = "sales.csv --horizon 4 --time week --target units --id store --id sku"
FIT = f"forecast {DATA} --static brand --static lead --future promo --steps 0 --plan plan.csv --save m"


@pytest.fixture
def files(run):
    """Product 2 has ended, and product 5 is only in the plan."""
    rows = catalogue(stores=2)
    rows[rows.units.notna() & (rows.sku < 5) & ((rows.sku != 2) | (rows.week < WEEKS[50]))].to_csv("sales.csv")
    rows[rows.units.isna() & (rows.sku != 2)].drop(columns="units").to_csv("plan.csv", index=False)


def table(result):
    assert result.code == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.mark.filterwarnings("ignore::recurra.DataWarning")
def test_from_a_sales_file_to_totals_paths_and_reasons(run, files):
    forecast = table(result := run(f"{FIT} --hierarchy store,brand --hierarchy all --report report.html"))
    assert set(forecast.sku) == {0, 1, 3, 4, 5}
    assert result.err.count("Left out 2 series that ended") == 1
    assert "The level and trend of &#39;s" in Path("report.html").read_text("utf-8")
    assert (model := rc.load("m")).hierarchy == [["store", "brand"], []]
    np.testing.assert_allclose(table(run("predict m sales.csv --plan plan.csv")).forecast, forecast.forecast)
    found = table(run("totals m sales.csv --plan plan.csv --by brand --steps lead --service 95"))
    assert found.service_95.tolist() == model.totals(by="brand", steps="lead", service=95).service_95.tolist()
    assert table(run("totals m --by all --steps 4")).forecast[0] == pytest.approx(forecast.forecast.sum())
    assert table(run("sample m --n 3 --seed 1")).value.tolist() == model.sample(n=3, seed=1).value.tolist()
    assert table(run("explain m")).effect.sum() == pytest.approx(forecast.forecast.sum())
    for command, message in {
        "totals m --by shop": "not an id or static column",
        "explain m sales.csv --plan plan.csv --out plan.csv": "plan.csv",
        f"forecast {DATA} --model mean --hierarchy all": "--hierarchy does not apply to mean",
    }.items():
        assert ((result := run(command)).code, message in result.err) == (2, True)


@pytest.mark.filterwarnings("ignore:The period under way")
def test_a_daily_job_sends_only_its_new_rows(run):
    rows = catalogue(stores=1, ahead=0).assign(cap=45)
    rows[rows.week < WEEKS[78]].to_csv("sales.csv")
    rows[(rows.week >= WEEKS[78]) & (rows.sku > 0)].to_csv("new.csv")
    assert run(f"forecast {DATA} --static cap --bounds 0,cap --model mean --save m").code == 0
    whole, origin = rows[(rows.week < WEEKS[78]) | (rows.sku > 0)], WEEKS[80].date()
    model = rc.load("m")
    assert model.bounds == (0, "cap")
    for command, expected in {
        "predict --horizon 2 --level 50 --quantile 0.9": model.predict(
            whole, origin=origin, horizon=2, levels=50, quantiles=0.9
        ),
        "totals --by all --period MS": model.totals(whole, by=[], period="MS", origin=origin),
        "crossing --threshold cap --direction above": model.crossing(whole, threshold="cap", origin=origin),
    }.items():
        name, options = command.split(" ", 1)
        found = table(run(f"{name} m new.csv --origin {origin} {options}"))
        assert list(found) == list(expected)
        numbers = list(expected.select_dtypes("number"))
        np.testing.assert_allclose(found[numbers], expected[numbers], rtol=1e-5)


def test_a_forecast_from_an_origin_and_a_backtest_by_windows(run):
    rows = catalogue(stores=1, ahead=0)
    rows[(rows.sku > 0) | (rows.week < WEEKS[60])].to_csv("sales.csv")
    result = run(f"forecast {DATA} --model naive --origin {WEEKS[70].date()} --quantile 0.1 --cumulative")
    assert "Left out" not in result.err
    assert table(result).groupby("time")["q_0.1"].count().to_dict() == {str(week.date()): 6 for week in WEEKS[71:75]}
    assert run(f"backtest {DATA} --model mean --windows 3 --gap 1 --refit-every 2 --out rows.csv").code == 0
    found = pd.read_csv("rows.csv", parse_dates=["origin"])
    assert (set(found.origin), set(found.step)) == (set(WEEKS[[66, 70, 74]]), {2, 3, 4, 5})
    assert "with a comma between" in run(f"forecast {DATA} --bounds 100").err


@pytest.mark.slow
@pytest.mark.parametrize("guide", GUIDES)
def test_a_guide_runs_as_written_and_prints_what_it_shows(run, guide):
    for language, code, _, shown in BLOCK.findall((DOCS / guide).read_text("utf-8")):
        assert shown.split()[:2] == printed(language, code).split()[:2]


def test_intermittent_demand_is_judged_against_its_own_baselines(run):
    rows = catalogue(ahead=0, stores=1)
    rows.assign(units=rows.units * rows.promo).to_csv("sales.csv")
    out = run(f"backtest {DATA} --steps 0").out
    assert "croston" in out
    assert "mean" in out
    assert "beats seasonal naive" not in out
