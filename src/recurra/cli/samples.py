"""The command that writes the sample files which the README and the docs use."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from recurra.cli import output

if TYPE_CHECKING:
    import pandas as pd

_DAYS, _PLANNED_DAYS = 260, 14


def samples(folder: Annotated[Path, Argument(help="Where to write them.")] = Path()) -> None:
    """Write sales.csv and motions.csv, two small generated files to try the other commands on."""
    for name, make in {"sales.csv": _sales, "motions.csv": _motions}.items():
        if (path := folder / name).exists():
            output.note(f"Left {path} as it is, since it exists.")
        else:
            output.require_outputs([], path)
            output.deliver([make()], path)


def _sales() -> "pd.DataFrame":
    """Daily sales of three shops. The last rows have no sales yet, only the planned promotions and prices."""
    import numpy as np
    import pandas as pd

    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=_DAYS + _PLANNED_DAYS)
    weeks = {"mall": [0.8, 0.8, 0.85, 0.95, 1.2, 1.5, 0.9], "street": [1.05, 1.1, 1.1, 1.15, 1.2, 0.8, 0.6]}
    shops, known = [], np.arange(len(days)) < _DAYS
    for shop, kind, size, growth in (("a", "mall", 120, 0.15), ("b", "mall", 70, 0), ("c", "street", 45, -0.1)):
        promo = rng.random(len(days)) < 0.12
        price = rng.choice([4.5, 5, 5.5], len(days) // 14 + 1).repeat(14)[: len(days)]
        level = size * np.exp(growth * np.linspace(0, 1, len(days)) + rng.normal(0, 0.004, len(days)).cumsum())
        demand = level * np.take(weeks[kind], days.day_of_week) * (1 + 0.4 * promo) * (5 / price) ** 0.5
        counts = {"sales": rng.poisson(demand), "visits": rng.poisson(3 * demand)}
        observed = {name: pd.Series(values, dtype="Int64").where(known) for name, values in counts.items()}
        planned = {"promo": np.where(promo, "sale", "none"), "price": price, "kind": kind}
        shops.append(pd.DataFrame({"shop": shop, "day": days, **observed, **planned}))
    return pd.concat(shops)


def _motions() -> "pd.DataFrame":
    """Recordings of two sensors, of unequal lengths, whose class shows in the pace of the movement."""
    import numpy as np
    import pandas as pd

    rng, cases = np.random.default_rng(0), []
    for i, (label, period) in enumerate([("running", 5), ("walking", 9), ("swaying", 18)] * 16):
        time = np.arange(rng.integers(30, 50))
        waves = np.sin(2 * np.pi * time / (period * rng.uniform(0.85, 1.15)) + rng.uniform(0, 2 * np.pi, (2, 1)))
        a, b = (waves + rng.normal(0, 0.3, waves.shape)).round(3)
        cases.append(pd.DataFrame({"id": f"c{i:02}", "time": time, "a": a, "b": b, "label": label}))
    return pd.concat(cases)
