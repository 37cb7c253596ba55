"""Migrates the content of format 1 files, in which a record was known by the name of its class."""

from typing import Any

from recurra.store.format1_forecasters import fitted_forecaster
from recurra.store.records import Record

_TAGS = {
    "Conv": "conv",
    "Recurrent": "recurrent",
    "WaveNet": "wavenet",
    "Dense": "dense",
    "Linear": "linear",
    "Filters": "filters",
    "Bank": "filter bank",
    "Classes": "classes",
    "Responses": "responses",
    "EncoderDecoder": "encoder-decoder",
    "VectorToSequence": "vector to sequence",
    "SequenceClassifier": "sequence classifier",
    "SequenceRegressor": "sequence regressor",
    "Text": "text",
    "Vocabulary": "vocabulary",
    "Shape": "sequence shape",
    "StepEncoding": "step encoding",
    "Training": "training",
    "Sarima": "sarima",
    "Ets": "ets",
    "Forecaster": "forecaster",
    "Naive": "naive",
    "SeasonalNaive": "seasonal naive",
    "Supplied": "supplied",
    "Axis": "axis",
    "Batching": "batching",
    "Reading": "reading",
    "Roles": "roles",
    "Schema": "schema",
    "TableColumns": "table columns",
    "Check": "check",
    "_Standing": "standing",
}


def migrated(content: dict, kind: str, identity: str) -> dict:
    """The content of a file of this `kind` in format 2. A model gets this `identity`."""
    content = _retagged(content)
    if kind != "model":
        return content
    if content["class"] in ("Forecaster", "Naive", "SeasonalNaive", "Sarima", "Ets"):
        content["fitted"] = fitted_forecaster(content["class"], content["settings"], content["fitted"])
    if "bank" in content["fitted"]:  # a classifier's or regressor's second model could only be a bank of filters
        content["fitted"]["expert"] = content["fitted"].pop("bank")
    settings = Record(_TAGS[content["class"]], content["settings"])
    return {"estimator": settings, "notes": content["notes"], "fitted": content["fitted"], "identity": identity}


def identifying(content: dict) -> dict:
    """The part of a model's content whose checksum its streams hold."""
    fitted = {name: value for name, value in content["fitted"].items() if name not in ("validation", "recent")}
    return content | {"fitted": fitted}


def _retagged(value: Any) -> Any:
    if isinstance(value, Record):
        return Record(_TAGS.get(value.tag, value.tag), _retagged(value.fields))
    if isinstance(value, dict):
        return {key: _retagged(item) for key, item in value.items()}
    return type(value)(map(_retagged, value)) if isinstance(value, list | tuple) else value
