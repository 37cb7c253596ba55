"""Runs an exported graph as a caller with only ONNX Runtime and NumPy would."""

import numpy as np
import onnxruntime

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64, "tensor(bool)": bool}


class Runner:
    def __init__(self, file, batch):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(file, options)
        self.names = [each.name for each in self.session.get_inputs()]
        states = (each for each in self.session.get_inputs() if each.name.startswith("state."))
        self.state = {each.name: np.zeros([batch, *each.shape[1:]], TYPES[each.type]) for each in states}

    def __call__(self, inputs):
        found = self.session.run(None, {name: inputs[name] for name in self.names if name in inputs} | self.state)
        outputs = dict(zip((each.name for each in self.session.get_outputs()), found, strict=True))
        self.state = {name: outputs[name.replace("state.", "next.")] for name in self.state}
        return outputs
