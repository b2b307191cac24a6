; The switches that AMD's device libraries read. ROCm ships each as a file of its own.
target triple = "amdgcn-amd-amdhsa"

@__oclc_ABI_version = linkonce_odr hidden addrspace(4) constant i32 600
@__oclc_ISA_version = linkonce_odr hidden addrspace(4) constant i32 ISA_VERSION
@__oclc_wavefrontsize64 = linkonce_odr hidden addrspace(4) constant i8 1
@__oclc_wavefrontsize_log2 = linkonce_odr hidden addrspace(4) constant i32 6
@__oclc_correctly_rounded_sqrt32 = linkonce_odr hidden addrspace(4) constant i8 1
@__oclc_finite_only_opt = linkonce_odr hidden addrspace(4) constant i8 0
@__oclc_unsafe_math_opt = linkonce_odr hidden addrspace(4) constant i8 0
