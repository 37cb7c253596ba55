// A causal convolution, the maximum over each few steps, and a ReLU. Only a few steps' outputs exist at a time.
#pragma once

#include "matmul.h"

namespace recurra {
namespace {

constexpr Index kPooledRows = 192;  // steps that are filtered at a time, or more if one maximum takes more

class PoolingTask {
public:
    // The weights have a last row for the bias. In a backward pass they are the sums of their gradients.
    PoolingTask(const Pooling& job, Arena& arena)
        : job_(job), depth_(job.taps * job.inputs + 1), width_(round_up(job.outputs, kLanes)),
          at_once_(most(1, kPooledRows / job.pool)), weights_(Matrix::packed(arena, depth_, width_)),
          windows_(arena.take_rows(at_once_ * job.pool, depth_ + 2)), values_(arena.take_rows(at_once_ * job.pool, width_)) {}

    void forward(Index task, const float* weight, const float* bias, float* y, float* winners) const {
        each_weight([&](float& ours, Index at, Index unit) {
            ours = unit >= job_.outputs ? 0.f : at >= 0 ? weight[at] : bias[unit];
        });
        each_block(task, [&](Index output, Index count, Index skipped) {
            multiply(count * job_.pool, depth_, width_, windows_, weights_, values_);
            each_vector(output, count, [&](Index i, Index j, Index at, Index lanes) {
                Vec best{}, winner = splat(-1.f);
                for (Index p = i ? 0 : skipped; p < job_.pool; ++p) {
                    const Vec value = values_(i * job_.pool + p, j);
                    const Bits wins = (value > best) | (value != value);
                    best = wins ? value : best, winner = wins ? splat(float(p)) : winner;
                }
                store_first(y + at, best, lanes);
                if (winners) store_first(winners + at, winner, lanes);
            });
        });
    }

    void backward(Index task, const float* dy, const float* winners, float* by_weight, float* by_bias) const {
        each_weight([](float& ours, Index, Index) { ours = 0.f; });
        each_block(task, [&](Index output, Index count, Index) {
            each_vector(output, count, [&](Index i, Index j, Index at, Index lanes) {
                const Vec d = load_first(dy + at, lanes), winner = load_first(winners + at, lanes);
                for (Index p = 0; p < job_.pool; ++p) values_(i * job_.pool + p, j) = winner == float(p) ? d : Vec{};
            });
            multiply<true>(depth_, count * job_.pool, width_, windows_, values_, weights_, true);
        });
        each_weight([&](float& ours, Index at, Index unit) {
            if (unit < job_.outputs) (at >= 0 ? by_weight[at] : by_bias[unit]) = ours;
        });
    }

private:
    // Calls body(packed weight, its place among the caller's or -1 for a bias, its unit), also for the padding.
    template <class Body>
    void each_weight(Body body) const {
        for (Index unit = 0; unit < width_; ++unit) {
            for (Index tap = 0; tap < job_.taps; ++tap)
                for (Index i = 0; i < job_.inputs; ++i)
                    body(*weights_.at(tap * job_.inputs + i, unit), (unit * job_.inputs + i) * job_.taps + tap, unit);
            body(*weights_.at(depth_ - 1, unit), -1, unit);
        }
    }

    // Fills `windows_` for a few outputs of the task's rows at a time. Then it calls body(first of those outputs in the
    // batch, their count, steps of the first that lie before the start).
    template <class Body>
    void each_block(Index task, Body body) const {
        const Index outputs = ceil_div(job_.steps - job_.first, job_.pool), inputs = job_.inputs;
        for (Index row = task * job_.batch / job_.threads; row < (task + 1) * job_.batch / job_.threads; ++row)
            for (Index output = 0; output < outputs; output += at_once_) {
                const Index count = least(at_once_, outputs - output), start = job_.first + (output - 1) * job_.pool + 1;
                const float* x = job_.x + row * job_.steps * inputs;
                for (Index tap = 0; tap < job_.taps; ++tap) {
                    const Index from = start - (job_.taps - 1 - tap) * job_.dilation;
                    const Rows to = windows_.from_column(tap * inputs);
                    Index r = 0;
                    for (; r < least(-from, count * job_.pool); ++r) clear(to[r], inputs);
                    // A few inputs go as one short vector. The next tap, or the bias, overwrites what is too much.
                    const Index whole = inputs < 4 ? least(count * job_.pool, job_.steps - from - 3) : 0;
                    for (; r < whole; ++r) store(to[r], load<Quad>(x + (from + r) * inputs));
                    for (; r < count * job_.pool; ++r) copy(to[r], x + (from + r) * inputs, inputs);
                }
                for (Index r = 0; r < count * job_.pool; ++r) windows_[r][depth_ - 1] = 1.f;
                body(row * outputs + output, count, most(0, -start));
            }
    }

    // Calls body(output in the block, column, place in the caller's arrays, lanes that are no padding).
    template <class Body>
    RECURRA_INLINE void each_vector(Index output, Index count, Body body) const {
        each(count, width_, [&](Index i, Index j) { body(i, j, (output + i) * job_.y_stride + j, least(kLanes, job_.outputs - j)); });
    }

    const Pooling& job_;
    Index depth_, width_, at_once_;
    Matrix weights_;
    Rows windows_, values_;
};

}  // namespace
}  // namespace recurra
