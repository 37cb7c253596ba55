// The forward pass of one task's rows.
#pragma once

#include "activations.h"
#include "norm.h"
#include "weights.h"

namespace recurra {
namespace {

// A task that has the processor to itself shares a product with at least this many weights.
constexpr Index kSharedProduct = 1 << 17;

// A lone row cannot fill a tile, so its inputs are multiplied this many steps at a time instead.
constexpr Index kStepsAhead = 24;

// Packing the weights takes about as long as reading them where they lie for this many rows and steps.
constexpr Index kMostUnpacked = 2;

inline bool runs_unpacked(const Job& job) { return !job.packed && job.batch * job.steps <= kMostUnpacked; }

class ForwardTask {
public:
    ForwardTask(const Job& job, const Packed& weights, Arena& arena)
        : job_(job), layout_(weights.layout), spec_(job.spec), weights_(weights) {
        const Index rows = strip_capacity(job);
        operand_ = arena.take_rows(most(rows, kStepsAhead), layout_.operand);
        all_blocks_ = arena.take_rows(most(rows, kStepsAhead), layout_.blocks * layout_.block);
        mask_ = job.mask ? arena.take_rows(rows, layout_.padded_output) : Rows{};
        state_ = arena.take_rows(rows, layout_.blocks_at);
    }

    void run(const Strip& strip, const Forward& io) {
        // Without a tape there is one record per row, updated in place, and it holds only the state.
        auto records = [&](Index step) { return job_.tape ? strip.records(layout_, step) : state_; };
        const bool has_cell = spec_.cell == Cell::lstm;
        strip.gather(records(0), io.initial.h, layout_.output);
        if (has_cell) strip.gather(records(0).from_column(layout_.cell_at), io.initial.c, spec_.hidden);
        if (job_.mask) strip.gather(mask_, job_.mask, layout_.output);

        const Cursor x = strip.cursor(job_.x), y = strip.cursor(io.y);
        active_ = strip.rows;
        alone_ = strip.rows == 1 && !runs_unpacked(job_);
        for (Index step = 0; step < strip.length(0); ++step) {
            while (strip.length(active_ - 1) <= step) --active_;
            if (alone_ && step % kStepsAhead == 0) multiply_inputs(x, step, least(kStepsAhead, strip.length(0) - step));
            blocks_ = all_blocks_.from_row(alone_ ? step % kStepsAhead : 0);
            odd_ = step % 2;
            blank_ = step == 0 && !io.initial.h;
            before_ = records(step);
            after_ = records(step + 1);
            gates_ = job_.tape && !spec_.norm ? after_.from_column(layout_.blocks_at) : blocks_;
            fill_operand(layout_, operand_, before_, mask_, x, active_, step);
            if (active_ > 1) y.prefetch(active_, step, layout_.output);
            switch (spec_.cell) {
                case Cell::rnn: rnn(); break;
                case Cell::lstm: lstm(); break;
                default: gru();
            }
            y.write(active_, step, after_, layout_.output);
        }

        strip.clear_padding(io.y, layout_.output);
        for (Index r = 0; r < strip.rows; ++r) {
            const float* last = records(strip.length(r))[r];
            copy(io.final.h + strip.row(r) * layout_.output, last, layout_.output);
            if (has_cell) copy(io.final.c + strip.row(r) * spec_.hidden, last + layout_.cell_at, spec_.hidden);
        }
    }

private:
    void rnn() {
        product(0);
        activate(spec_.activation, 0, 1, after_);
    }

    void lstm() {
        product(0);
        activate(spec_.gate_activation, 0, 2, gates_);
        activate(spec_.activation, 2, 1, gates_);
        activate(spec_.gate_activation, 3, 1, gates_);
        const Index width = layout_.block;
        const Rows gates = gates_, old = before_.from_column(layout_.cell_at), c = after_.from_column(layout_.cell_at);
        const Rows out = spec_.projection ? operand_.from_column(layout_.extra_at) : after_;
        with(spec_.activation, [&](auto f) {
            each(active_, width, [=](Index r, Index j) {
                const Vec cell = gates(r, width + j) * old(r, j) + gates(r, j) * gates(r, 2 * width + j);
                c(r, j) = cell;
                store(out[r] + j, gates(r, 3 * width + j) * f.value(cell));
            });
        });
        if (!spec_.projection) return;
        if (!runs_unpacked(job_)) return multiply(active_, spec_.hidden, layout_.padded_output, out, weights_.projection, after_);
        for (Index r = 0; r < active_; ++r) {
            clear(after_[r], layout_.padded_output);
            add_plain_product(after_[r], out[r], job_.weights.hr, layout_.output, spec_.hidden);
        }
    }

    void gru() {
        const Index width = layout_.block;
        const Rows gates = gates_, blocks = blocks_, old = before_, h = after_;
        product(0);
        activate(spec_.gate_activation, 1, 2, gates);
        if (spec_.cell == Cell::gru) {
            product(1);
            product(2);
            const Rows kept = job_.tape ? after_.from_column(layout_.blocks_at) : blocks;
            each(active_, width, [=](Index r, Index j) {
                const Vec from_state = blocks(r, 3 * width + j);
                kept(r, 3 * width + j) = from_state;
                blocks(r, j) += gates(r, width + j) * from_state;
            });
        } else {
            const Rows extra = operand_.from_column(layout_.extra_at), mask = mask_;
            const bool masked = job_.mask;
            each(active_, width, [=](Index r, Index j) {
                store(extra[r] + j, gates(r, width + j) * (masked ? old(r, j) * mask(r, j) : old(r, j)));
            });
            product(1);
        }
        activate(spec_.activation, 0, 1, gates);
        each(active_, width, [=](Index r, Index j) {
            const Vec n = gates(r, j);
            h(r, j) = n + gates(r, 2 * width + j) * (old(r, j) - n);
        });
    }

    void multiply_inputs(const Cursor& x, Index step, Index count) {
        const Rows from = operand_.from_column(layout_.one_at);
        for (Index i = 0; i < count; ++i) {
            from[i][0] = 1.f;
            copy(from[i] + 1, x.start[0] + (step + i) * x.stride, spec_.input);
        }
        for (Index i = 0; i < layout_.runs; ++i) {
            const Run& run = layout_.run[i];
            multiply(count, 1 + run.input * spec_.input, run.count * layout_.block, from,
                     weights_.run[i].from(layout_.one_at - layout_.begin(run), 0), all_blocks_.from_column(run.first * layout_.block));
        }
    }

    void unpacked_product(const Run& run) {
        const Weights& w = job_.weights;
        const Index hidden = spec_.hidden, recurrent_at = run.recurrent == Source::extra ? layout_.extra_at : 0;
        for (Index b = run.first; b < run.first + run.count; ++b)
            for (Index r = 0; r < active_; ++r) {
                float* to = blocks_[r] + b * layout_.block;
                auto add_part = [&, row = layout_.weight_row(b)](const float* weight, const float* bias, Index at, Index width) {
                    add_plain_product(to, operand_[r] + at, weight + row * width, hidden, width);
                    if (bias) add(to, bias + row, hidden);
                };
                clear(to, layout_.block);
                if (run.input) add_part(w.ih, w.bias_ih, layout_.input_at, spec_.input);
                if (run.recurrent != Source::none) add_part(w.hh, w.bias_hh, recurrent_at, layout_.output);
            }
    }

    void product(Index index) {
        const Run& run = layout_.run[index];
        if (runs_unpacked(job_)) return unpacked_product(run);
        if (alone_ && (blank_ || run.recurrent == Source::none)) return;
        Index begin = blank_ ? layout_.one_at : layout_.begin(run);
        if (alone_ && run.recurrent == Source::extra) begin = layout_.extra_at;
        const Index depth = alone_ ? layout_.output : layout_.end(run) - begin, columns = run.count * layout_.block;
        const Rows from = operand_.from_column(begin), to = blocks_.from_column(run.first * layout_.block);
        const Matrix matrix = weights_.run[index].from(begin - layout_.begin(run), 0);
        const Ahead ahead{after_.data, job_.tape && index == 0 ? active_ * layout_.record : 0};
        auto part = [&](Index j, Index count) {
            if (alone_) return add_row_product(depth, count, from, matrix.from(0, j), to.from_column(j), odd_);
            multiply(active_, depth, count, from, matrix.from(0, j), to.from_column(j), false, ahead);
        };
        const Index parts = job_.tasks > 1 ? 1 : least(job_.threads, 2 * depth * columns / kSharedProduct);
        if (parts < 2) return part(0, columns);
        // Each thread takes the same columns at every step, so its share stays in its own cache.
        const Index share = round_up(ceil_div(columns, parts), 8 * kLanes);
        in_parallel(job_, ceil_div(columns, share), [&](Index i) { part(i * share, least(share, columns - i * share)); });
    }

    // Writes the activation of `count` blocks from `first` on to the same columns of `to`.
    template <class Kind>
    void activate(Kind kind, Index first, Index count, Rows to) {
        const Index width = layout_.block;
        with(kind, [&](auto f) {
            if (!spec_.norm) {
                const Rows in = blocks_.from_column(first * width), out = to.from_column(first * width);
                return each(active_, count * width, [=](Index r, Index j) { out(r, j) = f.value(in(r, j)); });
            }
            for (Index b = first; b < first + count; ++b) {
                const Rows in = blocks_.from_column(b * width), out = to.from_column(b * width);
                const Rows kept = job_.tape ? after_.from_column(layout_.blocks_at + b * width) : in;
                const float *gain = weights_.affine.gain + b * width, *shift = weights_.affine.shift + b * width;
                float values[kStripRows];
                const float* scales = values;
                centre(layout_, active_, in, values);
                for (Index r = 0; job_.tape && r < active_; ++r) after_[r][layout_.scales_at + b] = scales[r];
                each(active_, width, [=](Index r, Index j) {
                    const Vec normal = in(r, j) * scales[r];
                    kept(r, j) = normal;
                    out(r, j) = f.value(normal * load(gain + j) + load(shift + j));
                });
            }
        });
    }

    const Job& job_;
    const Layout& layout_;
    const Spec& spec_;
    const Packed& weights_;
    Rows operand_, all_blocks_, mask_, state_;

    // The step in hand.
    Index active_ = 0;
    bool alone_ = false, odd_ = false;
    bool blank_ = false;  // h is known to be zero, so its product is left out
    Rows before_{}, after_{}, blocks_{}, gates_{};
};

}  // namespace
}  // namespace recurra
