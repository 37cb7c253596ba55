// How close a classifier's shapelets come to a sequence. Each lane works on a stretch of its own, in float64.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

constexpr Index kDoubles = kLanes / 2;
typedef double Doubles __attribute__((vector_size(8 * kDoubles), may_alias));

constexpr double kNoMatch = 1e30;

class ShapeletTask {
public:
    ShapeletTask(const Shapelets& job, Arena& arena)
        : job_(job),
          sums_(reinterpret_cast<double*>(arena.take(2 * (job.memory + job.steps)))),
          nearest_(reinterpret_cast<Doubles*>(arena.take(kForms * job.shapelets * kLanes))) {}

    void run(Index row, Index scale, Index channel) const {
        const Index steps = job_.lengths ? job_.lengths[row] : job_.steps;
        const Index dilation = job_.dilations[scale], stride = job_.strides[scale];
        const Index start = job_.before ? (stride - job_.before[row] % stride) % stride : 0;
        const Index count = ceil_div(most(0, steps - start), stride);
        add_up(row, job_.read[scale * job_.channels + channel], steps);
        for (Index i = 0; i < kForms * job_.shapelets; ++i) nearest_[i] = Doubles{} + kNoMatch;

        auto part = [&](Index form) { return (scale * kForms + form) * job_.channels + channel; };
        for (Index first = 0; first < count; first += kDoubles) {
            Doubles edges[kShapeletTaps + 1], forms[3][kShapeletTaps];
            for (Index lane = 0; lane < kDoubles; ++lane) {  // spare lanes repeat the last stretch
                const double* end = sums_ + job_.memory + start + least(first + lane, count - 1) * stride;
                for (Index k = 0; k <= kShapeletTaps; ++k) edges[k][lane] = end[(k - kShapeletTaps) * dilation];
            }
            in_each_form(edges, dilation, job_.flatness[scale], forms);
            for (Index form = 0; form < kForms; ++form)  // the last form is the centred one again
                compare(forms[form < 3 ? form : 1], weights(part(form)), nearest_ + form * job_.shapelets);
        }

        for (Index form = 0; form < kForms; ++form) {
            const double* squares = weights(part(form)) + (kShapeletTaps + 1) * job_.shapelets;
            double* to = job_.distances + (row * job_.scales * kForms * job_.channels + part(form)) * job_.shapelets;
            for (Index s = 0; s < job_.shapelets; ++s) to[s] = smallest(nearest_[form * job_.shapelets + s]) + squares[s];
        }
    }

private:
    const double* weights(Index part) const { return job_.weights + part * (kShapeletTaps + 2) * job_.shapelets; }

    void add_up(Index row, Index input, Index steps) const {
        const float* x = job_.x + row * (job_.memory + job_.steps) * job_.inputs + input;
        double total = 0;
        for (Index t = 0; t < job_.memory + steps; ++t) sums_[t] = total += x[t * job_.inputs];
    }

    // The means between the edges as they are, centred, and normalised.
    static RECURRA_INLINE void in_each_form(const Doubles* edges, Index dilation, double flatness, Doubles (*forms)[kShapeletTaps]) {
        Doubles total{}, size = Doubles{} + flatness;
        for (Index k = 0; k < kShapeletTaps; ++k) {
            forms[0][k] = (edges[k + 1] - edges[k]) * (1. / dilation);
            total += forms[0][k];
        }
        for (Index k = 0; k < kShapeletTaps; ++k) {
            forms[1][k] = forms[0][k] - total / double(kShapeletTaps);
            size += forms[1][k] * forms[1][k];
        }
        for (Index lane = 0; lane < kDoubles; ++lane) size[lane] = __builtin_sqrt(size[lane]);
        for (Index k = 0; k < kShapeletTaps; ++k) forms[2][k] = forms[1][k] * (1. / size);
    }

    // Lowers `nearest` to the squared distance from each shapelet, less that shapelet's own sum of squares.
    RECURRA_INLINE void compare(const Doubles* stretch, const double* weights, Doubles* nearest) const {
        const Index count = job_.shapelets;
        Doubles taps[kShapeletTaps], squares{};
#pragma GCC unroll 11
        for (Index k = 0; k < kShapeletTaps; ++k) {
            taps[k] = stretch[k];
            squares += taps[k] * taps[k];
        }
        for (Index s = 0; s < count; ++s) {
            Doubles halves[2] = {squares, Doubles{}};  // two short chains of sums overlap better than one long one
#pragma GCC unroll 11
            for (Index k = 0; k < kShapeletTaps; ++k) halves[k % 2] += taps[k] * weights[k * count + s];
            const Doubles distance = halves[0] + halves[1];
            nearest[s] = distance < nearest[s] ? distance : nearest[s];
        }
    }

    static RECURRA_INLINE double smallest(Doubles values) {
        double found = values[0];
        for (Index lane = 1; lane < kDoubles; ++lane) found = values[lane] < found ? values[lane] : found;
        return found;
    }

    const Shapelets& job_;
    double* sums_;
    Doubles* nearest_;
};

}  // namespace
}  // namespace recurra
