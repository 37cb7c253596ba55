// Built with baseline flags only: it runs before anything is known about the processor.
#include "dispatch.h"

#include <algorithm>
#include <numeric>

#include "buffer.h"

namespace recurra {

extern const Kernel baseline, avx2, avx512, neon;

namespace {

// Below this many multiply-adds, a task takes less time than waking a thread.
constexpr double kTaskWork = 1 << 19;

// Sets the number of tasks and deals the rows out, longest first, so that all get equal work.
std::vector<Index> plan(Job& job) {
    const Spec& spec = job.spec;
    const Index gates = spec.cell == Cell::rnn ? 1 : spec.cell == Cell::lstm ? 4 : 3;
    const double work = double(job.batch) * job.steps * gates * spec.hidden * (spec.input + spec.hidden + 16);
    job.tasks = std::max<Index>(1, Index(std::min({work / kTaskWork, double(job.threads), double(job.batch)})));

    std::vector<Index> order(job.batch);
    std::iota(order.begin(), order.end(), 0);
    if (job.lengths) {
        std::vector<Index> sorted = order;
        std::stable_sort(sorted.begin(), sorted.end(), [&](Index a, Index b) { return job.lengths[a] > job.lengths[b]; });
        auto next = sorted.begin();
        for (Index round = 0; next != sorted.end(); ++round)
            for (Index turn = 0; turn < job.tasks; ++turn) {
                const Index task = round % 2 ? job.tasks - 1 - turn : turn;
                const Index place = task * job.batch / job.tasks + round;
                if (place < (task + 1) * job.batch / job.tasks) order[place] = *next++;
            }
    }
    job.order = order.data();
    return order;
}

}  // namespace

const std::vector<const Kernel*>& runnable_kernels() {
    static const std::vector<const Kernel*> kernels = [] {
        std::vector<const Kernel*> found;
#if defined(__x86_64__)
        const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
        if (has_avx2 && __builtin_cpu_supports("avx512f")) found.push_back(&avx512);
        if (has_avx2) found.push_back(&avx2);
#elif defined(__aarch64__)
        found.push_back(&neon);
#endif
        found.push_back(&baseline);
        return found;
    }();
    return kernels;
}

void run_forward(const Kernel& kernel, Job job, const Forward& io) {
    const std::vector<Index> order = plan(job);
    const Index output = job.spec.projection ? job.spec.projection : job.spec.hidden;
    prefer_huge_pages(io.y.data, job.batch * job.steps * output);
    kernel.forward(job, io, Buffer(kernel.forward_scratch(job)).data());
}

void run_backward(const Kernel& kernel, Job job, const Backward& io) {
    const std::vector<Index> order = plan(job);
    prefer_huge_pages(io.x.data, job.batch * job.steps * job.spec.input);
    kernel.backward(job, io, Buffer(kernel.backward_scratch(job)).data());
}

}  // namespace recurra
