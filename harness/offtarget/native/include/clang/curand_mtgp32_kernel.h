// clang's CUDA mode always includes this header of cuRAND, which nvcc's wheels do not have.
#pragma once
