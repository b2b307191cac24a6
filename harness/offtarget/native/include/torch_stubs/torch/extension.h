// A stub: see torch/types.h.
#pragma once
#include <torch/types.h>

#define PYBIND11_MODULE(name, module) void kettle_bind(torch::Library& module)
