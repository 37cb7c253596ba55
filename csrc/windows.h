// Values and window means at given lags, for the binding alone. These are look-ups, which no instruction set speeds up.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <utility>

#include "buffer.h"
#include "job.h"

namespace recurra::windows {

namespace nb = nanobind;

using Table = nb::ndarray<const float, nb::ndim<2>, nb::device::cpu>;
using Counts = nb::ndarray<const Index, nb::shape<-1, 1>, nb::device::cpu>;
using Integers = nb::ndarray<const Index, nb::device::cpu>;
using Result = nb::ndarray<nb::numpy, float>;

constexpr std::size_t kAxes = 4;

// Memory for a result, and what frees it with the array.
inline std::pair<float*, nb::capsule> owned(std::size_t count) {
    auto* buffer = new Buffer(count);
    return {buffer->data(), nb::capsule(buffer, [](void* held) noexcept { delete static_cast<Buffer*>(held); })};
}

// The strides with which an array broadcasts to a result of this many `axes`. `shape` grows to hold it, but keeps its rows.
inline void broadcast(const Integers& array, std::size_t axes, std::size_t* shape, Index* strides) {
    for (std::size_t own = 0; own < array.ndim(); ++own) {
        const bool is_rows = own == 0 && array.ndim() == axes;
        const std::size_t axis = is_rows ? 0 : own + kAxes - array.ndim(), size = array.shape(own);
        if (size == 1) continue;
        if (size != shape[axis] && (shape[axis] != 1 || is_rows))
            throw nb::value_error("Expected lags and widths that broadcast to (rows, ...).");
        shape[axis] = size;
        strides[axis] = array.stride(own);
    }
}

// An array of look_up(row of the table, its count, lag, width). Counts are held within 1 to `most_count`.
template <class LookUp>
Result each_lag(const Table& table, Index most_count, const Counts& counts, const Integers& lags, const Integers& widths,
                LookUp look_up) {
    const std::size_t rows = table.shape(0), axes = std::max(lags.ndim(), widths.ndim());
    if (most_count < 1 || counts.shape(0) != rows || axes < 1 || axes > kAxes)
        throw nb::value_error("Expected at least one step, a count for each row, and lags with 1 to 4 axes.");
    std::size_t shape[kAxes] = {rows, 1, 1, 1};  // the axes after the rows end at the last, which is the inner loop
    Index lag_strides[kAxes] = {}, width_strides[kAxes] = {};
    broadcast(lags, axes, shape, lag_strides);
    broadcast(widths, axes, shape, width_strides);

    const auto [data, owner] = owned(shape[0] * shape[1] * shape[2] * shape[3]);
    float* to = data;
    for (Index row = 0; row < Index(rows); ++row) {
        const Index count = std::clamp<Index>(counts.data()[row * counts.stride(0)], 1, most_count);
        auto values = [start = table.data() + row * table.stride(0), stride = table.stride(1)](Index i) { return start[i * stride]; };
        for (Index i = 0; i < Index(shape[1]); ++i)
            for (Index j = 0; j < Index(shape[2]); ++j) {
                const Index* lag = lags.data() + row * lag_strides[0] + i * lag_strides[1] + j * lag_strides[2];
                const Index* width = widths.data() + row * width_strides[0] + i * width_strides[1] + j * width_strides[2];
                for (Index k = 0; k < Index(shape[3]); ++k)
                    *to++ = look_up(values, count, lag[k * lag_strides[3]], width[k * width_strides[3]]);
            }
    }
    shape[kAxes - axes] = rows;
    return Result(data, axes, shape + kAxes - axes, owner);
}

inline Result values_at(const Table& values, const Counts& counts, const Integers& lags) {
    return each_lag(values, values.shape(1), counts, lags, lags,
                    [](auto row, Index count, Index lag, Index) { return row(std::clamp<Index>(lag, 0, count - 1)); });
}

inline Result window_means(const Table& sums, const Counts& counts, const Integers& lags, const Integers& widths) {
    return each_lag(sums, Index(sums.shape(1)) - 1, counts, lags, widths, [](auto row, Index count, Index lag, Index width) {
        width = std::clamp<Index>(width, 0, count);
        const Index start = std::clamp<Index>(lag, 0, count - width);
        return (row(start + width) - row(start)) / float(width);
    });
}

}  // namespace recurra::windows
