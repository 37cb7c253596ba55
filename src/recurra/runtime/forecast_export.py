"""A forecaster as an ONNX model: its predictor's `advance` in a loop over the steps, and then its `predict`."""

import copy

import torch
from onnx import ModelProto

from recurra.errors import InputError
from recurra.forecasting.model import Model
from recurra.forecasting.predictors.base import State, Steps
from recurra.forecasting.predictors.neural.predictor import TrainedNetwork
from recurra.forecasting.predictors.steps import Vocabulary
from recurra.runtime.onnx_model import Input, Tensors, stepwise_model


def _spellings(labels: list[str]) -> list[str]:
    """The labels as they are commonly written, since a graph can only look a string up whole."""
    forms = (str, str.lower, str.upper, str.title, lambda label: label.removesuffix(".0"), "{}.0".format)
    found, vocabulary = list(dict.fromkeys(form(label) for form in forms for label in labels)), Vocabulary(labels)
    return [label for label, code in zip(found, vocabulary.codes(found), strict=True) if code]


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
    inputs, columns, codes = {f"target.{name}": Input() for name in pipeline.targets}, {}, {}
    for role, time in (("past", "steps"), ("future", "ahead"), ("static", "none")):
        for name in getattr(pipeline, role):
            columns[key := f"{role}.{name}"], spellings = name, None
            if name in reads.vocabularies:
                spellings = _spellings(labels := reads.vocabularies[name])
                codes[key] = torch.tensor([0, *Vocabulary(labels).codes(spellings)], dtype=torch.float64)
            inputs[key] = Input(time=time, vocabulary=spellings)  # type: ignore[arg-type]
    if reads.series:
        inputs[series] = Input(torch.int64, time="none", vocabulary=reads.series)
    if reads.clock:
        inputs["time"] = Input(torch.int64, time="ahead")
    if reads.holidays:
        inputs["holidays"] = Input(torch.float32, (3,), "ahead")

    def steps(y: torch.Tensor, given: Tensors) -> Steps:
        given = given | {key: table[given[key].long()] for key, table in codes.items() if key in given}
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
