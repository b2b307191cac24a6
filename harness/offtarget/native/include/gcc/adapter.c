// Linked into an object that g++ or nvcc has built, so that it calls Kettle as one of clang's does.
#define OWN __attribute__((weak, visibility("hidden")))

void __sanitizer_cov_load1(void* address), __sanitizer_cov_store1(void* address);
#define WATCH(size)                                                                        \
    OWN void __asan_load##size##_noabort(void* address) { __sanitizer_cov_load1(address); } \
    OWN void __asan_store##size##_noabort(void* address) { __sanitizer_cov_store1(address); }
WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16) WATCH(N)
OWN void __asan_handle_no_return(void) {}
OWN void __asan_before_dynamic_init(void) {}
OWN void __asan_after_dynamic_init(void) {}

#ifdef TAG
typedef struct { unsigned x, y, z; } dim3;
int cudaLaunchKernel(const void* kernel, dim3, dim3, void**, unsigned long, void*);
void** __cudaRegisterFatBinary(void* wrapper);

// nvcc is told to call this in place of __cudaRegisterFatBinary.
OWN void** REGISTER(void* binary) {
    static struct { int magic, version; const char* data; void* unused; } own = {0x466243b1, 1, TAG};
    return __cudaRegisterFatBinary(&own);
}

OWN int __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, 0; }

OWN int __cudaLaunchKernel(
    const void* kernel, dim3 grid, dim3 block, void** arguments, unsigned long shared, void* stream
) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
#endif
