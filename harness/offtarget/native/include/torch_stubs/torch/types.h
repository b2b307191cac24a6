// A stub of torch's C++ interface, for the device pass only.
//
// That pass must parse the host code to learn which kernels it launches, and nvcc takes ten times
// as long with torch's own headers. The host pass uses the real ones, and so does a second device
// pass when this one fails. Types that can reach a kernel must be exact; the rest may be loose.
#pragma once
#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Half.h>

#include <algorithm>
#include <array>
#include <cassert>
#include <cfloat>
#include <climits>
#include <cstdio>
#include <iostream>
#include <limits>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

namespace c10 {

enum class ScalarType {
    Byte, Char, Short, Int, Long, Half, Float, Double, Bool, BFloat16, UInt16, UInt32, UInt64
};
constexpr ScalarType kByte = ScalarType::Byte, kChar = ScalarType::Char, kShort = ScalarType::Short,
                     kInt = ScalarType::Int, kLong = ScalarType::Long, kHalf = ScalarType::Half,
                     kFloat = ScalarType::Float, kDouble = ScalarType::Double, kBool = ScalarType::Bool,
                     kBFloat16 = ScalarType::BFloat16, kUInt16 = ScalarType::UInt16,
                     kUInt32 = ScalarType::UInt32, kUInt64 = ScalarType::UInt64;
enum DeviceType { kCPU, kCUDA };
using std::nullopt;
using std::optional;

struct IntArrayRef : std::vector<int64_t> {
    using vector::vector;
    IntArrayRef(const std::vector<int64_t>&);
    std::vector<int64_t> vec() const;
};

// Any argument of an operator.
struct Any {
    Any();
    template <class T>
    Any(const T&);
    Any(std::initializer_list<int64_t>);
    struct Element {
        template <class T>
        Element(const T&);
    };
    Any(std::initializer_list<Element>);
};
#define KETTLE_ANY Any = {}, Any = {}, Any = {}, Any = {}, Any = {}, Any = {}, Any = {}

struct Device {
    Device(DeviceType, int = 0);
    bool is_cuda() const;
    int8_t index() const;
    DeviceType type() const;
    bool operator==(const Device&) const;
    bool operator!=(const Device&) const;
};

struct TensorOptions {
    TensorOptions(Any = {});
    TensorOptions dtype(Any) const, device(Any, Any = {}) const;
    TensorOptions requires_grad(Any) const, pinned_memory(Any) const;
};
TensorOptions dtype(Any), device(Any);

template <ScalarType>
struct TypeOf;
#define KETTLE_TYPE(name, T) template <> struct TypeOf<ScalarType::name> { using type = T; };
KETTLE_TYPE(Byte, uint8_t) KETTLE_TYPE(Char, int8_t) KETTLE_TYPE(Short, int16_t) KETTLE_TYPE(Int, int)
KETTLE_TYPE(Long, int64_t) KETTLE_TYPE(Half, Half) KETTLE_TYPE(Float, float) KETTLE_TYPE(Double, double)
KETTLE_TYPE(Bool, bool) KETTLE_TYPE(BFloat16, BFloat16)

}  // namespace c10

namespace at {
using namespace c10;

struct Tensor {
    template <class T = void> T* data_ptr() const;
    template <class T = void> T* mutable_data_ptr() const;
    template <class T = void> const T* const_data_ptr() const;
    template <class T> T* data() const;
    template <class T> T item() const;
    int64_t size(int64_t) const, stride(int64_t) const, numel() const, dim() const, element_size() const;
    size_t nbytes() const;
    int8_t get_device() const;
    bool is_cuda() const, is_contiguous() const, defined() const;
    IntArrayRef sizes() const, strides() const;
    ScalarType scalar_type() const, dtype() const;
    Device device() const;
    TensorOptions options() const;
    Tensor operator[](Any) const;
#define KETTLE_METHOD(name) Tensor name(KETTLE_ANY) const;
    KETTLE_METHOD(contiguous) KETTLE_METHOD(to) KETTLE_METHOD(cpu) KETTLE_METHOD(cuda) KETTLE_METHOD(clone)
    KETTLE_METHOD(view) KETTLE_METHOD(reshape) KETTLE_METHOD(flatten) KETTLE_METHOD(squeeze)
    KETTLE_METHOD(unsqueeze) KETTLE_METHOD(slice) KETTLE_METHOD(narrow) KETTLE_METHOD(select)
    KETTLE_METHOD(t) KETTLE_METHOD(transpose) KETTLE_METHOD(permute) KETTLE_METHOD(sum)
    KETTLE_METHOD(zero_) KETTLE_METHOD(fill_) KETTLE_METHOD(copy_) KETTLE_METHOD(new_empty)
    KETTLE_METHOD(new_zeros) KETTLE_METHOD(add_) KETTLE_METHOD(sub_) KETTLE_METHOD(mul_)
    KETTLE_METHOD(div_) KETTLE_METHOD(baddbmm_) KETTLE_METHOD(addmm_) KETTLE_METHOD(expand)
    KETTLE_METHOD(as_strided) KETTLE_METHOD(view_as) KETTLE_METHOD(cumsum) KETTLE_METHOD(resize_)
    KETTLE_METHOD(min) KETTLE_METHOD(max) KETTLE_METHOD(matmul)
#define KETTLE_OPERATOR(sign) Tensor operator sign(Any) const, &operator sign##=(Any);
    KETTLE_OPERATOR(+) KETTLE_OPERATOR(-) KETTLE_OPERATOR(*) KETTLE_OPERATOR(/)
};

#define KETTLE_FUNCTION(name) Tensor name(KETTLE_ANY);
KETTLE_FUNCTION(empty) KETTLE_FUNCTION(zeros) KETTLE_FUNCTION(ones) KETTLE_FUNCTION(full)
KETTLE_FUNCTION(empty_like) KETTLE_FUNCTION(zeros_like) KETTLE_FUNCTION(ones_like)
KETTLE_FUNCTION(full_like) KETTLE_FUNCTION(arange) KETTLE_FUNCTION(sum) KETTLE_FUNCTION(matmul)
KETTLE_FUNCTION(matmul_out) KETTLE_FUNCTION(mm) KETTLE_FUNCTION(conv2d) KETTLE_FUNCTION(cat)
KETTLE_FUNCTION(mm_out) KETTLE_FUNCTION(bmm) KETTLE_FUNCTION(bmm_out) KETTLE_FUNCTION(baddbmm_out)
KETTLE_FUNCTION(add) KETTLE_FUNCTION(add_out) KETTLE_FUNCTION(cumsum) KETTLE_FUNCTION(bincount)
KETTLE_FUNCTION(from_blob) KETTLE_FUNCTION(empty_strided) KETTLE_FUNCTION(eye)
int64_t size(const Tensor&, int64_t), stride(const Tensor&, int64_t), numel(const Tensor&);

}  // namespace at

namespace torch {
using namespace at;
constexpr ScalarType kUInt8 = kByte, kInt8 = kChar, kInt16 = kShort, kInt32 = kInt, kInt64 = kLong,
                     kFloat16 = kHalf, kFloat32 = kFloat, kFloat64 = kDouble;

// Also stands for a pybind11 module.
struct Library {
    Library &def(KETTLE_ANY), &impl(KETTLE_ANY);
};

}  // namespace torch

#define TORCH_LIBRARY(name, library) void kettle_define_##name(torch::Library& library)
#define TORCH_LIBRARY_IMPL(name, key, library) void kettle_##key##_##name(torch::Library& library)
#define TORCH_LIBRARY_FRAGMENT TORCH_LIBRARY
#define TORCH_CHECK(...)
#define TORCH_INTERNAL_ASSERT(...)
#define AT_ASSERTM(...)
#define AT_ERROR(...) throw 0

// Each instantiates the body for the same types as torch's macro, so the same kernels are built.
#define KETTLE_AS(tag, ...) \
    [&] { using scalar_t = typename c10::TypeOf<tag>::type; return __VA_ARGS__(); }()
#define AT_DISPATCH_FLOATING_TYPES(type, name, ...) \
    (KETTLE_AS(c10::kDouble, __VA_ARGS__), KETTLE_AS(c10::kFloat, __VA_ARGS__))
#define AT_DISPATCH_INTEGRAL_TYPES(type, name, ...)                           \
    (KETTLE_AS(c10::kByte, __VA_ARGS__), KETTLE_AS(c10::kChar, __VA_ARGS__), \
     KETTLE_AS(c10::kShort, __VA_ARGS__), KETTLE_AS(c10::kInt, __VA_ARGS__), \
     KETTLE_AS(c10::kLong, __VA_ARGS__))
#define AT_DISPATCH_ALL_TYPES(...) \
    (AT_DISPATCH_INTEGRAL_TYPES(__VA_ARGS__), AT_DISPATCH_FLOATING_TYPES(__VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND(extra, type, name, ...) \
    (KETTLE_AS(extra, __VA_ARGS__), AT_DISPATCH_FLOATING_TYPES(type, name, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND2(first, second, type, name, ...) \
    (KETTLE_AS(first, __VA_ARGS__), AT_DISPATCH_FLOATING_TYPES_AND(second, type, name, __VA_ARGS__))
#define AT_DISPATCH_FLOATING_TYPES_AND_HALF(...) \
    AT_DISPATCH_FLOATING_TYPES_AND(c10::kHalf, __VA_ARGS__)
