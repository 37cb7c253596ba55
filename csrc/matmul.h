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
    Vec sums[M][N];
#pragma GCC unroll 8
    for (int i = 0; i < M; ++i) {
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) {
            sums[i][j] = Vec{};
            if (Transposed && j * kLanes % kLine == 0) __builtin_prefetch(c.at(i, j * kLanes), 1);
        }
    }
    auto advance = [&]() __attribute__((always_inline)) {
        Vec right[N];
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) right[j] = load(b.at(0, j * kLanes));
#pragma GCC unroll 8
        for (int i = 0; i < M; ++i) {
            const Vec left = splat(Transposed ? a[i] : a[i * a_stride]);
#pragma GCC unroll 8
            for (int j = 0; j < N; ++j) sums[i][j] += left * right[j];
        }
        a += Transposed ? a_stride : 1;
        b.data += Transposed ? b.row_stride : kPanel;
    };
    for (Index k = pass.depth >> 2; k > 0; --k) {
        if (!Transposed && M > 1) __builtin_prefetch(reinterpret_cast<const void*>(pass.ahead += pass.pace), 0, 2);
        advance(), advance(), advance(), advance();
    }
#pragma GCC unroll 1
    for (Index k = pass.depth & 3; k > 0; --k) advance();

#pragma GCC unroll 8
    for (int i = 0; i < M; ++i, c.data += c.row_stride)
#pragma GCC unroll 8
        for (int j = 0; j < N; ++j) {
            float* to = c.at(0, j * kLanes);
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
    const Index count = columns / wide, rest = count * wide;
    Pass pass{depth, 0, true, 0, 0};
    for (Index i = 0; i < count; ++i) {
        const Index j = (backwards ? count - 1 - i : i) * wide;
        tiles<1, 8, false>(pass, 1, a.data, b.from(0, j), c.from(0, j));
    }
    if (rest < columns) tiles_of<false, 1, 7>(1, (columns - rest) / kLanes, pass, 1, a.data, b.from(0, rest), c.from(0, rest));
}

// Transposes between a caller's row-major (units, width) matrix and the part of `packed` that
// starts at (row, column): into `packed` with Pack, out of it without.
template <bool Pack>
void transpose(float* plain, Index units, Index width, Matrix packed, Index row, Index column) {
    for (Index u = 0; u < units; u += 4) {
        float* theirs = plain + u * width;
        float* ours = packed.at(row, column + u);
        Index k = 0;
        for (; u + 4 <= units && k + 4 <= width; k += 4) {
            const float* from = Pack ? theirs + k : ours + k * kPanel;
            float* to = Pack ? ours + k * kPanel : theirs + k;
            const Index from_stride = Pack ? width : kPanel, to_stride = Pack ? kPanel : width;
            Quad q[4];
            for (int i = 0; i < 4; ++i) q[i] = load<Quad>(from + i * from_stride);
            const Quad low01{q[0][0], q[1][0], q[0][1], q[1][1]}, high01{q[0][2], q[1][2], q[0][3], q[1][3]};
            const Quad low23{q[2][0], q[3][0], q[2][1], q[3][1]}, high23{q[2][2], q[3][2], q[2][3], q[3][3]};
            store(to, Quad{low01[0], low01[1], low23[0], low23[1]});
            store(to + to_stride, Quad{low01[2], low01[3], low23[2], low23[3]});
            store(to + 2 * to_stride, Quad{high01[0], high01[1], high23[0], high23[1]});
            store(to + 3 * to_stride, Quad{high01[2], high01[3], high23[2], high23[3]});
        }
        for (; k < width; ++k)
            for (Index i = 0; i < least(4, units - u); ++i) {
                if (Pack) ours[k * kPanel + i] = theirs[i * width + k];
                else theirs[i * width + k] = ours[k * kPanel + i];
            }
    }
}

}  // namespace
}  // namespace recurra
