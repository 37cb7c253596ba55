// Large buffers. Faulting fresh memory in can take as long as the arithmetic done on it.
#pragma once

#include <cstddef>

namespace recurra {

// Uninitialised floats, 64-byte aligned. Up to 64 MB of freed buffers are kept for the next call.
class Buffer {
public:
    explicit Buffer(std::size_t count);
    ~Buffer();
    Buffer(const Buffer&) = delete;
    Buffer& operator=(const Buffer&) = delete;

    float* data() const { return data_; }

private:
    float* data_;
    std::size_t count_;
};

// Asks for an array that has not been written yet to be backed by huge pages, where there are any.
void prefer_huge_pages(const float* data, std::size_t count);

}  // namespace recurra
