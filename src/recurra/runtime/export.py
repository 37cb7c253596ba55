"""`export_onnx`: a fitted model as one graph, from raw values and a state to predictions and the next state."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from recurra import __version__
from recurra.data.calendar import cycle_features
from recurra.errors import InputError
from recurra.forecasting.live import Live, Steps
from recurra.forecasting.live_classical import LiveClassical
from recurra.forecasting.model import Model, bound_names
from recurra.io.writing import replacing, require_writable
from recurra.sequences.estimators import SequenceModel
from recurra.store import storage
from recurra.training.arrays import State, zeros

try:
    import onnx
    from onnx import helper
except ImportError:
    raise InputError("Export needs the onnx package. Install Recurra with its extra: pip install '.[onnx]'") from None

from recurra.runtime import operators  # noqa: F401 (it registers them)
from recurra.runtime.graph import OPSET, Graph, Symbol
from recurra.runtime.sequence_export import sequence_model


class _Builder:
    """A graph with its inputs and outputs. The examples' sizes differ even after a `stride`."""

    def __init__(self, stride: int = 1) -> None:
        self.graph, self.sizes = Graph(), ((2, 3), (3, 4 + stride))
        self.inputs: list[Any] = []
        self.outputs: list[Any] = []

    def input(self, name: str, dtype: Any, ahead: int | None = 0, *shape: int) -> Symbol:
        """`(batch, time + ahead, *shape)`, with no axis of time if `ahead` is None."""
        sizes = [(batch, *(() if ahead is None else (time + ahead,)), *shape) for batch, time in self.sizes]
        symbol = self.graph.symbol([np.ones(size, dtype) for size in sizes], name)
        self.inputs.append(symbol.info(["batch", "time_and_horizon" if ahead else "time"]))
        return symbol

    def labels(self, name: str, vocabulary: list[str], ahead: int | None) -> Symbol:
        """An input of strings, as their codes."""
        strings = self.input(name, object, ahead)
        codes = {
            "keys_strings": vocabulary or [""],
            "values_int64s": list(range(1, len(vocabulary) + 1)) or [0],
            "default_int64": 0,
        }
        found = [np.zeros(each.shape, np.int64) for each in strings.examples]
        return self.graph.node("LabelEncoder", [strings], found, domain="ai.onnx.ml", **codes)

    def state(self, blank: State, like: Symbol, carried: bool) -> State:
        """Inputs for the state if it is `carried`, and otherwise zeros."""
        return {
            key: self.input(f"state.{key}", row.dtype, None, *row.shape)
            if carried and row.size
            else zeros(like, row.shape, row.dtype)
            for key, row in blank.items()
        }

    def output(self, name: str, symbol: Symbol) -> None:
        self.outputs.append(symbol.named(name).info(["batch", "time"]))

    def model(self, state: State, about: dict[str, Any]) -> Any:
        for each in self.inputs:
            if each.name.startswith("state."):
                self.output(f"next.{each.name[6:]}", state[each.name[6:]])
        needed, nodes = {output.name for output in self.outputs}, []
        for node in reversed(self.graph.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(_inputs(node))
        constants = [constant for constant in self.graph.constants.values() if constant.name in needed]
        graph = helper.make_graph(nodes[::-1], "recurra", self.inputs, self.outputs, constants)
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", 2)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=8, producer_name="recurra", producer_version=__version__
        )
        helper.set_model_props(model, {key: json.dumps(value, default=str) for key, value in about.items()})
        return model


def _inputs(node: Any) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _inputs(each))]


def _forecaster(model: Model, live: Live) -> Any:
    builder, horizon, axis = _Builder(), live.horizon, model.schema_.axis
    now, later = dict[str, Any](), dict[str, Any]()
    for role, names, ahead in (
        ("target", live.targets, 0),
        ("past", live.past, 0),
        ("future", live.future, horizon),
        ("static", live.static, None),
    ):
        for name in names:
            if name in live.vocabularies:
                column = builder.labels(f"{role}.{name}", live.vocabularies[name], ahead).astype(np.float64)
            else:
                column = builder.input(f"{role}.{name}", np.float64, ahead)
            now[name], later[name] = (column[:, :-horizon], column[:, -horizon:]) if ahead else (column, column)
    first, parts = now[live.targets[0]], []
    if live.cycles:
        parts.append(cycle_features(builder.input("time", np.int64, horizon), live.cycles, axis.kind == "month"))
    if live.holidays:
        parts.append(builder.input("holidays", np.float32, horizon, 3))
    if parts:
        calendar = np.concatenate(parts, axis=2)
        calendars = calendar[:, :-horizon], calendar[:, -horizon:]
    else:
        calendars = first.astype(np.float32)[..., None][..., :0], zeros(first, (horizon, 0), np.float32)
    state = live.advance(builder.state(live.blank, first, carried=True), Steps(now, calendars[0]))
    values = live.forecast(state, Steps(later, calendars[1]))
    for i, name in enumerate(["forecast", *bound_names(model.levels_)]):
        builder.output(name, values[..., i])
    return builder.model(
        state, {"targets": live.targets, "horizon": horizon, "frequency": str(axis), "holidays": live.holidays}
    )


def export_onnx(model: Any, file: storage.File) -> None:
    """Write a fitted forecaster, classifier or regressor for ONNX Runtime. docs/production.md lists its inputs."""
    if not isinstance(model, Model | SequenceModel):
        raise InputError(
            f"{type(model).__name__} cannot be exported: only forecasters, classifiers and regressors can."
        )
    model._require_fitted()
    require_writable(path := Path(file).expanduser())
    if isinstance(model, SequenceModel):
        graph = sequence_model(model)
    elif isinstance(live := model.live(), LiveClassical):
        raise InputError(
            f"{type(model).__name__} has parameters for each series, so it cannot be one graph. Use its stream."
        )
    else:
        graph = _forecaster(model, live)
    onnx.checker.check_model(graph)
    with replacing(path) as scratch:
        scratch.write_bytes(graph.SerializeToString())
