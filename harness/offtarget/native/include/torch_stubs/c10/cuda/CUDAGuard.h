// A stub: see torch/types.h.
#include <c10/cuda/CUDAException.h>
