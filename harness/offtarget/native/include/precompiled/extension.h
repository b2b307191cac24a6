// What clang precompiles for source that binds functions to Python.
#include <torch/extension.h>
