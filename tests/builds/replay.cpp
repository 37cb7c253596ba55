// Runs one kernel on a job read from standard input, and writes the results to standard output.
// It lets the tests check builds that this machine cannot load into Python.
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <vector>

#include "buffer.h"
#include "dispatch.h"

using namespace recurra;

namespace recurra {
extern const Kernel REPLAYED;
}

namespace {

std::deque<std::vector<float>> inputs, outputs;

template <class T>
std::vector<T> read(Index count) {
    std::vector<T> values(count);
    if (std::fread(values.data(), sizeof(T), count, stdin) != values.size()) std::exit(2);
    return values;
}

// An array comes after its size. One of size 0 is absent.
float* input() { return inputs.emplace_back(read<float>(read<Index>(1)[0])).empty() ? nullptr : inputs.back().data(); }
float* output(Index size) { return size ? outputs.emplace_back(size).data() : nullptr; }

std::int32_t in_turn(Index begin, Index end, Index, void (*body)(Index, Index, void*), void* context) {
    body(begin, end, context);
    return 0;
}

}  // namespace

int main() {
    const std::vector<Index> n = read<Index>(11);
    Job job{};
    job.spec = {Cell(n[0]), Activation(n[1]), GateActivation(n[2]), n[3] != 0, n[4], n[5], n[6]};
    job.batch = n[7], job.steps = n[8], job.reverse = n[9], job.threads = n[10], job.parallel_for = in_turn;
    const std::vector<Index> lengths = read<Index>(job.batch);
    const Index width = n[6] ? n[6] : n[5], cells = job.spec.cell == Cell::lstm ? job.batch * n[5] : 0;
    auto sequences = [&](float* data, Index size) { return Sequences{data, job.steps * size, size}; };

    job.lengths = lengths.data();
    job.weights = {input(), input(), input(), input(), input(), input(), input()};
    job.mask = input();
    job.x = sequences(input(), n[4]);
    const Buffer tape(job.batch * (job.steps + 1) * REPLAYED.record_size(job.spec));
    job.tape = tape.data();
    const Index positions = job.batch * job.steps;
    run_forward(REPLAYED, job, {{input(), input()}, sequences(output(positions * width), width), {output(job.batch * width), output(cells)}});

    auto like = [](int i) { return output(inputs[i].size()); };
    run_backward(REPLAYED, job,
                 {sequences(input(), width), {input(), input()}, sequences(like(8), n[4]), {like(9), like(10)},
                  {like(0), like(1), like(2), like(3), like(4), like(5), like(6)}});
    for (const std::vector<float>& values : outputs) std::fwrite(values.data(), sizeof(float), values.size(), stdout);
}
