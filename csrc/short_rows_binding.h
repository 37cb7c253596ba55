// The binding of short_rows.h. Its arrays may have any axes before the last, and it checks their sizes.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "dispatch.h"
#include "windows.h"

namespace recurra::short_rows {

namespace nb = nanobind;

using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using windows::Result;

inline ShortRows rows_of(const Floats& x) {
    if (!x.ndim() || !x.size()) throw nb::value_error("Expected at least one value in each row.");
    const Index width = x.shape(x.ndim() - 1);
    return {Index(x.size()) / width, width, x.data()};
}

// An array like x, but for the width of its rows, which fill(kernel, the rows of x, its data) writes.
template <class Fill>
Result made(std::size_t variant, const Floats& x, Index width, Fill fill) {
    const ShortRows job = rows_of(x);
    std::vector<std::size_t> shape(x.shape_ptr(), x.shape_ptr() + x.ndim());
    shape.back() = width;
    const auto [data, owner] = windows::owned(job.rows * width);
    const Kernel& kernel = *runnable_kernels().at(variant);
    {
        const nb::gil_scoped_release others_may_run;
        fill(kernel, job, data);
    }
    return Result(data, shape.size(), shape.data(), owner);
}

inline void require_axes_of(const Floats& x, const Floats& other, std::size_t further) {
    if (other.ndim() != x.ndim() + further || !other.size() || !std::equal(x.shape_ptr(), x.shape_ptr() + x.ndim(), other.shape_ptr()))
        throw nb::value_error("Expected arrays whose first axes are the same.");
}

inline Result normalized(std::size_t variant, const Floats& x) {
    return made(variant, x, rows_of(x).width, [](const Kernel& kernel, auto job, float* y) { kernel.normalize_rows(job, y); });
}

inline Result softmax(std::size_t variant, const Floats& x) {
    return made(variant, x, rows_of(x).width, [](const Kernel& kernel, auto job, float* y) { kernel.softmax_rows(job, nullptr, y); });
}

inline Result softmax_mean(std::size_t variant, const Floats& x, const Floats& values) {
    require_axes_of(x, values, 0);
    return made(variant, x, 1, [&](const Kernel& kernel, auto job, float* y) { kernel.softmax_rows(job, values.data(), y); });
}

inline Result combination(std::size_t variant, const Floats& x, const Floats& vectors) {
    require_axes_of(x, vectors, 1);
    const Index length = vectors.shape(x.ndim());
    return made(variant, x, length, [&](const Kernel& kernel, auto job, float* y) { kernel.combine_rows(job, vectors.data(), length, y); });
}

inline Result at_ranks(std::size_t variant, const Floats& x, const std::vector<Index>& halves) {
    const Index width = rows_of(x).width, count = halves.size();
    if (std::any_of(halves.begin(), halves.end(), [&](Index half) { return half < 0 || half > 2 * (width - 1); }))
        throw nb::value_error("Expected ranks within the rows.");
    return made(variant, x, count, [&](const Kernel& kernel, auto job, float* y) {
        kernel.rank_rows(job, halves.data(), count, y, Buffer((width + kMostLanes) * kMostLanes).data());
    });
}

}  // namespace recurra::short_rows
