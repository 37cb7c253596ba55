// Register-tiled matrix products.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;  // 12 of 16 registers hold sums, or 24 of 32
constexpr Index kPanel = kPanelVectors * kLanes;
constexpr Index kDepthBlock = 5120 / kPanel < 128 ? 128 : 5120 / kPanel;  // of a panel, kept in L1

// A matrix cut into panels of kPanel columns. A row-major matrix is one whose panels interleave.
struct Matrix {
    float* data;
    Index row_stride;
    Index panel_stride;

    Matrix() = default;
    Matrix(float* start, Index row, Index panel) : data(start), row_stride(row), panel_stride(panel) {}
    Matrix(Rows rows) : Matrix(rows.data, rows.stride, kPanel) {}

    // Stores each panel contiguously, which is how a product reads it.
    static Matrix packed(Arena& arena, Index rows, Index columns) {
        return {arena.take(rows * round_up(columns, kPanel)), kPanel, rows * kPanel};
    }

    RECURRA_INLINE float* at(Index row, Index column) const {
        const std::uint64_t j = column;
        return data + j / kPanel * panel_stride + row * row_stride + j % kPanel;
    }
    // `column` must start a panel.
    RECURRA_INLINE Matrix from(Index row, Index column) const { return {at(row, column), row_stride, panel_stride}; }
};

// Memory that the caller will want after a product. The product prefetches it a little at a time,
// which hides the tape's trips to main memory behind the arithmetic.
struct Ahead {
    const float* data = nullptr;
    Index count = 0;
};

// What the tiles of one panel share.
struct Pass {
    Index depth;
    Index a_stride;
    bool accumulate;
    std::uintptr_t ahead, pace;  // the next address to prefetch, and its advance every fourth row of b
};

// M rows by N vectors of c = a b, or c += a b. With Transposed, a is stored as (depth, rows).
template <int M, int N, bool Transposed>
RECURRA_INLINE void tile(Pass& pass, const float* a, Matrix b, Matrix c) {
    const Index a_stride = pass.a_stride;
    // With too few sums to hide the latency of a multiply-add, odd rows of b get sums of their own.
    constexpr bool split = M * N < 8;
    Vec sums[M][N], odd[M][N];
#pragma GCC unroll 8
    for (int i = 0; i < M; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) {
            sums[i][j] = odd[i][j] = Vec{};
            if (Transposed && j * kLanes % kLine == 0) __builtin_prefetch(c.at(i, j * kLanes), 1);
        }
    }
    auto advance = [&](Vec (&to)[M][N]) __attribute__((always_inline)) {
        Vec right[N];
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) right[j] = load(b.at(0, j * kLanes));
#pragma GCC unroll 8
        for (int i = 0; i < M; ++i) {
            const Vec left = splat(Transposed ? a[i] : a[i * a_stride]);
#pragma GCC unroll 8
            for (int j = 0; j < N; ++j) to[i][j] += left * right[j];
        }
        a += Transposed ? a_stride : 1;
        b.data += Transposed ? b.row_stride : kPanel;
    };
    for (Index k = pass.depth >> 2; k > 0; --k) {
        if (!Transposed && M > 1) __builtin_prefetch(reinterpret_cast<const void*>(pass.ahead += pass.pace), 0, 2);
        advance(sums), advance(split ? odd : sums), advance(sums), advance(split ? odd : sums);
    }
#pragma GCC unroll 1
    for (Index k = pass.depth & 3; k > 0; --k) advance(sums);

#pragma GCC unroll 8
    for (int i = 0; i < M; ++i, c.data += c.row_stride)
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) {
            float* to = c.at(0, j * kLanes);
            if (split) sums[i][j] += odd[i][j];
            store(to, pass.accumulate ? sums[i][j] + load(to) : sums[i][j]);
        }
}

// `count` tiles of M rows, one below the other.
template <int M, int N, bool Transposed>
__attribute__((noinline)) void tiles(Pass& shared, Index count, const float* a, const Matrix& b, const Matrix& c) {
    Pass pass = shared;
    for (Index i = 0; i < count * M; i += M)
        tile<M, N, Transposed>(pass, a + (Transposed ? i : i * pass.a_stride), b, c.from(i, 0));
    shared.ahead = pass.ahead;
}

// The same, with the tile's size known only at run time.
template <bool Transposed, int M = kTileRows, int N = kPanelVectors, class... Arguments>
RECURRA_INLINE void tiles_of(Index rows, Index vectors, Pass& pass, const Arguments&... arguments) {
    if constexpr (M > 1)
        if (rows < M) return tiles_of<Transposed, M - 1, N>(rows, vectors, pass, arguments...);
    if constexpr (N > 1)
        if (vectors < N) return tiles_of<Transposed, M, N - 1>(rows, vectors, pass, arguments...);
    tiles<M, N, Transposed>(pass, arguments...);
}

// c (rows, columns) = a (rows, depth) b (depth, columns), or += with `accumulate`. `columns` is a
// whole number of vectors. Either b is packed, or a is Transposed.
template <bool Transposed = false>
void multiply(Index rows, Index depth, Index columns, Rows a, Matrix b, Matrix c, bool accumulate = false, Ahead ahead = {}) {
    Pass pass{depth, a.stride, accumulate, reinterpret_cast<std::uintptr_t>(ahead.data ? ahead.data : a.data), 0};
    Index first = 0;
    if constexpr (!Transposed) {
        // Too few rows to hide the latency of a multiply-add: take several panels at once.
        for (; rows == 1 && first + 8 * kLanes <= columns; first += 8 * kLanes)
            tiles<1, 8, false>(pass, 1, a.data, b.from(0, first), c.from(0, first));
        for (; rows <= 3 && first + 4 * kLanes <= columns; first += 4 * kLanes)
            tiles_of<false, 3, 4>(rows, 4, pass, 1, a.data, b.from(0, first), c.from(0, first));
        if (first == columns) return;
    }
    // Tiles of nearly equal height: 14 rows are 5 + 5 + 4, since a tile of 2 would run at half speed.
    const Index count = ceil_div(rows, kTileRows), height = rows / count, taller = rows % count;
    const Index split = taller * (height + 1);
    const Index block = depth <= kDepthBlock ? depth : round_up(ceil_div(depth, ceil_div(depth, kDepthBlock)), 4);
    if (ahead.count) pass.pace = least(4 * kLine, 4 * ahead.count / (count * ceil_div(columns, kPanel) * (depth / 4) + 1) + 1);
    for (Index k = 0; k < depth; k += block, pass.accumulate = true) {
        pass.depth = least(block, depth - k);
        const float* top = Transposed ? a[k] : a.data + k;
        const float* rest = top + (Transposed ? split : split * a.stride);
        for (Index j = first; j < columns; j += kPanel) {
            const Index vectors = (columns - j) / kLanes;
            const Matrix panel = b.from(k, j);
            if (taller) tiles_of<Transposed>(height + 1, vectors, pass, taller, top, panel, c.from(0, j));
            tiles_of<Transposed>(height, vectors, pass, count - taller, rest, panel, c.from(split, j));
        }
    }
}

// c += a b for one row, whose speed is that of reading b. Going `backwards` on every other call
// starts with the columns that the last call left in the cache.
inline void add_row_product(Index depth, Index columns, Rows a, Matrix b, Matrix c, bool backwards) {
    constexpr Index wide = 8 * kLanes;
    const Index count = ceil_div(columns, wide);
    Pass pass{depth, 0, true, 0, 0};
    for (Index i = 0; i < count; ++i) {
        const Index j = (backwards ? count - 1 - i : i) * wide;
        tiles_of<false, 1, 8>(1, (columns - j) / kLanes, pass, 1, a.data, b.from(0, j), c.from(0, j));
    }
}

// c += a b^T for the few `columns` rows of b, which come in pairs. Such a product would fill only a part of a vector, so
// here the lanes run along the depth, which is a whole number of vectors.
inline void add_narrow_product(Index rows, Index depth, Index columns, Rows a, Rows b, Rows c) {
    constexpr int high = kLanes / 2;
    for (Index r = 0; r < rows; r += high) {
        const float* left[high];
#pragma GCC unroll 8
        for (int i = 0; i < high; ++i) left[i] = a[least(r + i, rows - 1)];
        for (Index j = 0; j < columns; j += 2) {
            Vec sums[kLanes] = {};
            for (Index k = 0; k < depth; k += kLanes) {
                const Vec first = b(j, k), second = b(j + 1, k);
#pragma GCC unroll 8
                for (int i = 0; i < high; ++i) {
                    const Vec v = in_register(load(left[i] + k));
                    sums[2 * i] += v * first, sums[2 * i + 1] += v * second;
                }
            }
            float totals[kLanes];
            store(totals, sum_each(sums));
            for (Index i = 0; i < least(high, rows - r); ++i) store(c[r + i] + j, load<Pair>(c[r + i] + j) + load<Pair>(totals + 2 * i));
        }
    }
}

// to += v w^T, where w is a caller's row-major (units, width) matrix and `to` is padded to whole
// vectors. It reads w once, so for a row or two it costs less than packing w does.
inline void add_plain_product(float* to, const float* v, const float* w, Index units, Index width) {
    const Index whole = width / kLanes * kLanes;
    const Vec tail = load_first(v + whole, width - whole);
    for (Index u = 0; u < units; u += kLanes) {
        Vec sums[kLanes];
        for (Index i = 0; i < kLanes; i += 4) {
            const float* row[4];
            Vec part[4] = {};
#pragma GCC unroll 4
            for (int j = 0; j < 4; ++j) row[j] = w + least(u + i + j, units - 1) * width;
            for (Index k = 0; k < whole; k += kLanes)
#pragma GCC unroll 4
                for (int j = 0; j < 4; ++j) part[j] += load(row[j] + k) * load(v + k);
#pragma GCC unroll 4
            for (int j = 0; j < 4; ++j)
                sums[i + j] = whole < width ? part[j] + load_first(row[j] + whole, width - whole) * tail : part[j];
        }
        store(to + u, load(to + u) + sum_each(sums));
    }
}

// Transposes between a caller's row-major (units, width) matrix and the part of `packed` that
// starts at (row, column): into `packed` with Pack, out of it without. Packing zeroes the padding.
template <bool Pack>
void transpose(float* plain, Index units, Index width, Matrix packed, Index row, Index column) {
    for (Index u = 0; u < units; u += kLanes)
        for (Index k = 0; k < width; k += kLanes) {
            float* theirs = plain + u * width + k;
            float* ours = packed.at(row + k, column + u);
            auto square = [&](Index high, Index wide) __attribute__((always_inline)) {
                Vec v[kLanes];
#pragma GCC unroll 16
                for (Index i = 0; i < kLanes; ++i) {
                    if (i >= (Pack ? high : wide)) v[i] = Vec{};
                    else if (!Pack) v[i] = load(ours + i * kPanel);
                    else v[i] = wide == kLanes ? load(theirs + i * width) : load_first(theirs + i * width, wide);
                }
                transpose_square(v);
#pragma GCC unroll 16
                for (Index i = 0; i < kLanes; ++i) {
                    if (Pack && i < wide) store(ours + i * kPanel, v[i]);
                    if (!Pack && i < high) store_first(theirs + i * width, v[i], wide);
                }
            };
            if (u + kLanes <= units && k + kLanes <= width) square(kLanes, kLanes);
            else square(least(kLanes, units - u), least(kLanes, width - k));
        }
}

}  // namespace
}  // namespace recurra
