// Finds the kernels that this processor can run, and gives a job its tasks and scratch space.
#pragma once

#include <vector>

#include "job.h"

namespace recurra {

// Fastest first.
const std::vector<const Kernel*>& runnable_kernels();

// These fill in `job.tasks` and `job.order`. A backward pass needs the kernel and the `threads` of
// the forward pass that wrote its tape.
void run_forward(const Kernel& kernel, Job job, const Forward& io);
void run_backward(const Kernel& kernel, Job job, const Backward& io);

}  // namespace recurra
