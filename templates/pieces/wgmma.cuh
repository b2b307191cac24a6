// wgmma, by which four warps multiply 64 rows by 16 of K by any number of bands of 8 columns.
// Define WGMMA_TYPE as "f16" or "bf16" first. The sums are fp32, a float4 for each band.
// Lane 4g + t has columns 2t and 2t + 1: as (x, y) in its warp's row g, and as (z, w) in row g + 8.
#pragma once
#include "barriers.cuh"

// Where an operand lies in shared memory. Adding 1 to the result moves it by 16 bytes.
// `leading` and `stride` are PTX's two byte offsets, and a `swizzled` line has 128 bytes.
__device__ inline u64 descriptor(const void *start, u32 leading, u32 stride, bool swizzled) {
  return (shared_address(start) & 0x3FFFF) / 16 | leading / 16 << 16 | u64(stride / 16) << 32
         | u64(swizzled) << 62;
}

// A batch of wgmmas goes between these two, and then runs in the background.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <u32 BATCHES_LEFT = 0>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(BATCHES_LEFT) : "memory");
}

// The compiler does not know that wgmma runs on. This keeps other uses of its registers away.
template <u32 BANDS>
__device__ void pin(float4 (&sums)[BANDS]) {
  #pragma unroll
  for (float4 &s : sums) asm volatile("" : "+f"(s.x), "+f"(s.y), "+f"(s.z), "+f"(s.w) :: "memory");
}
__device__ inline void pin(u32 (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]) :: "memory");
}

// A warpgroup that only copies can give registers to those that hold sums.
template <u32 REGISTERS>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}
template <u32 REGISTERS>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}

// Inline assembly wants every register numbered. BANDS_n lists those of the bands after the first.
#define BANDS_1(X)
#define BANDS_2(X) BANDS_1(X) X(1, 4, 5, 6, 7)
#define BANDS_3(X) BANDS_2(X) X(2, 8, 9, 10, 11)
#define BANDS_4(X) BANDS_3(X) X(3, 12, 13, 14, 15)
#define BANDS_5(X) BANDS_4(X) X(4, 16, 17, 18, 19)
#define BANDS_6(X) BANDS_5(X) X(5, 20, 21, 22, 23)
#define BANDS_7(X) BANDS_6(X) X(6, 24, 25, 26, 27)
#define BANDS_8(X) BANDS_7(X) X(7, 28, 29, 30, 31)
#define BANDS_9(X) BANDS_8(X) X(8, 32, 33, 34, 35)
#define BANDS_10(X) BANDS_9(X) X(9, 36, 37, 38, 39)
#define BANDS_11(X) BANDS_10(X) X(10, 40, 41, 42, 43)
#define BANDS_12(X) BANDS_11(X) X(11, 44, 45, 46, 47)
#define BANDS_13(X) BANDS_12(X) X(12, 48, 49, 50, 51)
#define BANDS_14(X) BANDS_13(X) X(13, 52, 53, 54, 55)
#define BANDS_15(X) BANDS_14(X) X(14, 56, 57, 58, 59)
#define BANDS_16(X) BANDS_15(X) X(15, 60, 61, 62, 63)
#define BANDS_32(X) BANDS_16(X) \
  X(16, 64, 65, 66, 67) X(17, 68, 69, 70, 71) X(18, 72, 73, 74, 75) \
  X(19, 76, 77, 78, 79) X(20, 80, 81, 82, 83) X(21, 84, 85, 86, 87) \
  X(22, 88, 89, 90, 91) X(23, 92, 93, 94, 95) X(24, 96, 97, 98, 99) \
  X(25, 100, 101, 102, 103) X(26, 104, 105, 106, 107) X(27, 108, 109, 110, 111) \
  X(28, 112, 113, 114, 115) X(29, 116, 117, 118, 119) X(30, 120, 121, 122, 123) \
  X(31, 124, 125, 126, 127)
#define BAND_NAMES(band, r0, r1, r2, r3) ", %" #r0 ", %" #r1 ", %" #r2 ", %" #r3
#define BAND_SUMS(band, ...) , "+f"(d[band].x), "+f"(d[band].y), "+f"(d[band].z), "+f"(d[band].w)
#define WGMMA(bands, columns, inputs, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." WGMMA_TYPE "." WGMMA_TYPE \
               "{ %0, %1, %2, %3" BANDS_##bands(BAND_NAMES) " }, " inputs ";" \
               : "+f"(d->x), "+f"(d->y), "+f"(d->z), "+f"(d->w) BANDS_##bands(BAND_SUMS) \
               : __VA_ARGS__)

// d = a b, plus d if ADD. `a` is in registers or has a descriptor. B's lines run along K, or with
// TRANSPOSED, along its columns.
template <u32 BANDS, bool ADD = true, bool TRANSPOSED = false>
struct Wgmma;
#define DEFINE_WGMMA(bands, columns, i0, i1, i2, i3, i4, i5, i6) \
  template <bool ADD, bool TRANSPOSED> \
  struct Wgmma<bands, ADD, TRANSPOSED> { \
    static __device__ void run(float4 *d, const u32 (&a)[4], u64 b) { \
      WGMMA(bands, columns, \
            "{ %" #i0 ", %" #i1 ", %" #i2 ", %" #i3 " }, %" #i4 ", %" #i5 ", 1, 1, %" #i6, \
            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(+ADD), "n"(+TRANSPOSED)); \
    } \
    static __device__ void run(float4 *d, u64 a, u64 b) { \
      WGMMA(bands, columns, "%" #i0 ", %" #i1 ", %" #i2 ", 1, 1, 0, %" #i3, \
            "l"(a), "l"(b), "n"(+ADD), "n"(+TRANSPOSED)); \
    } \
  };
DEFINE_WGMMA(1, 8, 4, 5, 6, 7, 8, 9, 10)
DEFINE_WGMMA(2, 16, 8, 9, 10, 11, 12, 13, 14)
DEFINE_WGMMA(3, 24, 12, 13, 14, 15, 16, 17, 18)
DEFINE_WGMMA(4, 32, 16, 17, 18, 19, 20, 21, 22)
DEFINE_WGMMA(5, 40, 20, 21, 22, 23, 24, 25, 26)
DEFINE_WGMMA(6, 48, 24, 25, 26, 27, 28, 29, 30)
DEFINE_WGMMA(7, 56, 28, 29, 30, 31, 32, 33, 34)
DEFINE_WGMMA(8, 64, 32, 33, 34, 35, 36, 37, 38)
DEFINE_WGMMA(9, 72, 36, 37, 38, 39, 40, 41, 42)
DEFINE_WGMMA(10, 80, 40, 41, 42, 43, 44, 45, 46)
DEFINE_WGMMA(11, 88, 44, 45, 46, 47, 48, 49, 50)
DEFINE_WGMMA(12, 96, 48, 49, 50, 51, 52, 53, 54)
DEFINE_WGMMA(13, 104, 52, 53, 54, 55, 56, 57, 58)
DEFINE_WGMMA(14, 112, 56, 57, 58, 59, 60, 61, 62)
DEFINE_WGMMA(15, 120, 60, 61, 62, 63, 64, 65, 66)
DEFINE_WGMMA(16, 128, 64, 65, 66, 67, 68, 69, 70)
DEFINE_WGMMA(32, 256, 128, 129, 130, 131, 132, 133, 134)
