"""Migrates format 1 forecasters, which had no predictors, and the states of their streams."""

import numpy as np
import torch

from recurra.store.records import Record


def _record(tag: str, **fields: object) -> Record:
    return Record(tag, fields)


def fitted_forecaster(kind: str, settings: dict, old: dict) -> dict:
    """What a forecaster of this class learned, in format 2."""
    targets, horizon = old["schema"].fields["roles"].fields["targets"], settings["horizon"]
    walk = {"horizon": horizon, "targets": len(targets), "relative_change": old["relative_change"]}
    predictor = _record("random walk", season=1 if kind == "Forecaster" else old["season"], **walk)
    if kind == "Forecaster":
        steps = old["encoding"].fields["season"] + old["encoding"].fields["difference"] + 1
        warning = f"Used the naive forecast for {{}} with fewer than {steps:,} steps"
        predictor = _record("fallback", main=_network(settings, old), backup=predictor, warning=warning, lasting=True)
    elif kind in ("Sarima", "Ets"):
        warning = f"Used the seasonal naive forecast for {{}} that {kind} could not fit"
        predictor = _record("fallback", main=_per_series(kind, horizon, old), backup=predictor, warning=warning)
    if (recent := old["recent"]) and recent.fields["forecast"]:  # the forecast was the median too
        ids, units, values = recent.fields["forecast"]
        recent.fields["forecast"] = ids, units, np.concatenate([values, values[..., :1]], axis=-1)
    kept = {name: old[name] for name in ("schema", "levels", "season", "end", "history") if name in old}
    validation = Record("validation", old["validation"].fields)
    return kept | {
        "predictor": predictor,
        "validation": validation,
        "recent": recent and Record("recent", recent.fields),
    }


def _network(settings: dict, old: dict) -> Record:
    encoding, anchor = dict(old["encoding"].fields), old["anchor"].fields
    encoding |= {"divisors": encoding.pop("units"), "monthly": old["schema"].fields["axis"].fields["kind"] == "month"}
    for role in ("past", "future", "static"):
        columns = dict(encoding[role].fields)
        encoding[role] = _record("covariate encoding", flagged=columns.pop("gappy"), **columns)
    # Factors were kept for the bounds alone, in the order of a table's columns.
    shown = [0.5, *(round(0.5 + side * level / 200, 14) for level in old["levels"] for side in (-1, 1))]
    order = np.argsort(shown)

    def in_order(factors: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.pad(factors, ((0, 0), (1, 0)))[:, order])

    fields = {"encoding": Record("encoding", encoding), "rule": anchor["rule"], "error_sizes": anchor["sizes"]}
    rules = _record("rules", probabilities=tuple(sorted(shown)), factors=in_order(anchor["factors"]), **fields)
    if old["learned"] is None or not (learned := old["learned"].fields)["trust"]:
        return rules
    layout, weights, ensemble = dict(old["layout"].fields), dict(old["weights"]), learned["ensemble"].fields
    layout |= {"inputs": layout.pop("sizes")[0], "steps": weights.pop("anchor").shape[1], "window": old["window"]}
    calibration = {
        "weight": learned["trust"],
        "error_ratio": learned["remaining"],
        "power": learned["sharpness"],
        "widths": torch.from_numpy((order - 1).clip(0, layout["widths"] - 1)),
        "factors": in_order(learned["usual"] * learned["factors"]),
    }
    return _record(
        "trained network",
        rules=rules,
        specification=settings["network"],
        layout=Record("network layout", layout),
        weights=weights,
        recurrent=ensemble["window"] is None,
        dropout_seed=ensemble["dropout_seed"],
        calibration=Record("network calibration", calibration),
    )


def _per_series(kind: str, horizon: int, old: dict) -> Record:
    """Only the recent values tell when each series began. Without them, a model takes any series to begin then."""
    schema, fitted = old["schema"].fields, {}
    targets, step = schema["roles"].fields["targets"], schema["axis"].fields["step"]
    stream = (old["recent"] and old["recent"].fields["stream"]) or {"series": []}
    rows = {str(name): row for row, name in enumerate(stream["series"])}
    for (name, target), record in old["fitted"].items():
        fields = dict(record.fields) if record else {}
        if record and kind == "Ets":
            fields["initial"] = np.r_[fields.pop("start"), fields.pop("seasons")]
            del fields["season"]
        if record and (row := rows.get(str(name))) is not None:
            count, state = int(stream["state"]["count"][row]), stream["state"]["filters"][row, targets.index(target)]
            fields["first"] = int(stream["state"]["next"][row]) // step - count
            fields |= {"final": _flat(state), "steps": count} if kind == "Ets" else {}
        fitted[str(name), target] = record and Record(f"fitted {kind.lower()}", fields)
    regressors = {}
    if kind == "Sarima":  # its commonest labels were not kept
        vocabularies = {name: [*labels.tolist(), ""] for name, labels in old["labels"].items()}
        future = schema["roles"].fields["future"]
        regressors = {"future": future, "holidays": schema["holidays"], "vocabularies": vocabularies}
    return _record("per series", horizon=horizon, targets=targets, fitted=fitted, **regressors)


def _flat(parts: tuple) -> np.ndarray:
    return np.concatenate([np.ravel(part) for part in parts])


def stream_contents(contents: dict, blank: dict[str, np.ndarray]) -> dict:
    """A stream's contents in format 2, given the state of a series before its first step in that format."""
    old, count = contents["state"], len(contents["series"])
    new = {f"stream.{key}": old[key] for key in ("count", "next", "static")} | {"negatives": old["negative"]}
    walk = "backup." if "backup.count" in blank else ""
    new |= {f"{walk}count": old["count"]} | {f"main.{key}": array for key, array in old.items()}
    for key, array in old.items():
        if key.endswith("_changes"):
            lag = key.removeprefix("naive").removesuffix("_changes")
            last = np.nan_to_num(old[f"naive{lag}"][:, :, 1:] + [[0], [1]])  # steps are now numbered from 1
            new |= {f"{walk}last{lag}": last.transpose(0, 3, 1, 2), f"{walk}squares{lag}": array}
        elif key in ("raw", "by_season", "filled", "values", "summary"):  # time is now the second axis
            new[f"main.{key}"] = array.swapaxes(1, 2)
    if "lags" in old:
        new |= {
            "main.lags": np.concatenate([old["lags"], old["spreads"]], axis=2),
            "main.features0": old.get("features"),
        }
    if "filters" in old:
        new["main.started"], filters = np.ones(count), np.zeros((count, *blank["main.filters"].shape[1:]))
        for index, state in np.ndenumerate(old["filters"]):
            flat = _flat(state) if state else np.full(1, np.nan)
            filters[index][: len(flat)] = flat
        new["main.filters"] = filters
    state = {key: new[key].astype(row.dtype).reshape(count, *row.shape) for key, row in blank.items()}
    return contents | {"state": state, "before_jump": {}}
