"""A forecaster as an ONNX model: its predictor's `advance` in a loop over the steps, and then its `predict`."""

import copy

import torch
from onnx import ModelProto

from recurra.errors import InputError
from recurra.forecasting.model import Model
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
    predictor, reads, series = pipeline.predictor, pipeline.reads, f"static.{pipeline.schema.roles.id or 'series'}"
    if reads.periods:
        raise InputError(
            f"{type(model).__name__} has parameters for each series, so it cannot be one graph. Use its stream."
        )
    inputs = {f"target.{name}": Input() for name in pipeline.targets}
    columns = {}
    for role, time in _TIMES.items():
        for name in getattr(pipeline, role):
            columns[f"{role}.{name}"] = name
            inputs[f"{role}.{name}"] = Input(time=time, vocabulary=reads.vocabularies.get(name), matching="label")
    if reads.series:
        inputs[series] = Input(torch.int64, time="none", vocabulary=reads.series, matching="id")
    if reads.clock:
        inputs["time"] = Input(torch.int64, time="ahead")
    if reads.holidays:
        inputs["holidays"] = Input(torch.float32, (3,), "ahead")

    def steps(y: torch.Tensor, given: Tensors) -> Steps:
        own = {name: given[key] for key, name in columns.items() if key in given}
        return Steps(y, own, given.get(series), given.get("time"), given.get("holidays"))

    def step(state: State, given: Tensors) -> tuple[State, Tensors]:
        y = torch.stack([given[f"target.{name}"] for name in pipeline.targets], dim=2)
        return predictor.trimmed(predictor.advance(state, steps(y, given))), {}

    def head(state: State, given: Tensors) -> Tensors:
        y = torch.zeros(next(iter(state.values())).shape[0], 0, len(pipeline.targets), dtype=torch.float64)
        values = predictor.columns(predictor.predict(state, steps(y, given)))
        return dict(zip(pipeline.columns, values.unbind(3), strict=True))

    about = {"targets": pipeline.targets, "horizon": pipeline.horizon, "frequency": str(pipeline.schema.axis)}
    return stepwise_model(inputs, predictor.blank(), step, head, pipeline.horizon, about | {"holidays": reads.holidays})
