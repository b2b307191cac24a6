// Device functions that nvcc has and clang's headers lack. clang compiles only the host's side, so
// it needs to parse their calls, but never their bodies.
#pragma once

#define KETTLE_DEVICE __attribute__((device))
template <class T> KETTLE_DEVICE T __ldca(const T *);
template <class T> KETTLE_DEVICE T __ldlu(const T *);
template <class T, class Value = T> KETTLE_DEVICE void __stcg(T *, Value);
template <class T, class Value = T> KETTLE_DEVICE void __stcs(T *, Value);
template <class T, class Value = T> KETTLE_DEVICE void __stwb(T *, Value);

struct float2;
#define KETTLE_PAIRS(rounding)                                 \
    KETTLE_DEVICE float2 __fadd2_##rounding(float2, float2);   \
    KETTLE_DEVICE float2 __fmul2_##rounding(float2, float2);   \
    KETTLE_DEVICE float2 __ffma2_##rounding(float2, float2, float2);
KETTLE_PAIRS(rn) KETTLE_PAIRS(rz) KETTLE_PAIRS(rd) KETTLE_PAIRS(ru)

#undef KETTLE_PAIRS
#undef KETTLE_DEVICE

// clang refuses clusters of more than eight blocks. The size is read from the PTX.
#undef __cluster_dims__
#define __cluster_dims__(...)
