// The counts of a classifier's filter bank. Each lane works on a group of its own, so short chunks fill the vectors too.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

constexpr Index kCountedSteps = 128;  // in float32, before the counts are added to those in float64

class FilterTask {
public:
    FilterTask(const Filters& job, Arena& arena)
        : job_(job),
          means_(arena.take((job.memory + job.steps) * job.inputs)),
          mixes_(reinterpret_cast<Vec*>(arena.take(2 * job.inputs * kLanes))),
          read_(reinterpret_cast<Vec*>(arena.take((job.memory + job.steps) * kLanes))) {}

    void run(Index row, Index level) {
        steps_ = job_.lengths ? job_.lengths[row] : job_.steps;
        dilation_ = job_.dilations[level];
        const Index span = (kTaps - 1) * dilation_, filters = job_.groups * kRivals;
        const float* x = job_.x + (row * (job_.memory + job_.steps) + job_.memory - span) * job_.inputs;
        average(x, span + steps_);
        for (Index group = 0; group < job_.groups; group += kLanes) {
            const Index lanes = least(kLanes, job_.groups - group);
            auto column = [&](const float* table, Index rows, Vec* to) {
                for (Index i = 0; i < rows; ++i) to[i] = load_first(table + (level * rows + i) * job_.groups + group, lanes);
            };
            column(job_.mixes, 2 * job_.inputs, mixes_);
            column(job_.kernels, kTaps * kRivals, kernels_);
            column(job_.thresholds, kRivals, thresholds_);
            mix(x, span + steps_);
            double totals[3][kRivals][kLanes] = {};
            for (Index first = 0; first < steps_; first += kCountedSteps) count(first, totals);
            for (Index kind = 0; kind < 3; ++kind) {
                double* to = job_.counts + ((row * 3 + kind) * job_.levels + level) * filters + group * kRivals;
                for (Index lane = 0; lane < lanes; ++lane)
                    for (Index r = 0; r < kRivals; ++r) *to++ = totals[kind][r][lane];
            }
        }
    }

private:
    // The mean of each value and the `dilation_` values before it.
    void average(const float* x, Index count) const {
        const Index inputs = job_.inputs;
        const double share = 1. / (dilation_ + 1);
        for (Index i = 0; i < inputs; ++i) {
            double total = 0;
            for (Index t = -dilation_ - 1; t < 0; ++t) total += x[t * inputs + i];
            for (Index t = 0; t < count; ++t) {
                total += double(x[t * inputs + i]) - x[(t - dilation_ - 1) * inputs + i];
                means_[t * inputs + i] = float(total * share);
            }
        }
    }

    void mix(const float* x, Index count) const {
        const Index inputs = job_.inputs;
        const float* means = means_;
        const Vec* mixes = mixes_;
        Vec* read = read_;
        for (Index t = 0; t < count; ++t, x += inputs, means += inputs) {
            Vec smooth{}, plain{};
            for (Index i = 0; i < inputs; ++i) smooth += means[i] * mixes[i], plain += x[i] * mixes[inputs + i];
            read[t] = smooth + plain;
        }
    }

    // Steps go several at a time, so that each weight is loaded once for them all.
    void count(Index first, double (&totals)[3][kRivals][kLanes]) const {
        constexpr int together = kRegisters / 16;
        const Index end = least(steps_, first + kCountedSteps);
        Vec sums[3][kRivals] = {};
        Index t = first;
        for (; t + together <= end; t += together) count_steps<together>(t, t - first, sums);
        for (; t < end; ++t) count_steps<1>(t, t - first, sums);
        for (Index r = 0; r < kRivals; ++r)
            for (Index lane = 0; lane < kLanes; ++lane) {
                totals[0][r][lane] += sums[0][r][lane];
                totals[1][r][lane] += sums[1][r][lane] + double(first) * sums[0][r][lane];
                totals[2][r][lane] += sums[2][r][lane];
            }
    }

    template <int N>
    RECURRA_INLINE void count_steps(Index step, Index time, Vec (&sums)[3][kRivals]) const {
        Vec y[N][kRivals] = {}, close[N];
        const Vec *read = read_ + step, *kernels = kernels_;
#pragma GCC unroll 3
        for (Index k = 0; k < kTaps; ++k, read += dilation_, kernels += kRivals)
#pragma GCC unroll 8
            for (Index r = 0; r < kRivals; ++r)
#pragma GCC unroll 2
                for (int i = 0; i < N; ++i) y[i][r] += read[i] * kernels[r];
#pragma GCC unroll 2
        for (int i = 0; i < N; ++i) {
            const Vec* v = y[i];
            close[i] = larger(larger(larger(v[0], v[1]), larger(v[2], v[3])), larger(larger(v[4], v[5]), larger(v[6], v[7]))) - 1.f;
        }
#pragma GCC unroll 8
        for (Index r = 0; r < kRivals; ++r) {
            Vec passes = sums[0][r], late = sums[1][r], wins = sums[2][r];
#pragma GCC unroll 2
            for (int i = 0; i < N; ++i) {
                const Vec pass = at_least(at_most(y[i][r] - thresholds_[r], 1.f), 0.f);
                passes += pass, late += pass * float(time + i), wins += at_least(y[i][r] - close[i], 0.f);
            }
            sums[0][r] = passes, sums[1][r] = late, sums[2][r] = wins;
        }
    }

    const Filters& job_;
    float* means_;
    Vec *mixes_, *read_;
    Vec kernels_[kTaps * kRivals], thresholds_[kRivals];
    Index steps_ = 0, dilation_ = 1;
};

}  // namespace
}  // namespace recurra
