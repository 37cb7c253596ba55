// The backward pass of one task's rows.
#pragma once

#include "activations.h"
#include "norm.h"
#include "weights.h"

namespace recurra {
namespace {

// Operands and block gradients queue up over several steps, so that each product that adds to the
// weight gradients is deep enough to run at full speed and no gradient is kept for the whole run.
constexpr Index kQueueRows = 144;

class BackwardTask {
public:
    BackwardTask(const Job& job, const Layout& layout, const Pullbacks& weights, const Packed& sums, Arena& arena)
        : job_(job), layout_(layout), spec_(job.spec), weights_(weights), sums_(sums) {
        const Index rows = strip_capacity(job), queue = least(kQueueRows, job.batch * job.steps);
        operands_ = arena.take_rows(queue, layout.operand);
        gradients_ = arena.take_rows(queue, layout.blocks * layout.block + (spec_.projection ? layout.padded_output : 0));
        h_ = arena.take_rows(rows, layout.padded_output);
        c_ = arena.take_rows(rows, layout.block);
        mask_ = job.mask ? arena.take_rows(rows, layout.padded_output) : Rows{};
        spare_ = arena.take_rows(rows, most(layout.block, spec_.input));
        recomputed_ = arena.take_rows(spec_.norm ? rows : 0, layout.gates * layout.block);
    }

    void run(const Strip& strip, const Backward& io) {
        strip.gather(h_, io.final.h, layout_.output);
        strip.gather(c_, io.final.c, spec_.hidden);
        if (job_.mask) strip.gather(mask_, job_.mask, layout_.output);

        const Cursor x = strip.cursor(job_.x), dx = strip.cursor(io.x), dy = strip.cursor(io.y);
        // A row joins at its own last step; until then its gradients wait untouched.
        active_ = 0;
        for (Index step = strip.length(0) - 1; step >= 0; --step) {
            while (active_ < strip.rows && strip.length(active_) > step) ++active_;
            if (queued_ + active_ > kQueueRows) flush();
            before_ = strip.records(layout_, step);
            after_ = strip.records(layout_, step + 1);
            operand_ = operands_.from_row(queued_);
            d_ = gradients_.from_row(queued_);
            queued_ += active_;

            fill_operand(layout_, operand_, before_, mask_, x, active_, step);
            if (io.y.data) dy.add_to(active_, step, h_, layout_.output);
            with(spec_.activation, [&](auto f) {
                if (spec_.cell == Cell::rnn) return rnn(f);
                with(spec_.gate_activation, [&](auto g) { spec_.cell == Cell::lstm ? lstm(f, g) : gru(f, g); });
            });
            if (step > 0) {
                x.prefetch(active_, step - 1, spec_.input);
                if (io.y.data) dy.prefetch(active_, step - 1, layout_.output);
                pull_back_to_state({strip.records(layout_, step - 1).data, active_ * layout_.record});
            } else if (io.initial.h) {
                pull_back_to_state({});
            }
            if (io.x.data) {
                weights_.input.apply(active_, d_, spare_);
                if (io.adds_to_x) dx.add_to(active_, step, spare_, spec_.input);
                dx.write(active_, step, spare_, spec_.input);
            }
        }

        if (io.x.data) strip.clear_padding(io.x, spec_.input);
        strip.scatter(io.initial.h, h_, layout_.output);
        strip.scatter(io.initial.c, c_, spec_.hidden);
    }

    // Adds what is queued to the weight gradients.
    void flush() {
        if (!queued_) return;
        for (Index i = 0; i < layout_.runs; ++i) {
            const Run& run = layout_.run[i];
            multiply<true>(layout_.depth(run), queued_, run.count * layout_.block, operands_.from_column(layout_.begin(run)),
                           gradients_.from_column(run.first * layout_.block), sums_.run[i], true);
        }
        if (spec_.projection)
            multiply<true>(spec_.hidden, queued_, layout_.padded_output, operands_.from_column(layout_.extra_at),
                           gradients_.from_column(weights_.extra.at), sums_.projection, true);
        queued_ = 0;
    }

private:
    template <class F>
    void rnn(F f) {
        const Rows d = d_, dh = h_, h = after_;
        each(active_, layout_.block, [=](Index r, Index j) { d(r, j) = dh(r, j) * f.slope(h(r, j)); });
        through_norm(0, 1);
    }

    template <class F, class G>
    void lstm(F f, G g) {
        const Index width = layout_.block;
        recompute(g, 0, 2);
        recompute(f, 2, 1);
        recompute(g, 3, 1);
        const bool projected = spec_.projection;
        if (projected) {
            for (Index r = 0; r < active_; ++r) copy(d_[r] + weights_.extra.at, h_[r], layout_.padded_output);
            weights_.extra.apply(active_, d_, spare_);
        }
        const Rows gates = gate_values(), d = d_, dc = c_, dout = projected ? spare_ : h_;
        const Rows old = before_.from_column(layout_.cell_at), c = after_.from_column(layout_.cell_at);
        const Rows extra = operand_.from_column(layout_.extra_at);
        each(active_, width, [=](Index r, Index j) {
            const Vec input = gates(r, j), forget = gates(r, width + j);
            const Vec candidate = gates(r, 2 * width + j), output = gates(r, 3 * width + j);
            const Vec squashed = f.value(c(r, j)), outer = dout(r, j), previous = old(r, j);
            const Vec cell = dc(r, j) + outer * output * f.slope(squashed);
            d(r, j) = cell * (candidate * g.slope(input));
            d(r, width + j) = cell * (previous * g.slope(forget));
            d(r, 2 * width + j) = cell * (input * f.slope(candidate));
            d(r, 3 * width + j) = squashed * (outer * g.slope(output));
            dc(r, j) = cell * forget;
            if (projected) store(extra[r] + j, output * squashed);
        });
        through_norm(0, 4);
    }

    // Leaves in h_ the gradient that reaches the old state other than through pull_back_to_state.
    template <class F, class G>
    void gru(F f, G g) {
        const Index width = layout_.block;
        recompute(f, 0, 1);
        recompute(g, 1, 2);
        const Rows gates = gate_values(), d = d_, dh = h_, old = before_;
        each(active_, width, [=](Index r, Index j) {
            const Vec n = gates(r, j), z = gates(r, 2 * width + j), outer = dh(r, j), previous = old(r, j);
            d(r, j) = outer * (1.f - z) * f.slope(n);
            d(r, 2 * width + j) = outer * (previous - n) * g.slope(z);
            dh(r, j) = outer * z;
        });
        through_norm(0, 1);
        if (spec_.cell == Cell::gru) {
            const Rows from_state = after_.from_column(layout_.blocks_at + 3 * width);
            each(active_, width, [=](Index r, Index j) {
                const Vec reset = gates(r, width + j), dn = d(r, j);
                d(r, width + j) = dn * from_state(r, j) * g.slope(reset);
                d(r, 3 * width + j) = dn * reset;
            });
        } else {
            weights_.extra.apply(active_, d_, spare_);
            const Rows dextra = spare_, extra = operand_.from_column(layout_.extra_at), mask = mask_;
            const bool masked = job_.mask;
            each(active_, width, [=](Index r, Index j) {
                const Vec reset = gates(r, width + j), kept = masked ? mask(r, j) : splat(1.f);
                store(extra[r] + j, reset * (old(r, j) * kept));
                d(r, width + j) = dextra(r, j) * old(r, j) * kept * g.slope(reset);
                dh(r, j) += dextra(r, j) * reset * kept;
            });
        }
        through_norm(1, 2);
    }

    void pull_back_to_state(Ahead ahead) {
        const bool adds = layout_.is_gru();
        if (!job_.mask) return weights_.state.apply(active_, d_, h_, adds, ahead);
        weights_.state.apply(active_, d_, spare_, false, ahead);
        const Rows dh = h_, through = spare_, mask = mask_;
        each(active_, layout_.padded_output,
             [=](Index r, Index j) { dh(r, j) = through(r, j) * mask(r, j) + (adds ? dh(r, j) : Vec{}); });
    }

    Rows gate_values() const { return spec_.norm ? recomputed_ : after_.from_column(layout_.blocks_at); }

    // With layer norm the tape has no gates: working them out again costs less than storing both.
    template <class F>
    void recompute(F f, Index first, Index count) {
        if (!spec_.norm) return;
        const Index at = first * layout_.block;
        const Rows normal = after_.from_column(layout_.blocks_at + at), out = recomputed_.from_column(at);
        const float *gain = weights_.affine.gain + at, *shift = weights_.affine.shift + at;
        each(active_, count * layout_.block,
             [=](Index r, Index j) { out(r, j) = f.value(normal(r, j) * load(gain + j) + load(shift + j)); });
    }

    void through_norm(Index first, Index count) {
        for (Index b = first; spec_.norm && b < first + count; ++b) {
            const Index at = b * layout_.block;
            norm_backward(layout_, active_, d_.from_column(at), after_.from_column(layout_.blocks_at + at),
                          after_.from_column(layout_.scales_at + b), weights_.affine.gain + at, sums_.affine.gain + at,
                          sums_.affine.shift + at);
        }
    }

    const Job& job_;
    const Layout& layout_;
    const Spec& spec_;
    const Pullbacks& weights_;
    const Packed& sums_;
    Rows operands_, gradients_;  // the queue
    Index queued_ = 0;
    Rows h_, c_;  // gradients of the state
    Rows mask_, spare_, recomputed_;

    // The step in hand; d_ is the gradient of its blocks.
    Index active_ = 0;
    Rows before_{}, after_{}, operand_{}, d_{};
};

}  // namespace
}  // namespace recurra
