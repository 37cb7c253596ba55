// One instruction set's kernel. The build compiles this file once per set, with that set's flags,
// RECURRA_VARIANT (its name), RECURRA_LANES (floats in a vector) and RECURRA_REGISTERS.
#include "backward.h"
#include "dense.h"
#include "dropout.h"
#include "filters.h"
#include "forward.h"
#include "pooling.h"
#include "shapelets.h"
#include "short_rows.h"

namespace recurra {
namespace {

Index record_size(const Spec& spec) { return Layout(spec).record; }

Index packed_size(const Spec& spec) { return Packed::size(Layout(spec)); }

void pack(const Spec& spec, const Weights& weights, float* packed) {
    const Layout layout(spec);
    Packed(layout, packed).pack(weights);
}

// Scratch space for the forward pass: the packed weights unless the job has them, then each task's buffers.
Index forward_task_size(const Job& job, const Packed& weights) {
    Arena counter{nullptr};
    ForwardTask(job, weights, counter);
    return counter.used;
}

Index forward_scratch(const Job& job) {
    const Layout layout(job.spec);
    const Packed weights(layout, nullptr);
    return (job.packed ? 0 : weights.space.used) + job.tasks * forward_task_size(job, weights);
}

void forward(const Job& job, const Forward& io, float* scratch) {
    const Layout layout(job.spec);
    const Packed weights(layout, job.packed ? job.packed : scratch);
    if (!job.packed) {
        runs_unpacked(job) ? weights.affine.pack(layout, job.weights) : weights.pack(job.weights);
        scratch += weights.space.used;
    }
    const Index size = forward_task_size(job, weights);
    in_parallel(job, job.tasks, [&](Index index) {
        Arena arena{scratch + index * size};
        ForwardTask task(job, weights, arena);
        for_each_strip(job, index, [&](const Strip& strip) { task.run(strip, io); });
    });
}

// Scratch space for the backward pass: the pullbacks, then each task's gradient sums and buffers.
Index backward_task_size(const Job& job, const Layout& layout, const Pullbacks& weights) {
    const Packed sums(layout, nullptr);
    Arena counter = sums.space;
    BackwardTask(job, layout, weights, sums, counter);
    return counter.used;
}

Index backward_scratch(const Job& job) {
    const Layout layout(job.spec);
    Arena counter{nullptr};
    const Pullbacks weights(layout, counter);
    return counter.used + job.tasks * backward_task_size(job, layout, weights);
}

void backward(const Job& job, const Backward& io, float* scratch) {
    const Layout layout(job.spec);
    Arena shared{scratch};
    const Pullbacks weights(layout, shared);
    weights.pack(layout, job.weights, io.x.data);
    float* const first = scratch + shared.used;
    const Index size = backward_task_size(job, layout, weights), sum_size = Packed::size(layout);
    in_parallel(job, job.tasks, [&](Index index) {
        const Packed sums(layout, first + index * size);
        clear(sums.space.base, sum_size);
        Arena arena = sums.space;
        BackwardTask task(job, layout, weights, sums, arena);
        for_each_strip(job, index, [&](const Strip& strip) { task.run(strip, io); });
        task.flush();
    });
    // Tasks are summed in a fixed order, so that a result does not depend on timing.
    constexpr Index chunk = 1 << 15;
    if (job.tasks > 1)
        in_parallel(job, ceil_div(sum_size, chunk), [&](Index part) {
            const Index at = part * chunk;
            for (Index i = 1; i < job.tasks; ++i) add(first + at, first + i * size + at, least(chunk, sum_size - at));
        });
    Packed(layout, first).unpack(io.weights);
}

// The other layers have one task for each thread, with scratch space of its own.
template <class Task, class Work>
Index scratch_for(const Work& job) {
    Arena counter{nullptr};
    Task(job, counter);
    return job.threads * counter.used;
}

template <class Task, class Work, class Body>
void each_task(const Work& job, float* scratch, Body body) {
    const Index size = scratch_for<Task>(job) / job.threads;
    in_parallel(job, job.threads, [&](Index index) {
        Arena arena{scratch + index * size};
        Task task(job, arena);
        body(task, index);
    });
}

void dense_forward(const Dense& job, float* y, float* scratch) {
    each_task<DenseTask>(job, scratch, [&](DenseTask& task, Index index) { task.forward(index, y); });
}

void dense_backward(const Dense& job, const DenseGradients& io, float* scratch) {
    each_task<DenseTask>(job, scratch, [&](DenseTask& task, Index index) { task.backward(index, io); });
    Arena arena{scratch};
    for (Index index = 0; index < job.threads; ++index) DenseTask(job, arena).add_shared(index, io);
}

void count_filters(const Filters& job, float* scratch) {
    each_task<FilterTask>(job, scratch, [&](FilterTask& task, Index index) {
        for (Index i = index; i < job.batch * job.levels; i += job.threads) task.run(i / job.levels, i % job.levels);
    });
}

void match_shapelets(const Shapelets& job, float* scratch) {
    each_task<ShapeletTask>(job, scratch, [&](ShapeletTask& task, Index index) {
        for (Index i = index; i < job.batch * job.scales; i += job.threads)
            for (Index channel = 0; channel < job.channels; ++channel) task.run(i / job.scales, i % job.scales, channel);
    });
}

void pooling_forward(const Pooling& job, const float* weight, const float* bias, float* y, float* winners, float* scratch) {
    each_task<PoolingTask>(job, scratch, [&](PoolingTask& task, Index index) { task.forward(index, weight, bias, y, winners); });
}

void pooling_backward(const Pooling& job, const float* dy, const float* winners, float* weight, float* bias, float* scratch) {
    each_task<PoolingTask>(job, scratch, [&](PoolingTask& task, Index index) {
        task.backward(index, dy, winners, weight + index * job.outputs * job.inputs * job.taps, bias + index * job.outputs);
    });
}

float spin(Index rounds, Index* flops) {
    constexpr int chains = 12;
    const Vec factor = splat(1.f - 1.f / rounds);
    Vec values[chains], total{};
    for (int i = 0; i < chains; ++i) values[i] = splat(i + 2.f);
    for (Index round = 0; round < rounds; ++round)
#pragma GCC unroll 12
        for (int i = 0; i < chains; ++i) values[i] = values[i] * factor + factor;
    for (int i = 0; i < chains; ++i) total += values[i];
    *flops = 2 * rounds * chains * kLanes;
    return sum(total);
}

}  // namespace

#define RECURRA_QUOTE(name) #name
#define RECURRA_NAME(name) RECURRA_QUOTE(name)

extern const Kernel RECURRA_VARIANT;
const Kernel RECURRA_VARIANT = {
    RECURRA_NAME(RECURRA_VARIANT), record_size, packed_size, pack, forward_scratch, backward_scratch, forward, backward, drop,
    scratch_for<DenseTask, Dense>, dense_forward, dense_backward,
    scratch_for<FilterTask, Filters>, count_filters,
    scratch_for<ShapeletTask, Shapelets>, match_shapelets,
    scratch_for<PoolingTask, Pooling>, pooling_forward, pooling_backward,
    normalize_rows, softmax_rows, combine_rows, rank_rows,
    spin,
};

}  // namespace recurra
