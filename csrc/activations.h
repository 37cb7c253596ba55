// Activation functions. `slope` takes the function's output, which is what the tape keeps.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

// x P(x^2) / Q(x^2) is a minimax fit of tanh on [0, 8], good to 4e-7 in float32. With the square
// held at 81 the ratio keeps growing past 1, so that a clamp saturates it exactly.
// This evaluates `gain` times that ratio at `scale` times x.
RECURRA_INLINE Vec tanh_ratio(Vec x, float scale, float gain) {
    const float s1 = scale * scale, s2 = s1 * s1, s3 = s2 * s1, s4 = s2 * s2, g = gain * scale;
    const Vec s = at_most(x * x, 81.f / s1);
    Vec p = s * (1.529244485e-08f * s4 * g) + 2.193911315e-05f * s3 * g;
    Vec q = s * (8.547687964e-07f * s4) + 3.415717519e-04f * s3;
    p = p * s + 3.574312664e-03f * s2 * g;
    q = q * s + 2.617480131e-02f * s2;
    p = p * s + 1.344679476e-01f * s1 * g;
    q = q * s + 4.678012408e-01f * s1;
    return x * (p * s + g) / (q * s + 1.f);
}

struct Tanh {
    static RECURRA_INLINE Vec value(Vec x) { return at_least(at_most(tanh_ratio(x, 1.f, 1.f), 1.f), -1.f); }
    static RECURRA_INLINE Vec slope(Vec y) { return 1.f - y * y; }
};

struct Relu {
    static RECURRA_INLINE Vec value(Vec x) { return at_least(x, 0.f); }
    static RECURRA_INLINE Vec slope(Vec y) { return y <= 0.f ? splat(0.f) : splat(1.f); }
};

struct Softsign {
    static RECURRA_INLINE Vec value(Vec x) { return x / (1.f + absolute(x)); }
    static RECURRA_INLINE Vec slope(Vec y) { return (1.f - absolute(y)) * (1.f - absolute(y)); }
};

struct Sigmoid {
    static RECURRA_INLINE Vec value(Vec x) { return at_least(at_most(tanh_ratio(x, .5f, .5f) + .5f, 1.f), 0.f); }
    static RECURRA_INLINE Vec slope(Vec y) { return y - y * y; }
};

struct HardSigmoid {
    static RECURRA_INLINE Vec value(Vec x) { return at_least(at_most(x * (1.f / 6) + .5f, 1.f), 0.f); }
    static RECURRA_INLINE Vec slope(Vec y) { return y - y * y > 0.f ? splat(1.f / 6) : splat(0.f); }
};

// Calls `body` with the chosen function as a type, so that no loop branches on it.
template <class Body>
RECURRA_INLINE void with(Activation kind, Body body) {
    switch (kind) {
        case Activation::tanh: return body(Tanh{});
        case Activation::relu: return body(Relu{});
        case Activation::softsign: return body(Softsign{});
    }
}

template <class Body>
RECURRA_INLINE void with(GateActivation kind, Body body) {
    if (kind == GateActivation::sigmoid) return body(Sigmoid{});
    body(HardSigmoid{});
}

}  // namespace
}  // namespace recurra
