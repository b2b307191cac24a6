// Files include this beside hipblaslt.h. One that uses its own names is reported as not compiled.
#pragma once
#include "hipblaslt.h"
