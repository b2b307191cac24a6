// A stub: see torch/types.h.
#include <torch/types.h>
