// Dense layers. PyTorch's own products reach under half of the peak on AMD processors, and take a pass each for the
// bias, the ReLU and dropout.
#pragma once

#include "matmul.h"

namespace recurra {
namespace {

constexpr Index kDenseRows = 96;  // taken at a time, so that their outputs stay in the cache

// Each task packs the weights for itself, which leaves them in its own cache.
class DenseTask {
public:
    DenseTask(const Dense& job, Arena& arena)
        : job_(job), inputs_(round_up(job.inputs, kLanes)), outputs_(round_up(job.outputs, kLanes)),
          weights_(Matrix::packed(arena, job.inputs, outputs_)), pullback_(Matrix::packed(arena, job.outputs, inputs_)),
          bias_(arena.take(outputs_)), shared_(arena.take(job.threads > 1 ? (job.inputs + 1) * job.outputs : 0)),
          dx_(arena.take_rows(kDenseRows, inputs_)), values_(arena.take_rows(kDenseRows, outputs_)) {}

    void forward(Index task, float* y) const {
        for_each_share(task, [&](Index member, Index begin, Index end) {
            pack(member, weights_, false);
            clear(bias_, outputs_);
            if (job_.bias) copy(bias_, job_.bias + member * job_.outputs, job_.outputs);
            for (Index at = begin; at < end; at += kDenseRows) {
                const Index rows = least(kDenseRows, end - at);
                float* to = y + at * job_.outputs;
                multiply(rows, job_.inputs, outputs_, x_from(at), weights_, values_, false, {to, rows * job_.outputs});
                for (Index r = 0; r < rows; ++r, to += job_.outputs) {
                    const float* mask = mask_of(at + r);
                    along(job_.outputs, [&](Index j, auto read, auto write) {
                        Vec value = values_(r, j) + load(bias_ + j);
                        if (job_.relu) value = at_least(value, 0.f);
                        write(to, mask ? value * read(mask) : value);
                    });
                }
            }
        });
    }

    // Here `weights_` and `bias_` hold the sums of their gradients.
    void backward(Index task, const DenseGradients& io) const {
        for_each_share(task, [&](Index member, Index begin, Index end) {
            if (io.x) pack(member, pullback_, true);
            clear(bias_, outputs_);
            for (Index at = begin; at < end; at += kDenseRows) {
                const Index rows = least(kDenseRows, end - at);
                for (Index r = 0; r < rows; ++r) {
                    const float *mask = mask_of(at + r), *dy = io.y + (at + r) * job_.outputs;
                    const float* y = job_.relu ? io.output + (at + r) * job_.outputs : nullptr;
                    along(job_.outputs, [&](Index j, auto read, auto) {
                        Vec d = mask ? read(dy) * read(mask) : read(dy);
                        if (y) d = read(y) <= 0.f ? Vec{} : d;
                        values_(r, j) = d;
                        store(bias_ + j, load(bias_ + j) + d);
                    });
                }
                multiply<true>(job_.inputs, rows, outputs_, x_from(at), values_, weights_, at > begin);
                if (!io.x) continue;
                float* dx = io.x + at * job_.inputs;
                multiply(rows, job_.outputs, inputs_, values_, pullback_, dx_, false, {dx, rows * job_.inputs});
                for (Index r = 0; r < rows; ++r) copy(dx + r * job_.inputs, dx_[r], job_.inputs);
            }
            const bool opens = begin == member * job_.rows;
            const Index size = job_.inputs * job_.outputs;
            move<false>(opens ? io.weight + member * size : shared_, weights_, false);
            copy(opens ? io.bias + member * job_.outputs : shared_ + size, bias_, job_.outputs);
        });
    }

    // Once all tasks are done: adds the gradients of a member whose first rows were an earlier task's.
    void add_shared(Index task, const DenseGradients& io) const {
        const Index member = first_row(task) / job_.rows, size = job_.inputs * job_.outputs;
        if (first_row(task) == member * job_.rows) return;
        for (Index i = 0; i < size; ++i) io.weight[member * size + i] += shared_[i];
        for (Index i = 0; i < job_.outputs; ++i) io.bias[member * job_.outputs + i] += shared_[size + i];
    }

private:
    Index first_row(Index task) const { return task * job_.members * job_.rows / job_.threads; }

    // Calls body(member, begin, end) for each member that has rows in the task's share. A share is one stretch of all the
    // rows, as in PyTorch's operators, so that few tasks pack the same weights.
    template <class Body>
    void for_each_share(Index task, Body body) const {
        for (Index begin = first_row(task), end; begin < first_row(task + 1); begin = end) {
            const Index member = begin / job_.rows;
            body(member, begin, end = least((member + 1) * job_.rows, first_row(task + 1)));
        }
    }

    // Calls body(column, read, write) for each vector of a caller's row. `read` and `write` stay within that row.
    template <class Body>
    static RECURRA_INLINE void along(Index width, Body body) {
        Index j = 0;
        for (; j + kLanes <= width; j += kLanes)
            body(j, [=](const float* row) { return load(row + j); }, [=](float* row, Vec v) { store(row + j, v); });
        if (const Index rest = width - j)
            body(j, [=](const float* row) { return load_first(row + j, rest); },
                 [=](float* row, Vec v) { store_first(row + j, v, rest); });
    }

    Rows x_from(Index row) const { return {const_cast<float*>(job_.x) + row * job_.x_stride, job_.x_stride}; }
    const float* mask_of(Index row) const { return job_.mask ? job_.mask + row / job_.mask_rows * job_.outputs : nullptr; }

    void pack(Index member, Matrix to, bool backwards) const {
        move<true>(const_cast<float*>(job_.weight) + member * job_.inputs * job_.outputs, to, backwards);
    }

    // Between the caller's weights and a matrix from the inputs to the outputs or, `backwards`, the other way.
    template <bool Pack>
    void move(float* plain, Matrix packed, bool backwards) const {
        const Index depth = backwards ? job_.outputs : job_.inputs, width = backwards ? job_.inputs : job_.outputs;
        if (job_.outputs_first != backwards) return transpose<Pack>(plain, width, depth, packed, 0, 0);
        for (Index k = 0; k < depth; ++k)
            along(width, [&](Index j, auto read, auto write) {
                if (Pack) store(packed.at(k, j), read(plain + k * width));
                else write(plain + k * width, load(packed.at(k, j)));
            });
    }

    const Dense& job_;
    Index inputs_, outputs_;  // padded
    Matrix weights_, pullback_;
    float *bias_, *shared_;
    Rows dx_, values_;
};

}  // namespace
}  // namespace recurra
