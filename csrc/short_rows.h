// Operations along the last axis of many short rows, for inference. PyTorch's own spend most of their time on each row's start.
#pragma once

#include "norm.h"

namespace recurra {
namespace {

// Calls body(column, lanes that are within the row) for each vector of a row.
template <class Body>
RECURRA_INLINE void along_row(Index width, Body body) {
    Index j = 0;
    for (; j + kLanes <= width; j += kLanes) body(j, kLanes);
    if (j < width) body(j, width - j);
}

// `v` in its first lanes, and `rest` in the others.
RECURRA_INLINE Vec first_or(Vec v, Index lanes, float rest) {
    Bits numbers;
    for (int i = 0; i < kLanes; ++i) numbers[i] = i;
    return numbers < int(lanes) ? v : splat(rest);
}

RECURRA_INLINE float largest(Vec v) {
    for (Index left = kLanes; left > 1; left /= 2) v = larger(interleave<0>(v, v), interleave<1>(v, v));
    return v[0];
}

// e to the power of x <= 0, good to 2e-7, and 0 below -87. x is n log(2) plus a remainder, which has a Taylor series.
RECURRA_INLINE Vec exponential(Vec x) {
    const Vec held = at_least(x, -87.f);
    const Bits n = __builtin_convertvector(held * 1.44269504f - .5f, Bits);
    const Vec whole = __builtin_convertvector(n, Vec), r = held - whole * .693359375f + whole * 2.12194440e-4f;
    Vec series = r * (1.f / 720) + 1.f / 120;
    series = (((series * r + 1.f / 24) * r + 1.f / 6) * r + .5f) * r * r + r + 1.f;
    return x < -87.f ? Vec{} : series * (Vec)((n + 127) << 23);
}

void normalize_rows(const ShortRows& job, float* y) {
    const float* x = job.x;
    for (Index r = 0; r < job.rows; ++r, x += job.width, y += job.width) {
        Vec total{}, squares{};
        along_row(job.width, [&](Index j, Index lanes) { total += load_first(x + j, lanes); });
        const float mean = sum(total) / job.width;
        along_row(job.width, [&](Index j, Index lanes) {
            const Vec centred = first_or(load_first(x + j, lanes) - mean, lanes, 0.f);
            squares += centred * centred;
        });
        const float scale = 1.f / __builtin_sqrtf(sum(squares) / job.width + kNormEpsilon);
        along_row(job.width, [&](Index j, Index lanes) { store_first(y + j, (load_first(x + j, lanes) - mean) * scale, lanes); });
    }
}

void softmax_rows(const ShortRows& job, const float* values, float* y) {
    [[maybe_unused]] FlushDenormals flush;
    for (Index r = 0; r < job.rows; ++r) {
        const Index at = r * job.width;
        auto scores = [&](Index j, Index lanes) { return first_or(load_first(job.x + at + j, lanes), lanes, -__builtin_inff()); };
        Vec highest = splat(-__builtin_inff()), total{}, weighted{};
        along_row(job.width, [&](Index j, Index lanes) { highest = larger(highest, scores(j, lanes)); });
        const float peak = largest(highest);
        auto weights = [&](Index j, Index lanes) { return exponential(scores(j, lanes) - peak); };
        along_row(job.width, [&](Index j, Index lanes) {
            const Vec weight = weights(j, lanes);
            total += weight;
            if (values) weighted += weight * load_first(values + at + j, lanes);
        });
        const float scale = 1.f / sum(total);
        if (values) y[r] = sum(weighted) * scale;
        else along_row(job.width, [&](Index j, Index lanes) { store_first(y + at + j, weights(j, lanes) * scale, lanes); });
    }
}

void combine_rows(const ShortRows& job, const float* vectors, Index length, float* y) {
    for (Index r = 0; r < job.rows; ++r)
        along_row(length, [&](Index j, Index lanes) {
            Vec total{};
            for (Index at = r * job.width; at < (r + 1) * job.width; ++at) total += job.x[at] * load_first(vectors + at * length + j, lanes);
            store_first(y + r * length + j, total, lanes);
        });
}

// Batcher's merge exchange, which sorts each lane by itself. Which pairs it compares does not depend on the values.
inline void sort_lanes(Vec* v, Index count) {
    Index top = 1;
    while (2 * top < count) top *= 2;
    for (Index bit = top; bit > 0; bit /= 2)
        for (Index span = top, wanted = 0, gap = bit; gap > 0; gap = span - bit, span /= 2, wanted = bit)
            for (Index i = 0; i + gap < count; ++i)
                if ((i & bit) == wanted) {
                    const Vec low = smaller(v[i], v[i + gap]);
                    v[i + gap] = larger(v[i], v[i + gap]);
                    v[i] = low;
                }
}

// Each lane takes one row.
void rank_rows(const ShortRows& job, const Index* ranks, Index count, float* y, float* scratch) {
    Vec* columns = reinterpret_cast<Vec*>(scratch);
    for (Index first = 0; first < job.rows; first += kLanes) {
        const Index rows = least(kLanes, job.rows - first);
        along_row(job.width, [&](Index j, Index lanes) {
            for (Index r = 0; r < kLanes; ++r) columns[j + r] = r < rows ? load_first(job.x + (first + r) * job.width + j, lanes) : Vec{};
            transpose_square(columns + j);
        });
        sort_lanes(columns, job.width);
        for (Index k = 0; k < count; ++k) {
            const Vec found = (columns[ranks[k] / 2] + columns[(ranks[k] + 1) / 2]) * .5f;
            for (Index r = 0; r < rows; ++r) y[(first + r) * count + k] = found[r];
        }
    }
}

}  // namespace
}  // namespace recurra
