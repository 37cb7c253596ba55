// Dense layers. PyTorch's own products reach under half of the peak on AMD processors, and take a pass each for the
// bias, the ReLU and dropout.
#pragma once

#include "matmul.h"

namespace recurra {
namespace {

constexpr Index kDenseRows = 96;  // taken at a time, so that their outputs stay in the cache

class DenseLayer {
public:
    explicit DenseLayer(const Dense& job)
        : job_(job), inputs_(round_up(job.inputs, kLanes)), outputs_(round_up(job.outputs, kLanes)) {}

    // Each task packs the weights for itself, which leaves them in its own cache.
    Index task_size() const {
        Arena counter{nullptr};
        Space(*this, counter);
        return counter.used;
    }

    void forward(float* y, float* scratch) const {
        for_each_share(scratch, [&](Index member, Index begin, Index end, const Space& own) {
            pack(member, own.weights, false);
            clear(own.bias, outputs_);
            if (job_.bias) copy(own.bias, job_.bias + member * job_.outputs, job_.outputs);
            for (Index at = begin; at < end; at += kDenseRows) {
                const Index rows = least(kDenseRows, end - at);
                float* to = y + at * job_.outputs;
                multiply(rows, job_.inputs, outputs_, x_from(at), own.weights, own.outputs, false, {to, rows * job_.outputs});
                for (Index r = 0; r < rows; ++r, to += job_.outputs) {
                    const float* mask = mask_of(at + r);
                    along(job_.outputs, [&](Index j, auto read, auto write) {
                        Vec value = own.outputs(r, j) + load(own.bias + j);
                        if (job_.relu) value = at_least(value, 0.f);
                        write(to, mask ? value * read(mask) : value);
                    });
                }
            }
        });
    }

    // Each task writes its own gradients of the weights and biases, one task's after another's.
    void backward(const DenseGradients& io, float* scratch) const {
        for_each_share(scratch, [&](Index member, Index begin, Index end, const Space& own) {
            if (io.x) pack(member, own.pullback, true);
            clear(own.bias, outputs_);
            for (Index at = begin; at < end; at += kDenseRows) {
                const Index rows = least(kDenseRows, end - at);
                for (Index r = 0; r < rows; ++r) {
                    const float *mask = mask_of(at + r), *dy = io.y + (at + r) * job_.outputs;
                    const float* y = job_.relu ? io.output + (at + r) * job_.outputs : nullptr;
                    along(job_.outputs, [&](Index j, auto read, auto) {
                        Vec d = mask ? read(dy) * read(mask) : read(dy);
                        if (y) d = read(y) <= 0.f ? Vec{} : d;
                        own.outputs(r, j) = d;
                        store(own.bias + j, load(own.bias + j) + d);
                    });
                }
                multiply<true>(job_.inputs, rows, outputs_, x_from(at), own.outputs, own.weights, at > begin);
                if (!io.x) continue;
                float* dx = io.x + at * job_.inputs;
                multiply(rows, job_.outputs, inputs_, own.outputs, own.pullback, own.inputs, false, {dx, rows * job_.inputs});
                for (Index r = 0; r < rows; ++r) copy(dx + r * job_.inputs, own.inputs[r], job_.inputs);
            }
            const Index place = own.task * job_.members + member;
            move<false>(io.weight + place * job_.inputs * job_.outputs, own.weights, false);
            copy(io.bias + place * job_.outputs, own.bias, job_.outputs);
        });
    }

private:
    struct Space {
        Matrix weights, pullback;  // in a backward pass, `weights` and `bias` hold the sums of their gradients
        float* bias;
        Rows inputs, outputs;
        Index task = 0;

        Space(const DenseLayer& layer, Arena& arena)
            : weights(Matrix::packed(arena, layer.job_.inputs, layer.outputs_)),
              pullback(Matrix::packed(arena, layer.job_.outputs, layer.inputs_)),
              bias(arena.take(layer.outputs_)),
              inputs(arena.take_rows(kDenseRows, layer.inputs_)),
              outputs(arena.take_rows(kDenseRows, layer.outputs_)) {}
    };

    // Calls body(member, begin, end, space) for each task's share of each member's rows. None is empty.
    template <class Body>
    void for_each_share(float* scratch, Body body) const {
        const Index size = task_size();
        in_parallel(job_, job_.threads, [&](Index task) {
            Arena arena{scratch + task * size};
            Space own(*this, arena);
            own.task = task;
            for (Index member = 0, first = 0; member < job_.members; ++member, first += job_.rows)
                body(member, first + task * job_.rows / job_.threads, first + (task + 1) * job_.rows / job_.threads, own);
        });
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
};

}  // namespace
}  // namespace recurra
