"""The ONNX model of a classifier or regressor."""

import torch
from onnx import ModelProto

from recurra.runtime.onnx_model import Input, Tensors, chunk_model
from recurra.sequences.model import SequenceModel


def sequence_model(model: SequenceModel) -> ModelProto:
    """The model's predictor, traced. One that cannot go on from a state has none, and reads whole sequences."""
    predictor, encoding, backbone = model.predictor(), model.encoding_, model.members_.first.backbone
    given = Input(
        torch.float64 if encoding.kind == "numbers" else torch.float32,
        encoding.shape,
        vocabulary=encoding.vocabulary.known if encoding.vocabulary else None,
    )

    def advance(state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        finished, state = predictor.advance(inputs["x"], state)
        return state, predictor.targets.graph_outputs(finished)

    steps = max(min(model.shape_.steps, 64), 2 * backbone.stride + 3)  # a user's module may need a realistic length
    with torch.no_grad():
        names = list(advance({}, {"x": given.example(1, steps, 0)})[1])
    about = {
        "classes": model.classes_.tolist() if hasattr(model, "classes_") else None,
        "channels": model.columns_ and model.columns_.channels,
    }
    blank = predictor.blank() if backbone.resumable else {}
    return chunk_model({"x": given}, blank, advance, names if model.output == "step" else (), steps, about)
