#include "buffer.h"

#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace recurra {
namespace {

constexpr std::align_val_t kAlignment{64};
constexpr std::size_t kMostBlocks = 64;
#if defined(RECURRA_SANITIZE)
constexpr std::size_t kMostFloats = 0;  // a reused buffer would hide an overrun
#else
constexpr std::size_t kMostFloats = 16 << 20;
#endif

struct Pool {
    struct Block {
        float* data;
        std::size_t count;
    };
    std::mutex mutex;
    std::vector<Block> blocks;  // oldest first
    std::size_t floats = 0;
};

// Never destroyed: a tape may outlive static objects when Python exits.
Pool& pool = *new Pool;

}  // namespace

Buffer::Buffer(std::size_t count) : count_(count) {
    {
        const std::lock_guard lock(pool.mutex);
        for (std::size_t i = pool.blocks.size(); i-- > 0;) {
            const Pool::Block block = pool.blocks[i];
            if (block.count < count || block.count > count + count / 4) continue;
            pool.blocks.erase(pool.blocks.begin() + i);
            pool.floats -= count_ = block.count;
            data_ = block.data;
            return;
        }
    }
    data_ = static_cast<float*>(::operator new(count * sizeof(float), kAlignment));
    prefer_huge_pages(data_, count);
}

Buffer::~Buffer() {
    if (count_ > kMostFloats) {
        ::operator delete(data_, kAlignment);
        return;
    }
    const std::lock_guard lock(pool.mutex);
    pool.blocks.push_back({data_, count_});
    pool.floats += count_;
    while (pool.floats > kMostFloats || pool.blocks.size() > kMostBlocks) {
        ::operator delete(pool.blocks.front().data, kAlignment);
        pool.floats -= pool.blocks.front().count;
        pool.blocks.erase(pool.blocks.begin());
    }
}

void prefer_huge_pages([[maybe_unused]] const float* data, [[maybe_unused]] std::size_t count) {
#if defined(MADV_HUGEPAGE)
    constexpr std::uintptr_t huge = 2 << 20;
    const auto start = reinterpret_cast<std::uintptr_t>(data);
    const std::uintptr_t begin = (start + huge - 1) / huge * huge, end = (start + count * sizeof(float)) / huge * huge;
    if (data && begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace recurra
