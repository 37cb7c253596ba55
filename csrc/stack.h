// All the layers and directions of a recurrent module in one call.
#pragma once

#include <vector>

#include "job.h"

namespace recurra {

// A *part* is one layer in one direction. Parts are counted as in PyTorch's state, and the states and masks of a stack
// hold those of its parts one after another. Both directions of a layer write to the same output, side by side.
// The tape holds the records of each part, and then the output of each layer but the last.
struct Stack {
    Job first;  // the first part, but for its weights and direction; its tape is that of the whole stack
    Index layers;
    bool forwards, backwards;
    bool batch_first;              // the order of the values between layers, which dropout depends on
    std::vector<Weights> weights;  // of each part
    Dropout dropout;

    Index directions() const { return forwards + backwards; }
    Index width() const { return directions() * output_width(); }  // of each layer's output
    Index output_width() const { return first.spec.projection ? first.spec.projection : first.spec.hidden; }

    Sequences contiguous(float* data, Index channels) const {
        return batch_first ? Sequences{data, first.steps * channels, channels} : Sequences{data, channels, first.batch * channels};
    }
};

void run_forward(const Kernel& kernel, const Stack& stack, const Forward& io);

// The gradients of the weights go to `weights`, and not to `io.weights`.
void run_backward(const Kernel& kernel, const Stack& stack, const Backward& io, const std::vector<Weights>& weights);

}  // namespace recurra
