// The Python binding. It takes addresses on trust: the Python that calls it checks them all.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "buffer.h"
#include "dispatch.h"
#include "short_rows_binding.h"
#include "stack.h"
#include "windows.h"

namespace nb = nanobind;
using namespace recurra;

namespace {

template <std::size_t N>
using Numbers = std::array<Index, N>;

ParallelFor parallel_for = nullptr;

const Kernel& kernel(std::size_t variant) { return *runnable_kernels().at(variant); }

float* address(Index number) { return reinterpret_cast<float*>(number); }
State state(const Index* n) { return {address(n[0]), address(n[1])}; }

Weights weights(const Index* n) {
    return {address(n[0]), address(n[1]), address(n[2]), address(n[3]), address(n[4]), address(n[5]), address(n[6])};
}

Spec spec(const Numbers<7>& n) { return {Cell(n[0]), Activation(n[1]), GateActivation(n[2]), n[3] != 0, n[4], n[5], n[6]}; }

// `Call` in kernels/_spec.py.
struct Call {
    Index variant, threads, batch_first, forwards, backwards, layers, kept;

    explicit Call(const Numbers<7>& n)
        : variant(n[0]), threads(parallel_for ? n[1] : 1), batch_first(n[2]), forwards(n[3]), backwards(n[4]), layers(n[5]), kept(n[6]) {}

    // From an address and the strides of the first two axes.
    Sequences strided(const Numbers<3>& n) const { return {address(n[0]), n[batch_first ? 1 : 2], n[batch_first ? 2 : 1]}; }

    Dropout dropout(Index seed) const { return {kept, seed ? *reinterpret_cast<const std::uint64_t*>(seed) : 0, threads, parallel_for}; }
};

// Three other addresses come first, and then those of each part's weights.
std::vector<Weights> each_parts_weights(const std::vector<Index>& addresses) {
    std::vector<Weights> found;
    for (std::size_t at = 3; at < addresses.size(); at += 7) found.push_back(weights(&addresses[at]));
    return found;
}

// `batch` holds the sizes of x's first two axes, and the addresses of the lengths, the tape and the seed. `addresses` holds
// those of the masks, h, c and the weights.
Stack stack_of(const Numbers<7>& layer, const Call& call, const Numbers<5>& batch, const std::vector<Index>& addresses,
               const Numbers<3>& x) {
    Job job{};
    job.spec = spec(layer);
    job.batch = batch[call.batch_first ? 0 : 1];
    job.steps = batch[call.batch_first ? 1 : 0];
    job.lengths = reinterpret_cast<const Index*>(batch[2]);
    job.tape = address(batch[3]);
    job.mask = address(addresses[0]);
    job.x = call.strided(x);
    job.threads = call.threads;
    job.parallel_for = parallel_for;
    return {job, call.layers, call.forwards != 0, call.backwards != 0, call.batch_first != 0, each_parts_weights(addresses),
            call.dropout(batch[4])};
}

// `out` holds the addresses of y, h and c.
void forward(Numbers<7> layer, Numbers<7> settings, Numbers<5> batch, const std::vector<Index>& addresses, Numbers<3> x,
             Numbers<3> out) {
    const Call call(settings);
    const Stack stack = stack_of(layer, call, batch, addresses, x);
    run_forward(kernel(call.variant), stack, {state(&addresses[1]), stack.contiguous(address(out[0]), stack.width()), state(&out[1])});
}

// The state in `addresses` is the final one's gradient; `out` has those of x, h, c and the weights.
void backward(Numbers<7> layer, Numbers<7> settings, Numbers<5> batch, const std::vector<Index>& addresses, Numbers<3> x,
              Numbers<3> dy, const std::vector<Index>& out) {
    const Call call(settings);
    const Stack stack = stack_of(layer, call, batch, addresses, x);
    const Sequences dx = stack.contiguous(address(out[0]), stack.first.spec.input);
    run_backward(kernel(call.variant), stack, {call.strided(dy), state(&addresses[1]), dx, state(&out[1]), {}}, each_parts_weights(out));
}

void drop(Numbers<7> settings, Index seed, Index layer, Index values, Index count) {
    const Call call(settings);
    kernel(call.variant).drop(call.dropout(seed), layer, address(values), count);
}

// `sizes` holds the variant, the threads, and then the sizes and flags of `Dense` in order; `in` holds x, the weights,
// the bias and the mask.
Dense dense(const Numbers<10>& sizes, const Numbers<4>& in) {
    return {sizes[2], sizes[3], sizes[4], sizes[5], sizes[6] != 0, sizes[7] != 0, address(in[0]), sizes[8],
            address(in[1]), address(in[2]), address(in[3]), sizes[9], sizes[1], parallel_for};
}

void dense_forward(Numbers<10> sizes, Numbers<4> in, Index y) {
    const Dense job = dense(sizes, in);
    const Kernel& chosen = kernel(sizes[0]);
    chosen.dense_forward(job, address(y), Buffer(chosen.dense_scratch(job)).data());
}

// `io` holds the addresses of `DenseGradients`.
void dense_backward(Numbers<10> sizes, Numbers<4> in, Numbers<5> io) {
    const Dense job = dense(sizes, in);
    const Kernel& chosen = kernel(sizes[0]);
    chosen.dense_backward(job, {address(io[0]), address(io[1]), address(io[2]), address(io[3]), address(io[4])},
                          Buffer(chosen.dense_scratch(job)).data());
}

// `sizes` holds the variant, the threads, and then the sizes of `Pooling` in order. `io` holds x, and then the arrays that
// the kernel's function takes.
template <auto Pass>
void pooling(Numbers<11> sizes, Numbers<5> io) {
    const Pooling job{sizes[2], sizes[3], sizes[4], sizes[5], sizes[6], sizes[7], sizes[8], sizes[9], sizes[10],
                      address(io[0]), sizes[1], parallel_for};
    const Kernel& chosen = kernel(sizes[0]);
    (chosen.*Pass)(job, address(io[1]), address(io[2]), address(io[3]), address(io[4]), Buffer(chosen.pooling_scratch(job)).data());
}

template <class T, std::size_t Axes>
using Array = nb::ndarray<T, nb::ndim<Axes>, nb::c_contig, nb::device::cpu>;

template <class Given>
void require_shape(const Given& array, std::initializer_list<Index> shape, const char* message) {
    if (!std::equal(shape.begin(), shape.end(), array.shape_ptr())) throw nb::value_error(message);
}

const Index* checked(const std::optional<Array<const Index, 1>>& lengths, Index batch, Index steps) {
    if (!lengths) return nullptr;
    require_shape(*lengths, {batch}, "Expected one length for each row.");
    for (Index i = 0; i < batch; ++i)
        if (lengths->data()[i] < 0 || lengths->data()[i] > steps) throw nb::value_error("Expected lengths within x.");
    return lengths->data();
}

void require_dilations(const std::vector<Index>& dilations, const std::vector<Index>& strides, Index widest) {
    for (const Index dilation : dilations)
        if (dilation < 1 || dilation > dilations.back() || dilation > widest)
            throw nb::value_error("Expected dilations from 1 up to the last, which x must span.");
    if (!std::equal(strides.begin(), strides.end(), dilations.begin(), dilations.end(), [](Index s, Index d) { return 1 <= s && s <= d; }))
        throw nb::value_error("Expected a stride for each dilation, from 1 up to it.");
}

void count_filters(std::size_t variant, Index threads, Array<const float, 3> x, std::vector<Index> dilations,
                   std::vector<Index> strides, Array<const float, 3> mixes, Array<const float, 4> kernels,
                   Array<const float, 3> thresholds, std::optional<Array<const Index, 1>> before,
                   std::optional<Array<const Index, 1>> lengths, Array<double, 5> counts) {
    const Index batch = x.shape(0), span = x.shape(1), inputs = x.shape(2), levels = dilations.size(), groups = mixes.shape(2);
    require_dilations(dilations, strides, (span - 1) / kTaps);
    const Index memory = levels ? kTaps * dilations.back() + 1 : 0, steps = span - memory;
    require_shape(mixes, {levels, 2 * inputs, groups}, "Expected mixes of shape (levels, 2 inputs, groups).");
    require_shape(kernels, {levels, kTaps, kRivals, groups}, "Expected kernels of shape (levels, 9, 8, groups).");
    require_shape(thresholds, {levels, kRivals, groups}, "Expected thresholds of shape (levels, 8, groups).");
    require_shape(counts, {batch, 3, levels, groups, kRivals}, "Expected counts of shape (batch, 3, levels, groups, 8).");
    const Filters job{batch, steps, memory, inputs, levels, groups, dilations.data(), strides.data(),
                      checked(before, batch, INT64_MAX), checked(lengths, batch, steps),
                      x.data(), mixes.data(), kernels.data(), thresholds.data(), counts.data(), threads, parallel_for};
    const Kernel& chosen = kernel(variant);
    const nb::gil_scoped_release others_may_run;
    chosen.count_filters(job, Buffer(chosen.filters_scratch(job)).data());
}

void match_shapelets(std::size_t variant, Index threads, Array<const float, 3> x, std::vector<Index> dilations,
                     std::vector<Index> strides, Array<const Index, 2> read, Array<const double, 1> flatness,
                     Array<const double, 4> weights, std::optional<Array<const Index, 1>> before,
                     std::optional<Array<const Index, 1>> lengths, Array<double, 2> distances) {
    const Index batch = x.shape(0), span = x.shape(1), inputs = x.shape(2), scales = dilations.size();
    const Index channels = read.shape(1), shapelets = weights.shape(3);
    require_dilations(dilations, strides, span / kShapeletTaps);
    const Index memory = scales ? kShapeletTaps * dilations.back() : 0, steps = span - memory;
    require_shape(read, {scales, channels}, "Expected the channels that each scale reads.");
    if (std::any_of(read.data(), read.data() + read.size(), [&](Index input) { return input < 0 || input >= inputs; }))
        throw nb::value_error("Expected channels that x has.");
    require_shape(flatness, {scales}, "Expected a flatness for each scale.");
    require_shape(weights, {scales, kForms * channels, kShapeletTaps + 2, shapelets},
                  "Expected weights of shape (scales, 4 channels, 13, shapelets).");
    require_shape(distances, {batch, scales * kForms * channels * shapelets}, "Expected a distance for each row and shapelet.");
    const Shapelets job{batch, steps, memory, inputs, scales, channels, shapelets, dilations.data(), strides.data(),
                        read.data(), flatness.data(), checked(before, batch, INT64_MAX), checked(lengths, batch, steps),
                        x.data(), weights.data(), distances.data(), threads, parallel_for};
    const Kernel& chosen = kernel(variant);
    const nb::gil_scoped_release others_may_run;
    chosen.match_shapelets(job, Buffer(chosen.shapelets_scratch(job)).data());
}

// A layer whose weights are packed once, for inference on arrays. States are updated in place.
class PackedLayer {
public:
    PackedLayer(std::size_t variant, Numbers<7> layer, Numbers<7> addresses)
        : kernel_(kernel(variant)), spec_(spec(layer)), packed_(kernel_.packed_size(spec_)) {
        kernel_.pack(spec_, weights(addresses.data()), packed_.data());
    }

    void step(Array<const float, 2> x, Array<float, 3> state) const {
        const Index batch = x.shape(0), size = batch * spec_.hidden;
        require_shape(x, {batch, spec_.input}, "Expected x of shape (batch, inputs).");
        require_shape(state, {1 + has_cell(), batch, spec_.hidden}, "Expected a state from start(), for this batch.");
        advance(x.data(), state.data(), {state.data(), has_cell() ? state.data() + size : nullptr}, batch, 1, nullptr, 1);
    }

    void run(Array<const float, 3> x, Array<float, 3> y, Array<float, 2> h, std::optional<Array<float, 2>> c,
             std::optional<Array<const Index, 1>> lengths, Index threads) const {
        const Index batch = x.shape(0), steps = x.shape(1);
        require_shape(x, {batch, steps, spec_.input}, "Expected x of shape (batch, time, inputs).");
        require_shape(y, {batch, steps, width()}, "Expected y of shape (batch, time, width).");
        require_shape(h, {batch, width()}, "Expected h of shape (batch, width).");
        if (c.has_value() != has_cell()) throw nb::value_error("Expected c for an LSTM, and only then.");
        if (c) require_shape(*c, {batch, spec_.hidden}, "Expected c of shape (batch, hidden).");
        const Index* ends = checked(lengths, batch, steps);
        const nb::gil_scoped_release others_may_run;
        advance(x.data(), y.data(), {h.data(), c ? c->data() : nullptr}, batch, steps, ends, parallel_for ? threads : 1);
    }

private:
    bool has_cell() const { return spec_.cell == Cell::lstm; }
    Index width() const { return spec_.projection ? spec_.projection : spec_.hidden; }

    void advance(const float* x, float* y, State state, Index batch, Index steps, const Index* lengths, Index threads) const {
        if (!batch || !steps) return;
        Job job{};
        job.spec = spec_, job.batch = batch, job.steps = steps, job.lengths = lengths, job.packed = packed_.data();
        job.x = {const_cast<float*>(x), steps * spec_.input, spec_.input};
        job.threads = threads, job.parallel_for = parallel_for;
        run_forward(kernel_, job, {state, {y, steps * width(), width()}, state});
    }

    const Kernel& kernel_;
    Spec spec_;
    Buffer packed_;
};

}  // namespace

NB_MODULE(_core, m) {
    m.def("variants", [] {
        std::vector<std::string> names;
        for (const Kernel* k : runnable_kernels()) names.push_back(k->name);
        return names;
    });
    m.def("use_thread_pool", [](std::uintptr_t function) { parallel_for = reinterpret_cast<ParallelFor>(function); });
    m.def("record_size", [](std::size_t variant, Numbers<7> layer) { return kernel(variant).record_size(spec(layer)); });
    m.def("allocate", [](std::size_t count) {
        const auto [data, owner] = windows::owned(count);
        return windows::Result(data, {count}, owner);
    });
    m.def("spin", [](std::size_t variant, Index rounds) {
        Index flops;
        kernel(variant).spin(rounds, &flops);
        return flops;
    });
    // A state must not be converted, since the copy would be updated in its place.
    nb::class_<PackedLayer>(m, "Packed")
        .def(nb::init<std::size_t, Numbers<7>, Numbers<7>>())
        .def("step", &PackedLayer::step, nb::arg("x"), nb::arg("state").noconvert())
        .def("run", &PackedLayer::run, nb::arg("x"), nb::arg("y").noconvert(), nb::arg("h").noconvert(),
             nb::arg("c").noconvert().none(), nb::arg("lengths").none(), nb::arg("threads"));
    m.def("forward", forward, nb::call_guard<nb::gil_scoped_release>());
    m.def("backward", backward, nb::call_guard<nb::gil_scoped_release>());
    m.def("drop", drop, nb::call_guard<nb::gil_scoped_release>());
    m.def("dense_forward", dense_forward, nb::call_guard<nb::gil_scoped_release>());
    m.def("dense_backward", dense_backward, nb::call_guard<nb::gil_scoped_release>());
    m.def("pooling_forward", pooling<&Kernel::pooling_forward>, nb::call_guard<nb::gil_scoped_release>());
    m.def("pooling_backward", pooling<&Kernel::pooling_backward>, nb::call_guard<nb::gil_scoped_release>());
    m.def("values_at", windows::values_at);
    m.def("window_means", windows::window_means);
    m.def("normalized", short_rows::normalized);
    m.def("softmax", short_rows::softmax);
    m.def("softmax_mean", short_rows::softmax_mean);
    m.def("combination", short_rows::combination);
    m.def("at_ranks", short_rows::at_ranks);
    m.def("count_filters", count_filters, nb::arg("variant"), nb::arg("threads"), nb::arg("x"), nb::arg("dilations"),
          nb::arg("strides"), nb::arg("mixes"), nb::arg("kernels"), nb::arg("thresholds"), nb::arg("before").none(),
          nb::arg("lengths").none(), nb::arg("counts").noconvert());
    m.def("match_shapelets", match_shapelets, nb::arg("variant"), nb::arg("threads"), nb::arg("x"), nb::arg("dilations"),
          nb::arg("strides"), nb::arg("channels"), nb::arg("flatness"), nb::arg("weights"), nb::arg("before").none(),
          nb::arg("lengths").none(), nb::arg("distances").noconvert());
}
