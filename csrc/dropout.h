// Dropout between layers. Whether a value is dropped is a hash of the seed and of its position, so no mask is stored,
// and every instruction set and number of threads drops the same values.
#pragma once

#include "simd.h"

namespace recurra {
namespace {

typedef std::uint32_t Words __attribute__((vector_size(4 * kLanes)));

constexpr Index kDropoutChunk = 1 << 16;  // values that share a key; it is also the least that a thread takes

// The finaliser of MurmurHash3, for a word or a vector of them. Each bit of the result depends on every bit given.
template <class Word>
RECURRA_INLINE Word scrambled(Word word) {
    word = (word ^ word >> 16) * 0x85ebca6bu;
    word = (word ^ word >> 13) * 0xc2b2ae35u;
    return word ^ word >> 16;
}

inline void drop_chunk(float* values, Index count, std::uint32_t key, Index kept) {
    const Vec scale = splat(kept ? float(kAllKept) / kept : 0.f);
    Words positions{};
    for (Index i = 0; i < kLanes; ++i) positions[i] = i;
    auto factors = [&](Index at) {
        const Words draws = scrambled(scrambled(positions + std::uint32_t(at)) ^ key) % std::uint32_t(kAllKept);
        return (Bits)draws < std::int32_t(kept) ? scale : Vec{};
    };
    Index at = 0;
    for (; at + kLanes <= count; at += kLanes) store(values + at, load(values + at) * factors(at));
    if (at < count) store_first(values + at, load_first(values + at, count - at) * factors(at), count - at);
}

inline void drop(const Dropout& job, Index layer, float* values, Index count) {
    const std::uint32_t low = job.seed, high = job.seed >> 32;
    const std::uint32_t layer_key = scrambled(low + std::uint32_t(layer)) ^ high;
    in_parallel(job, ceil_div(count, kDropoutChunk), [&](Index chunk) {
        const Index at = chunk * kDropoutChunk;
        drop_chunk(values + at, least(kDropoutChunk, count - at), scrambled(layer_key + std::uint32_t(chunk)), job.kept);
    });
}

}  // namespace
}  // namespace recurra
