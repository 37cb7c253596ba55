// Moving weights and their gradients between PyTorch's layout and the packed one.
#pragma once

#include "layout.h"
#include "matmul.h"

namespace recurra {
namespace {

// Layer norm's parameters or their gradients, in padded blocks.
struct Affine {
    float* gain;
    float* shift;

    Affine(const Layout& layout, Arena& arena) {
        const Index size = layout.spec.norm ? layout.gates * layout.block : 0;
        gain = arena.take(size);
        shift = arena.take(size);
    }

    void pack(const Layout& layout, const Weights& w) const {
        for (Index b = 0; layout.spec.norm && b < layout.gates; ++b) {
            clear(gain + b * layout.block, layout.block);
            clear(shift + b * layout.block, layout.block);
            copy(gain + b * layout.block, w.gain + layout.weight_row(b), layout.spec.hidden);
            copy(shift + b * layout.block, w.shift + layout.weight_row(b), layout.spec.hidden);
        }
    }

    void unpack(const Layout& layout, const Weights& w) const {
        for (Index b = 0; layout.spec.norm && b < layout.gates; ++b) {
            copy(w.gain + layout.weight_row(b), gain + b * layout.block, layout.spec.hidden);
            copy(w.shift + layout.weight_row(b), shift + b * layout.block, layout.spec.hidden);
        }
    }
};

// The matrices that take the operand to the blocks. Their gradients are summed in the same form.
struct Packed {
    const Layout& layout;
    Arena space;  // all of what follows
    Affine affine;
    Matrix run[3];
    Matrix projection;

    Packed(const Layout& l, float* memory) : layout(l), space{memory}, affine(l, space) {
        for (Index i = 0; i < l.runs; ++i) run[i] = Matrix::packed(space, l.depth(l.run[i]), l.run[i].count * l.block);
        projection = Matrix::packed(space, l.spec.projection ? l.spec.hidden : 0, l.padded_output);
    }

    static Index size(const Layout& layout) { return Packed(layout, nullptr).space.used; }

    void pack(const Weights& w) const {
        affine.pack(layout, w);
        move<true>(w);
    }

    void unpack(const Weights& w) const {
        affine.unpack(layout, w);
        move<false>(w);
    }

private:
    template <bool Pack>
    void move(const Weights& w) const {
        const Index hidden = layout.spec.hidden, input = layout.spec.input, output = layout.output;
        for (Index i = 0; i < layout.runs; ++i) {
            const Run& r = layout.run[i];
            const Index begin = layout.begin(r);
            const bool recurrent = r.recurrent != Source::none;
            for (Index b = 0; b < r.count; ++b) {
                const Index row = layout.weight_row(r.first + b), column = b * layout.block;
                if (r.input) transpose<Pack>(w.ih + row * input, hidden, input, run[i], layout.input_at - begin, column);
                if (recurrent) {
                    const Index at = r.recurrent == Source::state ? 0 : layout.extra_at - begin;
                    transpose<Pack>(w.hh + row * output, hidden, output, run[i], at, column);
                }
                float* const biases[] = {r.input ? w.bias_ih : nullptr, recurrent ? w.bias_hh : nullptr};
                for (Index u = 0; u < hidden; u += kLanes) {
                    float* ours = run[i].at(layout.one_at - begin, column + u);
                    const Index count = least(kLanes, hidden - u);
                    if (Pack) store(ours, Vec{});
                    for (float* bias : biases) {
                        if (bias && Pack) add(ours, bias + row + u, count);
                        if (bias && !Pack) store_first(bias + row + u, load(ours), count);
                    }
                }
            }
        }
        if (layout.spec.projection) transpose<Pack>(w.hr, output, hidden, projection, 0, 0);
    }
};

// A matrix that takes the gradients of some blocks back to a part of the operand.
struct Pullback {
    Index at;     // first column of those blocks
    Index blocks, units, block;  // their number, and the width of each without and with its padding
    Index width;  // of the part
    Index tiled;  // its columns that `matrix` holds, with any padding
    Matrix matrix;
    Rows rest;  // the other columns, transposed

    Pullback(Arena& arena, Index first, Index count, Index each, Index wide)
        : at(first), blocks(count), units(each), block(round_up(each, kLanes)), width(wide), tiled(tiled_columns()),
          matrix(Matrix::packed(arena, depth(), tiled)), rest(arena.take_rows(round_up(most(0, width - tiled), 2), depth())) {}

    Index depth() const { return blocks * block; }

    // Copies block b from the rows of a row-major matrix, and zeroes the padding.
    void pack(const float* from, Index b) const {
        for (Index u = 0; u < block; ++u)
            for (Index j = 0; j < tiled; j += kLanes)
                store(matrix.at(b * block + u, j), u < units ? load_first(from + u * width + j, least(kLanes, width - j)) : Vec{});
        for (Index j = tiled; j < round_up(width, 2); ++j)
            for (Index u = 0; u < block; ++u) rest[j - tiled][b * block + u] = u < units && j < width ? from[u * width + j] : 0.f;
    }

    void pack_blocks(const Layout& layout, const float* from) const {
        for (Index b = 0; b < blocks; ++b) pack(from + layout.weight_row(at / block + b) * width, b);
    }

    void apply(Index rows, Rows gradients, Rows to, bool accumulate = false, Ahead ahead = {}) const {
        const Rows from = gradients.from_column(at);
        // It pays to take the blocks one by one if that skips a few rows of padding in each.
        const Index parts = block - units >= 4 ? blocks : 1, share = ahead.count / parts;
        for (Index b = 0; tiled && b < parts; ++b)
            multiply(rows, depth() / parts - (block - units), tiled, from.from_column(b * block), matrix.from(b * block, 0), to,
                     accumulate || b, {ahead.data + b * share, share});
        if (tiled >= width) return;
        for (Index r = 0; !accumulate && r < rows; ++r) to(r, tiled) = Vec{};
        add_narrow_product(rows, depth(), width - tiled, from, rest, to.from_column(tiled));
    }

private:
    // A last vector that is partly empty costs a multiply-add for each row. Adding up a column's lanes costs about six.
    Index tiled_columns() const {
        const Index left = width % kLanes;
        return round_up(left, 2) * (depth() / kLanes + 6) < blocks * units ? width - left : round_up(width, kLanes);
    }
};

struct Pullbacks {
    Affine affine;
    Pullback state, input, extra;

    // The gradient of a projection's output follows the blocks.
    Pullbacks(const Layout& l, Arena& arena)
        : affine(l, arena),
          state(arena, l.is_gru() * l.block, l.blocks - l.is_gru(), l.spec.hidden, l.output),
          input(arena, 0, l.gates, l.spec.hidden, l.spec.input),
          extra(arena, l.spec.projection ? l.blocks * l.block : 0, l.spec.projection || l.spec.cell == Cell::gru_reset_before,
                l.spec.projection ? l.output : l.spec.hidden, l.spec.hidden) {}

    void pack(const Layout& layout, const Weights& w, bool with_input) const {
        affine.pack(layout, w);
        state.pack_blocks(layout, w.hh);
        if (with_input) input.pack_blocks(layout, w.ih);
        if (layout.spec.projection) extra.pack(w.hr, 0);
        else extra.pack_blocks(layout, w.hh);
    }
};

}  // namespace
}  // namespace recurra
