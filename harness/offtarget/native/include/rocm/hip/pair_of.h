// What hip_fp16.h and hip_bf16.h both define for their 16-bit type.
#pragma once
#include <type_traits>

#define KETTLE_BOTH __host__ __device__ inline

#define KETTLE_ARITHMETIC(T, Pair, widen, narrow, name, sign)                       \
    KETTLE_BOTH T name(T a, T b) { return narrow(widen(a) sign widen(b)); }         \
    KETTLE_BOTH Pair name##2(Pair a, Pair b) { return {name(a.x, b.x), name(a.y, b.y)}; }

#define KETTLE_PAIR_OF(T, Pair, widen, narrow)                                                  \
    struct alignas(4) Pair {                                                                    \
        T x, y;                                                                                 \
        Pair() = default;                                                                       \
        __host__ __device__ Pair(T x, T y) : x(x), y(y) {}                                      \
    };                                                                                          \
    KETTLE_BOTH float __low2float(Pair pair) { return widen(pair.x); }                          \
    KETTLE_BOTH float __high2float(Pair pair) { return widen(pair.y); }                         \
    KETTLE_ARITHMETIC(T, Pair, widen, narrow, __hadd, +)                                        \
    KETTLE_ARITHMETIC(T, Pair, widen, narrow, __hsub, -)                                        \
    KETTLE_ARITHMETIC(T, Pair, widen, narrow, __hmul, *)                                        \
    KETTLE_BOTH T __hdiv(T a, T b) { return narrow(widen(a) / widen(b)); }                      \
    KETTLE_BOTH T __hneg(T a) { return narrow(-widen(a)); }                                     \
    KETTLE_BOTH T __habs(T a) { return narrow(__builtin_fabsf(widen(a))); }                     \
    KETTLE_BOTH T __hmax(T a, T b) { return narrow(__builtin_fmaxf(widen(a), widen(b))); }      \
    KETTLE_BOTH T __hmin(T a, T b) { return narrow(__builtin_fminf(widen(a), widen(b))); }      \
    KETTLE_BOTH T __hfma(T a, T b, T c) {                                                       \
        return narrow(__builtin_fmaf(widen(a), widen(b), widen(c)));                            \
    }                                                                                           \
    KETTLE_BOTH Pair __hfma2(Pair a, Pair b, Pair c) {                                          \
        return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};                                  \
    }

#define KETTLE_OPERATOR(T, sign, name)                                             \
    KETTLE_BOTH T operator sign(const T& a, const T& b) { return name(a, b); }     \
    KETTLE_BOTH T& operator sign##=(T & a, const T & b) { return a = name(a, b); }

#define KETTLE_OPERATORS(T)       \
    KETTLE_OPERATOR(T, +, __hadd) \
    KETTLE_OPERATOR(T, -, __hsub) \
    KETTLE_OPERATOR(T, *, __hmul) \
    KETTLE_OPERATOR(T, /, __hdiv)
