// Some files include the inner header by name.
#pragma once
#include <hip/hip_fp4.h>
