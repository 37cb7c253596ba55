"""The builds that this processor may not run, against the plain form in float64.

NEON is cross-compiled and emulated. No common emulator has AVX-512, so its vector width and tile
sizes are compiled for this processor instead; a processor that has it also runs the real build in
the other tests.
"""

import subprocess

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_checks import assert_close

from recurra.kernels._spec import LSTM, Spec, Weights, weight_shapes
from recurra.nn._equations import unroll

pytestmark = pytest.mark.toolchain


@pytest.fixture(scope="module", params=["neon", "sixteen lanes"])
def replay(request, checkout, need, tmp_path_factory):
    """The command that runs `replay.cpp` on that build."""
    folder, neon = tmp_path_factory.mktemp("build"), request.param == "neon"
    compiler = "aarch64-linux-gnu-g++" if neon else "g++"
    need(compiler, "cmake", *["qemu-aarch64"] * neon)
    extra = "add_variant(wide 16 32 -w -O1)" if not neon else "target_link_options(replay PRIVATE -static)"
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(replay CXX)
        set(CMAKE_CXX_STANDARD 17)
        add_executable(replay {checkout}/tests/builds/replay.cpp)
        add_subdirectory({checkout}/csrc kernel)
        target_link_libraries(replay recurra_kernel)
        target_compile_definitions(replay PRIVATE REPLAYED={"neon" if neon else "wide"})
        {extra}
    """)
    subprocess.run(
        ["cmake", "-S", folder, "-B", folder, f"-DCMAKE_CXX_COMPILER={compiler}", "-DCMAKE_BUILD_TYPE=Release"],
        check=True,
    )
    subprocess.run(["cmake", "--build", folder, "--parallel", "2"], check=True)
    return [*["qemu-aarch64"] * neon, folder / "replay"]


@settings(max_examples=60)
@given(
    cell=st.integers(0, 3),
    smooth=st.sampled_from([0, 2]),
    sizes=st.tuples(
        st.sampled_from([1, 2, 3, 7, 50]),
        st.integers(1, 5),
        st.sampled_from([1, 5, 9, 14, 21]),
        st.sampled_from([7, 16, 37, 70, 150]),
    ),
    flags=st.tuples(*[st.booleans()] * 4),
    threads=st.integers(1, 3),
)
def test_forward_and_backward(replay, cell, smooth, sizes, flags, threads):
    (batch, steps, inputs, hidden), (norm, projected, masked, reverse) = sizes, flags
    spec = Spec(cell, smooth, 0, norm, inputs, hidden, 5 if projected and cell == LSTM else 0)
    width = spec.projection or hidden

    def draw(*shape, present=True, scale=1.0):
        return (torch.randn(shape) * scale).double().requires_grad_() if present else None

    present = [True] * 4 + [spec.projection, norm, norm]
    weights = Weights(
        *(draw(*shape, present=p, scale=hidden**-0.5) for shape, p in zip(weight_shapes(spec), present, strict=True))
    )
    mask, lengths = draw(batch, width, present=masked), torch.randint(0, steps + 1, (batch,))
    given_, gradients = (
        [draw(batch, steps, n), draw(1, batch, width), draw(1, batch, hidden, present=cell == LSTM)]
        for n in (inputs, width)
    )

    def there(tensors):
        return [tensor for tensor in tensors if tensor is not None]

    outputs = there(unroll(spec, weights, *given_, lengths, mask, True, reverse))
    expected = [*outputs, *torch.autograd.grad(outputs, there([*given_, *weights]), there(gradients))]

    job = np.array([*spec, batch, steps, reverse, threads, *lengths], np.int64).tobytes()
    for tensor in (*weights, mask, *given_, *gradients):
        values = np.zeros(0, np.float32) if tensor is None else tensor.detach().float().numpy()
        job += np.int64(values.size).tobytes() + values.tobytes()
    found = torch.frombuffer(bytearray(subprocess.check_output(replay, input=job)), dtype=torch.float32)
    assert_close(
        [part.view_as(e) for part, e in zip(found.split([e.numel() for e in expected]), expected, strict=True)],
        expected,
    )
