// Built with baseline flags only.
#include "stack.h"

#include <optional>

#include "buffer.h"
#include "dispatch.h"

namespace recurra {
namespace {

// Records do not hold the input, so all parts' have the same size. It is a whole number of vectors.
Index records_size(const Kernel& kernel, const Stack& stack) {
    return stack.first.batch * (stack.first.steps + 1) * kernel.record_size(stack.first.spec);
}

Index output_size(const Stack& stack) { return stack.first.batch * stack.first.steps * stack.width(); }

// Where a layer's output waits for the next layer, or its gradient for this one. Without a tape, two buffers take turns.
class Handover {
public:
    Handover(const Kernel& kernel, const Stack& stack, float* tape) : stack_(stack) {
        if (tape) kept_ = tape + stack.layers * stack.directions() * records_size(kernel, stack);
        for (Index i = 0; !tape && i < 2 && i < stack.layers - 1; ++i) turns_[i].emplace(output_size(stack));
    }

    Sequences after(Index layer) const {
        return stack_.contiguous(kept_ ? kept_ + layer * output_size(stack_) : turns_[layer % 2]->data(), stack_.width());
    }

private:
    const Stack& stack_;
    float* kept_ = nullptr;
    std::optional<Buffer> turns_[2];
};

template <class T>
T* shifted(T* data, Index floats) {
    return data ? data + floats : nullptr;
}

// One part's job, and its shares of the stack's arrays.
struct Part {
    const Stack& stack;
    Index layer, direction;

    Index index() const { return layer * stack.directions() + direction; }

    Job job(const Kernel& kernel, const Handover& inputs) const {
        Job job = stack.first;
        job.reverse = direction == stack.forwards;
        job.weights = stack.weights[index()];
        job.mask = shifted(job.mask, index() * job.batch * stack.output_width());
        job.tape = shifted(job.tape, index() * records_size(kernel, stack));
        if (layer > 0) {
            job.spec.input = stack.width();
            job.x = inputs.after(layer - 1);
        }
        return job;
    }

    State share(State all) const {
        const Index rows = index() * stack.first.batch;
        return {shifted(all.h, rows * stack.output_width()), shifted(all.c, rows * stack.first.spec.hidden)};
    }

    Sequences share(Sequences both) const {
        return {shifted(both.data, direction * stack.output_width()), both.row_stride, both.step_stride};
    }
};

// The same call serves a layer's output and its gradient.
void drop_after(const Kernel& kernel, const Stack& stack, Index layer, Sequences values) {
    if (stack.dropout.kept < kAllKept) kernel.drop(stack.dropout, layer, values.data, output_size(stack));
}

}  // namespace

void run_forward(const Kernel& kernel, const Stack& stack, const Forward& io) {
    const Handover outputs(kernel, stack, stack.first.tape);
    for (Index layer = 0; layer < stack.layers; ++layer) {
        const bool last = layer == stack.layers - 1;
        const Sequences y = last ? io.y : outputs.after(layer);
        for (Index direction = 0; direction < stack.directions(); ++direction) {
            const Part part{stack, layer, direction};
            run_forward(kernel, part.job(kernel, outputs), {part.share(io.initial), part.share(y), part.share(io.final)});
        }
        if (!last) drop_after(kernel, stack, layer, y);
    }
}

void run_backward(const Kernel& kernel, const Stack& stack, const Backward& io, const std::vector<Weights>& weights) {
    const Handover outputs(kernel, stack, stack.first.tape), gradients(kernel, stack, nullptr);
    for (Index layer = stack.layers - 1; layer >= 0; --layer) {
        const Sequences dy = layer == stack.layers - 1 ? io.y : gradients.after(layer);
        const Sequences dx = layer == 0 ? io.x : gradients.after(layer - 1);
        for (Index direction = 0; direction < stack.directions(); ++direction) {
            const Part part{stack, layer, direction};
            run_backward(kernel, part.job(kernel, outputs),
                         {part.share(dy), part.share(io.final), dx, part.share(io.initial), weights[part.index()], direction > 0});
        }
        if (layer > 0) drop_after(kernel, stack, layer - 1, dx);
    }
}

}  // namespace recurra
