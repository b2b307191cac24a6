// Part of the outline: see torch/types.h.
#include <torch/types.h>
