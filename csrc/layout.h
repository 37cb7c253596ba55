// Where things lie in the kernel's own buffers.
//
// At each step a row's *operand* is [h | 1 | x | extra]. Multiplying stretches of it by packed
// weights gives the *blocks* of pre-activations, each padded to whole vectors. The 1 carries the
// biases; it sits in the middle so that [h, 1] and [1, x] are both contiguous. `extra` is a value
// made within the step: r h for the GRU that resets first, or an LSTM's output before projection.
//
//   RNN               [ a ]
//   LSTM              [ i | f | g | o ]
//   GRU               [ n from x | r | z | n from h ]
//   GRU, reset first  [ n | r | z ]
//
// For the backward pass the tape keeps one *record* per row and step: [h | c | blocks | scales].
// Its blocks are the activated gates or, with layer norm, the normalised pre-activations.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

constexpr Index kStripRows = 48;  // rows that go through time together

// The values that the recurrent weights of a block multiply.
enum class Source { none, state, extra };

// A run of blocks that read the same stretch of the operand, and so share one matrix product.
struct Run {
    Index first;
    Index count;
    bool input;
    Source recurrent;
};

struct Layout {
    Spec spec;
    Index output;         // P
    Index block;          // H, padded
    Index padded_output;  // P, padded
    Index one_at, input_at, extra_at, operand;
    Index runs = 1;
    Run run[3];
    Index blocks;
    Index gates;  // blocks that are activated; they come first
    Index cell_at, blocks_at, scales_at, record;

    explicit Layout(const Spec& s) : spec(s) {
        output = s.projection ? s.projection : s.hidden;
        block = round_up(s.hidden, kLanes);
        padded_output = round_up(output, kLanes);
        one_at = output;
        input_at = one_at + 1;
        extra_at = input_at + s.input;
        operand = extra_at + (s.projection || s.cell == Cell::gru_reset_before ? block : kLanes);

        gates = s.cell == Cell::rnn ? 1 : s.cell == Cell::lstm ? 4 : 3;
        blocks = s.cell == Cell::gru ? 4 : gates;
        run[0] = {0, gates, true, Source::state};
        if (is_gru()) {
            run[0] = {1, 2, true, Source::state};
            run[runs++] = {0, 1, true, s.cell == Cell::gru ? Source::none : Source::extra};
            if (s.cell == Cell::gru) run[runs++] = {3, 1, false, Source::state};
        }

        cell_at = padded_output;
        blocks_at = cell_at + (s.cell == Cell::lstm ? block : 0);
        // A plain RNN's only gate is h itself.
        scales_at = blocks_at + (s.cell == Cell::rnn && !s.norm ? 0 : blocks * block);
        record = scales_at + (s.norm ? kLanes : 0);
    }

    bool is_gru() const { return spec.cell == Cell::gru || spec.cell == Cell::gru_reset_before; }

    // The first row of block b in PyTorch's weights, where a GRU's order is r, z, n.
    Index weight_row(Index b) const { return (is_gru() ? (b + 2) % 3 : b) * spec.hidden; }

    // The stretch of the operand that a run reads.
    Index begin(const Run& r) const { return r.recurrent == Source::state ? 0 : one_at; }
    Index end(const Run& r) const { return r.recurrent == Source::extra ? extra_at + spec.hidden : r.input ? extra_at : input_at; }
    Index depth(const Run& r) const { return end(r) - begin(r); }
};

// Where the rows of a strip lie in one of the caller's arrays, in the order that steps are taken.
struct Cursor {
    float* start[kStripRows];
    Index stride;

    // Calls body(r, address) for the first `active` rows, which must all have this step.
    template <class Body>
    RECURRA_INLINE void each_row(Index active, Index step, Body body) const {
        const Index offset = step * stride;
        for (Index r = 0; r < active; ++r) body(r, start[r] + offset);
    }

    void write(Index active, Index step, Rows from, Index width) const {
        each_row(active, step, [=](Index r, float* to) { copy(to, from[r], width); });
    }

    void add_to(Index active, Index step, Rows to, Index width) const {
        each_row(active, step, [=](Index r, const float* from) { add(to[r], from, width); });
    }

    // The processor's own prefetcher takes over in a long row.
    void prefetch(Index active, Index step, Index width) const {
        each_row(active, step, [=](Index, const float* row) {
            for (Index j = 0; j < least(width, 8 * kLine); j += kLine) __builtin_prefetch(row + j, 0, 2);
        });
    }
};

// Fills [h | 1 | x] for the first `active` rows. `mask.data` may be null.
inline void fill_operand(const Layout& layout, Rows operand, Rows h, Rows mask, const Cursor& x, Index active, Index step) {
    const Index padded = layout.padded_output, one_at = layout.one_at, input = layout.spec.input;
    if (mask.data)
        each(active, padded, [=](Index r, Index j) { operand(r, j) = h(r, j) * mask(r, j); });
    else
        each(active, padded, [=](Index r, Index j) { operand(r, j) = h(r, j); });
    x.each_row(active, step, [=](Index r, const float* from) {
        operand[r][one_at] = 1.f;
        copy(operand[r] + one_at + 1, from, input);
    });
}

// Rows of the batch that go through time together, longest first.
struct Strip {
    const Job& job;
    Index first;  // position in job.order
    Index rows;

    Index row(Index r) const { return job.order[first + r]; }
    Index length(Index r) const { return job.lengths ? job.lengths[row(r)] : job.steps; }

    Cursor cursor(const Sequences& s) const {
        Cursor result;
        result.stride = job.reverse ? -s.step_stride : s.step_stride;
        for (Index r = 0; s.data && r < rows; ++r)
            result.start[r] = s.data + row(r) * s.row_stride + (job.reverse ? most(length(r) - 1, 0) : 0) * s.step_stride;
        return result;
    }

    // The records after `step` steps; those of step 0 hold the initial state.
    Rows records(const Layout& layout, Index step) const {
        return {job.tape + (first * (job.steps + 1) + step * rows) * layout.record, layout.record};
    }

    // Copies each row of a (batch, width) array in and zeroes the padding. Null reads as zeros.
    void gather(Rows to, const float* from, Index width) const {
        for (Index r = 0; r < rows; ++r) {
            clear(to[r], round_up(width, kLanes));
            if (from) copy(to[r], from + row(r) * width, width);
        }
    }

    void scatter(float* to, Rows from, Index width) const {
        for (Index r = 0; to && r < rows; ++r) copy(to + row(r) * width, from[r], width);
    }

    void clear_padding(const Sequences& s, Index width) const {
        for (Index r = 0; r < rows; ++r)
            for (Index t = length(r); t < job.steps; ++t) clear(s.data + row(r) * s.row_stride + t * s.step_stride, width);
    }
};

inline Index strip_capacity(const Job& job) { return least(kStripRows, ceil_div(job.batch, job.tasks)); }

template <class Body>
void for_each_strip(const Job& job, Index task, Body body) {
    const Index begin = task * job.batch / job.tasks, rows = (task + 1) * job.batch / job.tasks - begin;
    const Index count = ceil_div(rows, kStripRows);
    for (Index i = 0; i < count; ++i)
        body(Strip{job, begin + i * rows / count, (i + 1) * rows / count - i * rows / count});
}

}  // namespace
}  // namespace recurra
