// The Python binding. It takes addresses on trust: `recurra.kernels._fused` is its only caller.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "dispatch.h"
#include "buffer.h"

namespace nb = nanobind;
using namespace recurra;

namespace {

template <std::size_t N>
using Numbers = std::array<Index, N>;

template <class T = float>
T* address(Index number) { return reinterpret_cast<T*>(number); }

Spec spec(const Numbers<7>& n) { return {Cell(n[0]), Activation(n[1]), GateActivation(n[2]), n[3] != 0, n[4], n[5], n[6]}; }
Sequences sequences(const Numbers<3>& n) { return {address(n[0]), n[1], n[2]}; }
State state(const Numbers<2>& n) { return {address(n[0]), address(n[1])}; }

Weights weights(const Numbers<7>& n) {
    return {address(n[0]), address(n[1]), address(n[2]), address(n[3]), address(n[4]), address(n[5]), address(n[6])};
}

// `n` is batch, steps, reverse, lengths, mask, tape, threads and the address of parallel_for.
Job job(const Numbers<7>& s, const Numbers<8>& n, const Numbers<7>& w, const Numbers<3>& x) {
    return {spec(s), n[0], n[1], n[2] != 0, address<Index>(n[3]), address(n[4]), weights(w), sequences(x),
            address(n[5]), 0, nullptr, n[7] ? n[6] : 1, reinterpret_cast<ParallelFor>(n[7])};
}

const Kernel& kernel(std::size_t index) { return *runnable_kernels().at(index); }

}  // namespace

NB_MODULE(_core, m) {
    m.def("variants", [] {
        std::vector<std::string> names;
        for (const Kernel* k : runnable_kernels()) names.push_back(k->name);
        return names;
    });
    m.def("record_size", [](std::size_t variant, Numbers<7> s) { return kernel(variant).record_size(spec(s)); });
    m.def("allocate", [](std::size_t count) {
        auto* buffer = new Buffer(count);
        nb::capsule owner(buffer, [](void* owned) noexcept { delete static_cast<Buffer*>(owned); });
        return nb::ndarray<nb::numpy, float>(buffer->data(), {count}, owner);
    });
    m.def("spin", [](std::size_t variant, Index rounds) {
        Index flops;
        kernel(variant).spin(rounds, &flops);
        return flops;
    });
    m.def(
        "forward",
        [](std::size_t variant, Numbers<7> s, Numbers<8> n, Numbers<7> w, Numbers<3> x, Numbers<2> initial, Numbers<3> y,
           Numbers<2> final) { run_forward(kernel(variant), job(s, n, w, x), {state(initial), sequences(y), state(final)}); },
        nb::call_guard<nb::gil_scoped_release>());
    m.def(
        "backward",
        [](std::size_t variant, Numbers<7> s, Numbers<8> n, Numbers<7> w, Numbers<3> x, Numbers<3> dy, Numbers<2> dfinal,
           Numbers<3> dx, Numbers<2> dinitial, Numbers<7> dw) {
            run_backward(kernel(variant), job(s, n, w, x),
                         {sequences(dy), state(dfinal), sequences(dx), state(dinitial), weights(dw)});
        },
        nb::call_guard<nb::gil_scoped_release>());
}
