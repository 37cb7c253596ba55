"""The ONNX model of a classifier or regressor."""

import torch
from onnx import ModelProto

from recurra.runtime.onnx_model import Input, Tensors, chunk_model
from recurra.sequences.model import SequenceModel


def sequence_model(model: SequenceModel, state: bool = True) -> ModelProto:
    """The model's predictor, traced.

    Args:
        state: If False, the graph reads whole sequences in float32 and has no state. A network that cannot go on
            from a state has none in any case.
    """
    predictor, encoding, backbone = model.predictor(), model.encoding_, model.members_.first.backbone
    given = Input(
        torch.float64 if encoding.kind == "numbers" and state else torch.float32,
        encoding.shape,
        vocabulary=encoding.vocabulary.known if encoding.vocabulary else None,
    )

    def advance(before: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        finished, after = predictor.advance(inputs["x"], before)
        return after, predictor.targets.graph_outputs(finished)

    steps = max(min(model.shape_.steps, 64), 2 * backbone.stride + 3)  # a user's module may need a realistic length
    with torch.no_grad():
        names = list(advance({}, {"x": given.example(1, steps, 0)})[1])
    about = {
        "classes": model.classes_.tolist() if hasattr(model, "classes_") else None,
        "channels": model.columns_ and model.columns_.channels,
    }
    blank = predictor.blank() if state and backbone.resumable else {}
    return chunk_model({"x": given}, blank, advance, names if model.output == "step" else (), steps, about)
