// Built with baseline flags only: it runs before anything is known about the processor.
#include "dispatch.h"

#include <algorithm>
#include <memory>
#include <new>
#include <numeric>

#if defined(__linux__)
#include <sys/mman.h>
#endif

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

// A large array is fresh memory on every call, and faulting it in 4 kB at a time can take as long
// as the arithmetic. This is a hint, so failure does not matter.
void prefer_huge_pages([[maybe_unused]] const float* data, [[maybe_unused]] Index count) {
#if defined(MADV_HUGEPAGE)
    constexpr std::uintptr_t huge = 2 << 20;
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    const std::uintptr_t begin = (start + huge - 1) / huge * huge, end = (start + count * sizeof(float)) / huge * huge;
    if (data && begin + huge < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

class Scratch {
public:
    explicit Scratch(Index count) : memory_(new float[count + 16]) {}
    float* aligned() const { return memory_.get() + -reinterpret_cast<std::uintptr_t>(memory_.get()) % 64 / sizeof(float); }

private:
    std::unique_ptr<float[]> memory_;
};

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
    prefer_huge_pages(job.tape, job.batch * (job.steps + 1) * kernel.record_size(job.spec));
    prefer_huge_pages(io.y.data, job.batch * job.steps * output);
    kernel.forward(job, io, Scratch(kernel.forward_scratch(job)).aligned());
}

void run_backward(const Kernel& kernel, Job job, const Backward& io) {
    const std::vector<Index> order = plan(job);
    prefer_huge_pages(io.x.data, job.batch * job.steps * job.spec.input);
    kernel.backward(job, io, Scratch(kernel.backward_scratch(job)).aligned());
}

}  // namespace recurra
