"""The same recurrent maths in a PyTorch loop, in JAX and in ONNX Runtime."""

import io
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def norm_loop(layer: torch.nn.Module, x: Tensor) -> Tensor:
    """An LSTM with layer norm and recurrent dropout, as a careful PyTorch user would write it."""
    batch, hidden = x.shape[1], layer.hidden_size
    h = c = x.new_zeros(batch, hidden)
    mask = F.dropout(x.new_ones(batch, hidden), layer.options.recurrent_dropout)
    gain, shift = layer.weight_ln_l0.view(4, hidden), layer.bias_ln_l0.view(4, hidden)
    outputs = []
    for from_x in F.linear(x, layer.weight_ih_l0, layer.bias_ih_l0 + layer.bias_hh_l0).unbind():
        gates = torch.addmm(from_x, h * mask, layer.weight_hh_l0.T).view(batch, 4, hidden)
        i, f, g, o = torch.addcmul(shift, F.layer_norm(gates, (hidden,)), gain).unbind(1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs)


def jax_training(layer: torch.nn.Module, x: Tensor, dy: Tensor, lengths: Tensor | None) -> Callable[[], object]:
    """Forward and backward of a jitted `jax.lax.scan`."""
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    steps, batch, hidden = dy.shape
    options = layer.options

    def loss(w, x, dy, real, key):
        keep = 1 - options.recurrent_dropout
        mask = jax.random.bernoulli(key, keep, (batch, hidden)) / keep if keep < 1 else 1

        def step(state, inputs):
            (h, c), (from_x, here) = state, inputs
            from_h = (h * mask) @ w["weight_hh_l0"].T + w["bias_hh_l0"]
            if options.cell == "rnn":
                new = jnp.tanh(from_x + from_h), c
            elif options.cell == "gru":
                r, z = jnp.split(sigmoid(from_x[:, : 2 * hidden] + from_h[:, : 2 * hidden]), 2, axis=1)
                new = (1 - z) * jnp.tanh(from_x[:, 2 * hidden :] + r * from_h[:, 2 * hidden :]) + z * h, c
            else:
                gates = from_x + from_h
                if options.layer_norm:
                    normal = jax.nn.standardize(gates.reshape(batch, 4, hidden)).reshape(batch, -1)
                    gates = normal * w["weight_ln_l0"] + w["bias_ln_l0"]
                i, f, g, o = jnp.split(gates, 4, axis=1)
                cell = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
                new = sigmoid(o) * jnp.tanh(cell), cell
            if here is None:
                return new, new[0]
            return (jnp.where(here, new[0], h), jnp.where(here, new[1], c)), jnp.where(here, new[0], 0)

        zeros = jnp.zeros((batch, hidden))
        _, y = jax.lax.scan(step, (zeros, zeros), (x @ w["weight_ih_l0"].T + w["bias_ih_l0"], real))
        return (y * dy).sum()

    weights = {name: jnp.asarray(value.numpy()) for name, value in layer.state_dict().items()}
    real = None if lengths is None else jnp.asarray(np.arange(steps)[:, None, None] < lengths.numpy()[:, None])
    arguments = weights, jnp.asarray(x.detach().numpy()), jnp.asarray(dy.numpy()), real, jax.random.key(0)
    gradient = jax.jit(jax.value_and_grad(loss, argnums=(0, 1)))
    return lambda: jax.block_until_ready(gradient(*arguments))


def onnx_inference(layer: torch.nn.Module, x: Tensor, threads: int) -> Callable[[], object]:
    """A `torch.nn` layer as ONNX Runtime's native operator."""
    import onnxruntime

    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(layer, (x,), file, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads slow the next job
    session = onnxruntime.InferenceSession(file.getvalue(), options)
    feed = {"x": x.numpy()}
    return lambda: session.run(None, feed)
