// What a caller tells the kernel: a recurrent layer run in one direction, or one of the estimators' other layers.
//
// This header is shared by code built for different instruction sets, so it holds data only.
#pragma once

#include <cstdint>

namespace recurra {

using Index = std::int64_t;

enum class Cell { rnn, lstm, gru, gru_reset_before };
enum class Activation { tanh, relu, softsign };
enum class GateActivation { sigmoid, hard_sigmoid };

struct Spec {
    Cell cell;
    Activation activation;
    GateActivation gate_activation;
    bool norm;
    Index input;       // F
    Index hidden;      // H
    Index projection;  // 0 for none; the output width P is this or H
};

// A (batch, time, width) array whose last axis is contiguous.
struct Sequences {
    float* data;
    Index row_stride;
    Index step_stride;
};

// Contiguous, in PyTorch's layout, with G gate blocks. Those that do not apply are null.
struct Weights {
    float* ih;       // (G H, F)
    float* hh;       // (G H, P)
    float* bias_ih;  // (G H)
    float* bias_hh;  // (G H)
    float* hr;       // (P, H), the projection
    float* gain;     // (G H), layer norm
    float* shift;    // (G H), layer norm
};

// h is (batch, P) and c is (batch, H). Null reads as zeros and is not written.
struct State {
    float* h;
    float* c;
};

// Runs body(begin, end, context) over parts of [begin, end): PyTorch's `torch_parallel_for`.
using ParallelFor = std::int32_t (*)(Index begin, Index end, Index grain,
                                     void (*body)(Index, Index, void*), void* context);

struct Job {
    Spec spec;
    Index batch;
    Index steps;
    bool reverse;          // each row runs from its own last step to its first
    const Index* lengths;  // (batch), each from 0 to steps; null if all rows are full
    const float* mask;     // (batch, P), multiplies h on its way into the product; may be null
    Weights weights;
    float* packed;  // the same, from Kernel::pack, for a forward pass; if null, each call packs them
    Sequences x;
    float* tape;  // (batch (steps + 1), record_size), aligned as vectors are; null for inference

    // Task k owns rows order[k batch / tasks] up to order[(k + 1) batch / tasks], longest first.
    Index tasks;
    const Index* order;
    Index threads;
    ParallelFor parallel_for;  // may be null when threads is 1
};

struct Forward {
    State initial;
    Sequences y;
    State final;
};

// Gradients with respect to the like-named values. `y.data` and `x.data` may be null.
struct Backward {
    Sequences y;
    State final;
    Sequences x;
    State initial;
    Weights weights;
    bool adds_to_x = false;  // another direction has written its own gradient there
};

constexpr Index kAllKept = 1 << 24;

struct Dropout {
    Index kept;  // out of kAllKept
    std::uint64_t seed;
    Index threads;
    ParallelFor parallel_for;
};

// y = relu(x w + b) mask, for each of several members that have their own weights and their own rows of x.
struct Dense {
    Index members, rows, inputs, outputs;  // `rows` are each member's; in all there are no fewer than `threads`
    bool outputs_first;                    // a member's weights are (outputs, inputs), not (inputs, outputs)
    bool relu;
    const float* x;
    Index x_stride;
    const float* weight;
    const float* bias;  // (members, outputs); may be null
    const float* mask;  // a row of `outputs` for every `mask_rows` rows of x; may be null
    Index mask_rows;
    Index threads;
    ParallelFor parallel_for;
};

// All are contiguous. `x` may be null.
struct DenseGradients {
    const float* output;  // of the forward pass
    const float* y;
    float* x;
    float* weight;
    float* bias;
};

constexpr Index kTaps = 9, kRivals = 8;

// Groups of rival causal filters at several dilations. Each group reads its own mix of the inputs' running means.
struct Filters {
    Index batch, steps, memory, inputs, levels, groups;  // `memory` is over kTaps times each dilation
    const Index* dilations;   // (levels)
    const Index* strides;     // (levels): only the outputs at the multiples of these steps of a sequence are counted
    const Index* before;      // (batch), the steps of each sequence that came before x; null for none
    const Index* lengths;     // (batch); null if all rows are full
    const float* x;           // (batch, memory + steps, inputs)
    const float* mixes;       // (levels, 2 inputs, groups)
    const float* kernels;     // (levels, kTaps, kRivals, groups)
    const float* thresholds;  // (levels, kRivals, groups)
    double* counts;           // (batch, 3, levels, groups, kRivals): passes, passes times their steps, and wins
    Index threads;
    ParallelFor parallel_for;
};

constexpr Index kShapeletTaps = 11, kForms = 4;

// Shapelets at several scales, each of which reads some channels. `Shapelets` in sequences/views.py describes them.
struct Shapelets {
    Index batch, steps, memory, inputs, scales, channels, shapelets;  // `memory` is at least kShapeletTaps times each dilation
    const Index* dilations;  // (scales)
    const Index* strides;    // (scales): only the stretches that end at the multiples of these steps of a sequence count
    const Index* read;       // (scales, channels): which inputs they are
    const double* flatness;  // (scales)
    const Index* before;     // (batch), the steps of each sequence that came before x; null for none
    const Index* lengths;    // (batch); null if all rows are full
    const float* x;          // (batch, memory + steps, inputs)
    const double* weights;   // (scales, kForms, channels, kShapeletTaps + 2, shapelets): -2 times a shape, 1, and its squares' sum
    double* distances;       // (batch, scales, kForms, channels, shapelets), squared
    Index threads;
    ParallelFor parallel_for;
};

// A causal convolution from a blank state. Each output is the largest of 0 and its values at `pool` steps, which end at
// step `first` and at every `pool` steps after it. Weights are (outputs, inputs, taps). Outputs, their gradients and
// the winners, which say where each maximum lay, have `y_stride` floats for each row and output.
struct Pooling {
    Index batch, steps, inputs, outputs, taps, dilation, pool, first, y_stride;  // `first` is below `pool` and `steps`
    const float* x;  // (batch, steps, inputs)
    Index threads;
    ParallelFor parallel_for;
};

constexpr Index kMostLanes = 16;  // floats in a vector of any instruction set

// Rows that lie end to end.
struct ShortRows {
    Index rows, width;
    const float* x;
};

// One instruction set's build. Sizes count floats, and scratch space is 64-byte aligned.
struct Kernel {
    const char* name;
    Index (*record_size)(const Spec&);
    Index (*packed_size)(const Spec&);
    void (*pack)(const Spec&, const Weights&, float* packed);
    Index (*forward_scratch)(const Job&);
    Index (*backward_scratch)(const Job&);
    void (*forward)(const Job&, const Forward&, float* scratch);
    void (*backward)(const Job&, const Backward&, float* scratch);
    void (*drop)(const Dropout&, Index layer, float* values, Index count);  // in place; each layer has a mask of its own
    Index (*dense_scratch)(const Dense&);
    void (*dense_forward)(const Dense&, float* y, float* scratch);
    void (*dense_backward)(const Dense&, const DenseGradients&, float* scratch);
    Index (*filters_scratch)(const Filters&);
    void (*count_filters)(const Filters&, float* scratch);
    Index (*shapelets_scratch)(const Shapelets&);
    void (*match_shapelets)(const Shapelets&, float* scratch);
    Index (*pooling_scratch)(const Pooling&);
    // The winners may be null. Each thread gives its own gradients, to be added up.
    void (*pooling_forward)(const Pooling&, const float* weight, const float* bias, float* y, float* winners, float* scratch);
    void (*pooling_backward)(const Pooling&, const float* dy, const float* winners, float* weight, float* bias, float* scratch);
    void (*normalize_rows)(const ShortRows&, float* y);
    void (*softmax_rows)(const ShortRows&, const float* values, float* y);  // with values, it gives their weighted mean
    void (*combine_rows)(const ShortRows& weights, const float* vectors, Index length, float* y);
    // Ranks are counted in halves. The scratch space holds a vector for each column, and kMostLanes more.
    void (*rank_rows)(const ShortRows&, const Index* ranks, Index count, float* y, float* scratch);
    float (*spin)(Index rounds, Index* flops);  // multiply-adds in registers, to measure the peak
};

}  // namespace recurra
