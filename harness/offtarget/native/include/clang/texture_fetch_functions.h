// Before version 22, clang's CUDA mode always includes this header, which CUDA 13 has dropped.
#pragma once
