import pytest

from harness.offtarget.native.build.device_bodies import emptied


def after(text):
    result = emptied({"a.cu": text})["a.cu"]
    assert result.count("\n") == text.count("\n")
    return result


@pytest.mark.parametrize(
    "text",
    [
        "template <int N> __global__ void __launch_bounds__(N) k() { if (x) { BODY; } }",
        'struct A { __device__ int f() const { BODY; asm("}"); /* } \n */ } };',
        "#define INLINE \\\n __device__ inline\nINLINE void f() {\n#pragma unroll\nBODY; '}'; }",
        "#if A\n#define LONG \\\n 1\n#endif\n__device__ void f() { BODY; }",
        "#if A\n#endif\n__global__ void k() {\r\n BODY;\r\n}",
    ],
)
def test_device_code_goes_and_host_code_stays(text):
    result = after(text + "\nvoid host() { KEPT; }")
    assert "BODY" not in result and "pragma" not in result and "KEPT" in result


@pytest.mark.parametrize(
    "text",
    [
        "__host__ __device__ int f() { KEPT; }",
        "#define BOTH __host__\nBOTH __device__ int f() { KEPT; }",
        "#if A\n#define F __device__\n#else\n#define F\n#endif\nF int f() { KEPT; }",
        "#if A\n__device__\n#endif\nint f() { KEPT; }",
        "__device__ constexpr int f() { KEPT; }",
        "__device__ auto f() { KEPT; }",
        "__device__ int table[] = { KEPT };",
        "void f() { g([=] __device__(int i) { KEPT; }); }",
        "__global__ void k() {\n#define KEPT \\\n 1\n}",
        "// __device__\nint f() { KEPT; }",
        "__global__ void k() {\n#if A\nif (a) {\n#else\nif (b) {\n#endif\n}}\nvoid f() { KEPT; }",
    ],
)
def test_what_the_host_may_need_stays(text):
    assert "KEPT" in after(text)
