// The vector type of one instruction set, and views of rows of such vectors.
//
// Everything in this and the other kernel headers has internal linkage and uses no standard
// template: the linker could otherwise hand an AVX-512 copy of a function to the baseline build.
#pragma once

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "job.h"

#define RECURRA_INLINE inline __attribute__((always_inline))

namespace recurra {
namespace {

constexpr Index kLanes = RECURRA_LANES;
constexpr Index kRegisters = RECURRA_REGISTERS;
constexpr Index kLine = 16;  // floats in a cache line

typedef float Vec __attribute__((vector_size(4 * kLanes), may_alias));
typedef std::int32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef float Pair __attribute__((vector_size(8)));
typedef float Quad __attribute__((vector_size(16)));

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr Index most(Index a, Index b) { return a < b ? b : a; }
constexpr Index ceil_div(Index n, Index unit) { return (n + unit - 1) / unit; }
constexpr Index round_up(Index n, Index unit) { return ceil_div(n, unit) * unit; }

// A row stride of an odd number of cache lines, so that a column spreads over all cache sets.
constexpr Index spread(Index width) { return (ceil_div(width, kLine) | 1) * kLine; }

template <class V = Vec>
RECURRA_INLINE V load(const float* from) {
    V v;
    __builtin_memcpy(&v, from, sizeof v);
    return v;
}

template <class V>
RECURRA_INLINE void store(float* to, V v) {
    __builtin_memcpy(to, &v, sizeof v);
}

// Keeps the compiler from loading a value again for each use.
RECURRA_INLINE Vec in_register(Vec v) {
#if defined(__AVX2__) && RECURRA_LANES == 8 || defined(__AVX512F__)
    asm("" : "+v"(v));
#endif
    return v;
}

RECURRA_INLINE Vec splat(float value) { return value - Vec{}; }

// These keep a NaN in `v`. GCC does not find the single instruction that does so by itself.
#if defined(__AVX512F__) && RECURRA_LANES == 16
#define RECURRA_CLIP(which, comparison) _mm512_##which##_ps(limit, v)
#elif defined(__AVX__) && RECURRA_LANES == 8
#define RECURRA_CLIP(which, comparison) _mm256_##which##_ps(limit, v)
#elif defined(__SSE2__) && RECURRA_LANES == 4
#define RECURRA_CLIP(which, comparison) _mm_##which##_ps(limit, v)
#elif defined(__aarch64__) && RECURRA_LANES == 4
#define RECURRA_CLIP(which, comparison) v##which##q_f32(limit, v)
#else
#define RECURRA_CLIP(which, comparison) (v comparison limit ? limit : v)
#endif
RECURRA_INLINE Vec smaller(Vec v, Vec limit) { return RECURRA_CLIP(min, >); }
RECURRA_INLINE Vec larger(Vec v, Vec limit) { return RECURRA_CLIP(max, <); }
RECURRA_INLINE Vec at_most(Vec v, float limit) { return smaller(v, splat(limit)); }
RECURRA_INLINE Vec at_least(Vec v, float limit) { return larger(v, splat(limit)); }

RECURRA_INLINE Vec absolute(Vec v) { return (Vec)((Bits)v & 0x7fffffff); }

RECURRA_INLINE float sum(Vec v) {
    Quad quads[kLanes / 4];
    __builtin_memcpy(quads, &v, sizeof v);
    Quad total = quads[0];
    for (Index i = 1; i < kLanes / 4; ++i) total += quads[i];
    total += Quad{total[2], total[3], total[2], total[3]};
    return total[0] + total[1];
}

// Alternates the lanes of the first half of `a` and of `b`, or of their second halves.
template <int Half>
RECURRA_INLINE Vec interleave(Vec a, Vec b) {
#if defined(__clang__)
    Vec result;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) result[i] = (i % 2 ? b : a)[Half * kLanes / 2 + i / 2];
    return result;
#else
    Bits lanes{};
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) lanes[i] = i % 2 * kLanes + Half * kLanes / 2 + i / 2;
    return __builtin_shuffle(a, b, lanes);
#endif
}

// Lane i of the result is the sum of v[i], for kLanes vectors. It overwrites them.
template <int Count = kLanes>
RECURRA_INLINE Vec sum_each(Vec* v) {
    if constexpr (Count == 1) return v[0];
    else {
#pragma GCC unroll 8
        for (int i = 0; i < Count / 2; ++i) v[i] = interleave<0>(v[i], v[i + Count / 2]) + interleave<1>(v[i], v[i + Count / 2]);
        return sum_each<Count / 2>(v);
    }
}

// Transposes kLanes vectors in place. Each round moves one bit of a lane's number into its vector's.
template <int Left = kLanes>
RECURRA_INLINE void transpose_square(Vec* v) {
    if constexpr (Left > 1) {
        Vec old[kLanes];
#pragma GCC unroll 16
        for (int i = 0; i < kLanes; ++i) old[i] = v[i];
#pragma GCC unroll 8
        for (int i = 0; i < kLanes / 2; ++i) {
            v[2 * i] = interleave<0>(old[i], old[i + kLanes / 2]);
            v[2 * i + 1] = interleave<1>(old[i], old[i + kLanes / 2]);
        }
        transpose_square<Left / 2>(v);
    }
}

// These touch only the first `count` floats, from 0 to kLanes. The other lanes load as zeros.
#if defined(__AVX512F__) && RECURRA_LANES == 16
RECURRA_INLINE Vec load_first(const float* from, Index count) { return _mm512_maskz_loadu_ps((1 << count) - 1, from); }
RECURRA_INLINE void store_first(float* to, Vec v, Index count) { _mm512_mask_storeu_ps(to, (1 << count) - 1, v); }
#else
RECURRA_INLINE Vec load_first(const float* from, Index count) {
#if defined(__AVX2__) && RECURRA_LANES == 8
    return _mm256_maskload_ps(from, (__m256i)(Bits{0, 1, 2, 3, 4, 5, 6, 7} < int(count)));
#else
    Vec v{};
    for (Index i = 0; i < kLanes; ++i) v[i] = i < count ? from[i] : 0.f;
    return v;
#endif
}
RECURRA_INLINE void store_first(float* to, Vec v, Index count) {
    if (count == kLanes) return store(to, v);
    for (Index i = 0; i < count; ++i) to[i] = v[i];
}
#endif

RECURRA_INLINE void clear(float* to, Index count) { __builtin_memset(to, 0, count * sizeof(float)); }

// Touches exactly `count` floats on either side, so it is safe on the caller's arrays.
RECURRA_INLINE void copy(float* to, const float* from, Index count) {
    if (count >= kLanes) {
        for (Index j = 0; j < count - kLanes; j += kLanes) store(to + j, load(from + j));
        store(to + count - kLanes, load(from + count - kLanes));
    } else if (count >= 4) {
        for (Index j = 0; kLanes > 8 && j < count - 8; j += 4) store(to + j + 4, load<Quad>(from + j + 4));
        store(to, load<Quad>(from));
        store(to + count - 4, load<Quad>(from + count - 4));
    } else if (count > 0) {
        to[0] = from[0], to[count / 2] = from[count / 2], to[count - 1] = from[count - 1];
    }
}

// `to` must be padded to whole vectors.
RECURRA_INLINE void add(float* to, const float* from, Index count) {
    Index j = 0;
    for (; j + kLanes <= count; j += kLanes) store(to + j, load(to + j) + load(from + j));
    if (j < count) store(to + j, load(to + j) + load_first(from + j, count - j));
}

// Rows in the kernel's own memory: aligned, and padded to whole vectors.
struct Rows {
    float* data;
    Index stride;

    RECURRA_INLINE float* operator[](Index row) const { return data + row * stride; }
    RECURRA_INLINE Vec& operator()(Index row, Index column) const {
        return *reinterpret_cast<Vec*>(data + row * stride + column);
    }
    RECURRA_INLINE Rows from_column(Index column) const { return {data + column, stride}; }
    RECURRA_INLINE Rows from_row(Index row) const { return {data + row * stride, stride}; }
};

// Calls body(row, column) for every vector of a block.
template <class Body>
RECURRA_INLINE void each(Index rows, Index width, Body body) {
    for (Index r = 0; r < rows; ++r)
        for (Index j = 0; j < width; j += kLanes) body(r, j);
}

// Hands out scratch space. With a null base it only counts.
struct Arena {
    float* base;
    Index used = 0;

    float* take(Index count) {
        float* start = base ? base + used : nullptr;
        used += round_up(count, kLine);
        return start;
    }
    Rows take_rows(Index rows, Index width) { return {take(rows * spread(width)), spread(width)}; }
};

// Treats denormals as zero while it lives: a decaying state would otherwise slow every step.
class FlushDenormals {
public:
#if defined(__SSE2__)
    FlushDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
    ~FlushDenormals() { _mm_setcsr(saved_); }

private:
    unsigned saved_;
#elif defined(__aarch64__)
    FlushDenormals() {
        asm volatile("mrs %0, fpcr" : "=r"(saved_));
        asm volatile("msr fpcr, %0" : : "r"(saved_ | (1u << 24)) : "memory");
    }
    ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_) : "memory"); }

private:
    std::uint64_t saved_;
#endif
};

// Calls body(0) to body(count - 1), on the caller's thread pool if there is more than one.
template <class Work, class Body>
void in_parallel(const Work& job, Index count, Body body) {
    auto run = [](Index begin, Index end, void* context) {
        [[maybe_unused]] FlushDenormals flush;
        for (Index i = begin; i < end; ++i) (*static_cast<Body*>(context))(i);
    };
    if (count > 1 && job.threads > 1 && job.parallel_for)
        job.parallel_for(0, count, 1, run, &body);
    else
        run(0, count, &body);
}

}  // namespace
}  // namespace recurra
