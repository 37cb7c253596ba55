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
          sums_(reinterpret_cast<double*>(arena.take(2 * (job.memory + job.steps) * job.inputs))),
          means_(arena.take(2 * (job.memory + job.steps) * job.inputs)),
          mixes_(reinterpret_cast<Vec*>(arena.take(2 * job.inputs * kLanes))),
          read_(reinterpret_cast<Vec*>(arena.take((job.memory + job.steps) * kLanes))) {}

    void run(Index row, Index level) {
        steps_ = job_.lengths ? job_.lengths[row] : job_.steps;
        dilation_ = job_.dilations[level], stride_ = job_.strides[level];
        const Index start = job_.before ? (stride_ - job_.before[row] % stride_) % stride_ : 0;
        const Index span = (kTaps - 1) * dilation_, filters = job_.groups * kRivals;
        if (row != summed_) add_up(row);
        float* const sharp = means_ + (span + steps_) * job_.inputs;
        average(span, dilation_ + 1, means_);
        average(span, stride_, sharp);
        for (Index group = 0; group < job_.groups; group += kLanes) {
            const Index lanes = least(kLanes, job_.groups - group);
            auto column = [&](const float* table, Index rows, Vec* to) {
                for (Index i = 0; i < rows; ++i) to[i] = load_first(table + (level * rows + i) * job_.groups + group, lanes);
            };
            column(job_.mixes, 2 * job_.inputs, mixes_);
            column(job_.kernels, kTaps * kRivals, kernels_);
            column(job_.thresholds, kRivals, thresholds_);
            Index t = 0;
            for (; t + 4 <= span + steps_; t += 4) mix<4>(t, sharp);
            for (; t < span + steps_; ++t) mix<1>(t, sharp);
            double totals[3][kRivals][kLanes] = {};
            for (Index first = start; first < steps_; first += kCountedSteps * stride_) count(first, totals);
            for (Index kind = 0; kind < 3; ++kind) {
                double* to = job_.counts + ((row * 3 + kind) * job_.levels + level) * filters + group * kRivals;
                for (Index lane = 0; lane < lanes; ++lane)
                    for (Index r = 0; r < kRivals; ++r) *to++ = totals[kind][r][lane];
            }
        }
    }

private:
    // The running sums of a row's inputs, which all its levels share.
    void add_up(Index row) {
        const Index inputs = job_.inputs, end = (job_.memory + steps_) * inputs;
        const float* x = job_.x + row * (job_.memory + job_.steps) * inputs;
        for (Index i = 0; i < inputs; ++i) {
            double total = 0;
            for (Index at = i; at < end; at += inputs) sums_[at] = total += x[at];
        }
        summed_ = row;
    }

    // The mean of the `window` values that end at each step, from `span` steps before the first.
    void average(Index span, Index window, float* means) const {
        const Index inputs = job_.inputs, count = (span + steps_) * inputs;
        const double *to = sums_ + (job_.memory - span) * inputs, *from = to - window * inputs, share = 1. / window;
        for (Index i = 0; i < count; ++i) means[i] = float((to[i] - from[i]) * share);
    }

    template <int N>
    RECURRA_INLINE void mix(Index step, const float* sharp) const {
        const Index inputs = job_.inputs;
        Vec read[2][N] = {};
        for (Index i = 0; i < inputs; ++i)
#pragma GCC unroll 4
            for (int t = 0; t < N; ++t) {
                const Index at = (step + t) * inputs + i;
                read[0][t] += means_[at] * mixes_[i], read[1][t] += sharp[at] * mixes_[inputs + i];
            }
#pragma GCC unroll 4
        for (int t = 0; t < N; ++t) read_[step + t] = read[0][t] + read[1][t];
    }

    // Steps go several at a time, so that each weight is loaded once for them all.
    void count(Index first, double (&totals)[3][kRivals][kLanes]) const {
        constexpr int together = kRegisters / 16;
        const Index end = least(steps_, first + kCountedSteps * stride_);
        Vec sums[3][kRivals] = {};
        Index t = first;
        for (; t + (together - 1) * stride_ < end; t += together * stride_) count_steps<together>(t, t - first, sums);
        for (; t < end; t += stride_) count_steps<1>(t, t - first, sums);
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
                for (int i = 0; i < N; ++i) y[i][r] += read[i * stride_] * kernels[r];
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
                passes += pass, late += pass * float(time + i * stride_), wins += at_least(y[i][r] - close[i], 0.f);
            }
            sums[0][r] = passes, sums[1][r] = late, sums[2][r] = wins;
        }
    }

    const Filters& job_;
    double* sums_;
    float* means_;
    Vec *mixes_, *read_;
    Vec kernels_[kTaps * kRivals], thresholds_[kRivals];
    Index steps_ = 0, dilation_ = 1, stride_ = 1, summed_ = -1;
};

}  // namespace
}  // namespace recurra
