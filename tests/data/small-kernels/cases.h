// Each case is a function from 1,024 floats to 1,024 floats, which start as zeros. reference.py
// has what each should give, and the finding of each wrong one.
#include <cassert>
#include <cstdio>
#include <cstring>

constexpr int N = 1024;
static int parameters[3];  // the numbers after a case's name

struct Case {
    static inline Case* last;
    const char* name;
    void (*run)(const float* x, float* out);
    Case* earlier;
    Case(const char* name, void (*run)(const float*, float*)) : name(name), run(run), earlier(last) { last = this; }
};

#define HOST(name)                         \
    static void name(const float*, float*); \
    Case name##_case(#name, name);          \
    static void name(const float* x, float* out)
#define KERNEL(name, ...)                                      \
    __global__ void name(const float* x, float* out);          \
    Case name##_case(#name, [](const float* x, float* out) {   \
        name<<<__VA_ARGS__>>>(x, out);                         \
    });                                                        \
    __global__ void name(const float* x, float* out)
#define T int(threadIdx.x)
#define I int(blockIdx.x * blockDim.x + threadIdx.x)

extern "C" void run(const char* words, const float* x, float* out) {
    char name[64];
    sscanf(words, "%63s %d %d %d", name, parameters, parameters + 1, parameters + 2);
    for (Case* one = Case::last; one; one = one->earlier)
        if (!strcmp(one->name, name)) one->run(x, out);
}
