"""A forecaster as an ONNX model: its predictor's `advance` in a loop over the steps, and then its `predict`."""

import copy

import torch
from onnx import ModelProto

from recurra.errors import InputError
from recurra.forecasting.detection.detector import AnomalyDetector
from recurra.forecasting.detection.scorers import SCORED
from recurra.forecasting.model import Model
from recurra.forecasting.pipeline import Pipeline
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.runtime.onnx_model import Input, Tensors, Time, stepwise_model

_TIMES: dict[str, Time] = {"past": "steps", "future": "ahead", "static": "none"}


def forecaster_model(model: Model) -> ModelProto:
    """The model whose inputs and outputs docs/production.md lists."""
    network = getattr(model.predictor_, "main", None)
    if isinstance(network, TrainedNetwork) and network.reads.logarithm and not network.encoding.denoises:
        # It reads the rounding of a series' first logarithm as an input, and no other runtime rounds quite alike.
        model, network = copy.deepcopy((model, network))
        network.encoding.denoises = True
    pipeline = model.pipeline(stepwise=True)
    if pipeline.reads.periods:
        raise InputError(
            f"{type(model).__name__} has parameters for each series, so it cannot be one graph. Use its stream."
        )
    predictor = pipeline.predictor

    def step(state: State, given: Tensors) -> tuple[State, Tensors]:
        return predictor.trimmed(predictor.advance(state, _steps(pipeline, given))), {}

    def head(state: State, given: Tensors) -> Tensors:
        none = torch.zeros(next(iter(state.values())).shape[0], 0, len(pipeline.targets), dtype=torch.float64)
        values = predictor.columns(predictor.predict(state, _steps(pipeline, given, none)))
        return dict(zip(pipeline.columns, values.unbind(3), strict=True))

    about = _about(pipeline) | {"horizon": pipeline.horizon}
    return stepwise_model(_inputs(pipeline), predictor.blank(), step, head, pipeline.horizon, about)


def detector_model(detector: AnomalyDetector) -> ModelProto:
    """An anomaly detector's stream. It takes a forecaster's inputs, with no horizon, and has outputs at each step."""
    pipeline = detector.pipeline()

    def step(state: State, given: Tensors) -> tuple[State, Tensors]:
        after = pipeline.inner.advance(state, _steps(pipeline, given))
        expected, score = after.pop(SCORED).unbind(3)
        return after, {"score": score, "expected": expected}

    about = _about(pipeline) | {"threshold": detector.threshold_}
    return stepwise_model(_inputs(pipeline), pipeline.inner.blank(), step, about=about)


def _series_input(pipeline: Pipeline) -> str:
    return f"static.{pipeline.schema.roles.id or 'series'}"


def _inputs(pipeline: Pipeline) -> dict[str, Input]:
    reads = pipeline.reads
    inputs = {f"target.{name}": Input() for name in pipeline.targets}
    for role, time in _TIMES.items():
        for name in getattr(pipeline, role):
            inputs[f"{role}.{name}"] = Input(time=time, vocabulary=reads.vocabularies.get(name), matching="label")
    if reads.series:
        inputs[_series_input(pipeline)] = Input(torch.int64, time="none", vocabulary=reads.series, matching="id")
    if reads.clock:
        inputs["time"] = Input(torch.int64, time="ahead")
    if reads.holidays:
        inputs["holidays"] = Input(torch.float32, (3,), "ahead")
    return inputs


def _steps(pipeline: Pipeline, given: Tensors, y: torch.Tensor | None = None) -> Steps:
    """The steps that some of the `_inputs` describe. `y` stands in for the targets of steps that lie ahead."""
    if y is None:
        y = torch.stack([given[f"target.{name}"] for name in pipeline.targets], dim=2)
    keys = {name: f"{role}.{name}" for role in _TIMES for name in getattr(pipeline, role)}
    columns = {name: given[key] for name, key in keys.items() if key in given}
    return Steps(y, columns, given.get(_series_input(pipeline)), given.get("time"), given.get("holidays"))


def _about(pipeline: Pipeline) -> dict[str, object]:
    return {"targets": pipeline.targets, "frequency": str(pipeline.schema.axis), "holidays": pipeline.reads.holidays}
