// What clang precompiles for source that only uses tensors.
#include <torch/types.h>
