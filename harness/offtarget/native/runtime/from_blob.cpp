// torch's `from_blob` would ask the driver about a pointer to the GPU's memory. This one makes a
// tensor on the CPU, and has tensors.py move it across with an operator that nothing else calls.
#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/lift.h>
#include <dlfcn.h>

at::Tensor at::TensorMaker::make_tensor() {
    const auto torchs_own = reinterpret_cast<Tensor (*)(TensorMaker*)>(dlsym(RTLD_NEXT, SYMBOL));
    if (!opts_.device().is_cuda()) return torchs_own(this);
    opts_ = opts_.device(kCPU), device_ = kCPU;
    return at::lift(torchs_own(this));
}
