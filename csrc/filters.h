// The counts of a classifier's filter bank. Each lane works on a group of its own, so short chunks fill the vectors too.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

constexpr Index kCountedSteps = 128;  // in float32, before the counts are added to those in float64

// Adds the counts of one row's groups from `group` on, over `steps` steps from `first` on.
inline void count_block(const Filters& job, Index row, Index group, Index first, Index steps) {
    const Index groups = job.groups, span = (kTaps - 1) * job.dilation;
    const float* x = job.x + (row * (span + job.steps) + first) * groups + group;
    const Index count = least(kLanes, groups - group);
    Vec kernels[kTaps][kRivals], thresholds[kRivals], passes[kRivals] = {}, late[kRivals] = {}, wins[kRivals] = {};
    for (Index r = 0; r < kRivals; ++r) {
        thresholds[r] = load_first(job.thresholds + r * groups + group, count);
        for (Index k = 0; k < kTaps; ++k) kernels[k][r] = load_first(job.kernels + (k * kRivals + r) * groups + group, count);
    }
    for (Index t = 0; t < steps; ++t, x += groups) {
        Vec y[kRivals] = {};
#pragma GCC unroll 9
        for (Index k = 0; k < kTaps; ++k) {
            const float* from = x + k * job.dilation * groups;
            const Vec tap = count == kLanes ? load(from) : load_first(from, count);
#pragma GCC unroll 8
            for (Index r = 0; r < kRivals; ++r) y[r] += tap * kernels[k][r];
        }
        const Vec best = larger(larger(larger(y[0], y[1]), larger(y[2], y[3])), larger(larger(y[4], y[5]), larger(y[6], y[7])));
        const Vec time = splat(float(t)), close = best - 1.f;
#pragma GCC unroll 8
        for (Index r = 0; r < kRivals; ++r) {
            const Vec pass = at_least(at_most(y[r] - thresholds[r], 1.f), 0.f);
            passes[r] += pass;
            late[r] += pass * time;
            wins[r] += at_least(y[r] - close, 0.f);
        }
    }
    double* to = job.counts + (row * groups + group) * kRivals * 3;
    for (Index lane = 0; lane < count; ++lane)
        for (Index r = 0; r < kRivals; ++r, to += 3) {
            to[0] += passes[r][lane];
            to[1] += late[r][lane] + double(first) * passes[r][lane];
            to[2] += wins[r][lane];
        }
}

inline void count_filters(const Filters& job) {
    const Index vectors = ceil_div(job.groups, kLanes);
    in_parallel(job, job.batch * vectors, [&](Index task) {
        const Index row = task / vectors, steps = job.lengths ? job.lengths[row] : job.steps;
        for (Index first = 0; first < steps; first += kCountedSteps)
            count_block(job, row, task % vectors * kLanes, first, least(kCountedSteps, steps - first));
    });
}

}  // namespace
}  // namespace recurra
