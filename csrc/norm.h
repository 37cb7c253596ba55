// Layer norm over the units of one block, forward and backward.
#pragma once

#include "layout.h"

namespace recurra {
namespace {

constexpr float kNormEpsilon = 1e-5f;

// For a row whose squares overflow float32. `row` is already centred.
__attribute__((noinline, cold)) float scale_of_huge(const float* row, Index units) {
    double squares = 0;
    for (Index j = 0; j < units; ++j) squares += double(row[j]) * row[j];
    return float(1 / __builtin_sqrt(squares / units));
}

// Centres each row of `values` in place, zeroes its padding, and gives 1 / its standard deviation.
// Each stage covers all rows, so that their long chains of dependent sums overlap.
inline void centre(const Layout& layout, Index rows, Rows values, float* scales) {
    const Index units = layout.spec.hidden, last = layout.block - kLanes;
    const float share = 1.f / units;
    Vec real;
    for (Index i = 0; i < kLanes; ++i) real[i] = last + i < units;

    for (Index r = 0; r < rows; ++r) {
        Vec total = values(r, last) * real;
        for (Index j = 0; j < last; j += kLanes) total += values(r, j);
        scales[r] = sum(total) * share;
    }
    for (Index r = 0; r < rows; ++r) {
        const Vec mean = splat(scales[r]), tail = (values(r, last) - mean) * real;
        Vec squares = tail * tail;
        values(r, last) = tail;
        for (Index j = 0; j < last; j += kLanes) {
            const Vec centred = values(r, j) - mean;
            values(r, j) = centred;
            squares += centred * centred;
        }
        scales[r] = sum(squares);
    }
    for (Index r = 0; r < rows; ++r) scales[r] = 1.f / __builtin_sqrtf(scales[r] * share + kNormEpsilon);
    for (Index r = 0; r < rows; ++r)
        if (scales[r] == 0.f) scales[r] = scale_of_huge(values[r], units);
}

// Turns `gradient` from that of a norm's output into that of its input, and adds to the gradients
// of its parameters. `scales` has one value at the start of each row.
inline void norm_backward(const Layout& layout, Index rows, Rows gradient, Rows normal, Rows scales,
                          const float* gain, float* gain_gradient, float* shift_gradient) {
    const Index width = layout.block;
    const float share = 1.f / layout.spec.hidden;
    for (Index j = 0; j < width; j += kLanes) {
        Vec by_gain{}, by_shift{};
        for (Index r = 0; r < rows; ++r) {
            by_gain += gradient(r, j) * normal(r, j);
            by_shift += gradient(r, j);
        }
        store(gain_gradient + j, load(gain_gradient + j) + by_gain);
        store(shift_gradient + j, load(shift_gradient + j) + by_shift);
    }
    float means[kStripRows], slopes[kStripRows];
    for (Index r = 0; r < rows; ++r) {
        Vec plain{}, weighted{};
        for (Index j = 0; j < width; j += kLanes) {
            const Vec d = gradient(r, j) * load(gain + j);
            plain += d;
            weighted += d * normal(r, j);
        }
        means[r] = sum(plain) * share;
        slopes[r] = sum(weighted) * share;
    }
    for (Index r = 0; r < rows; ++r) {
        const Vec mean = splat(means[r]), slope = splat(slopes[r]), scale = splat(*scales[r]);
        for (Index j = 0; j < width; j += kLanes)
            gradient(r, j) = (gradient(r, j) * load(gain + j) - mean - normal(r, j) * slope) * scale;
    }
}

}  // namespace
}  // namespace recurra
