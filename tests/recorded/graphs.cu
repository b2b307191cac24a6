// Ways to double 256 floats through a graph, on the first call and on later ones.
#include <cublas_v2.h>

#include <string>
#include <utility>

constexpr int COUNT = 256, BYTES = 4 * COUNT;

__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = by * x[threadIdx.x]; }

static int worst;
static void check(int status) { worst = worst ? worst : status; }

struct Scaling {
    const float* x;
    float *y, by;
    void* arguments[3] = {&x, &y, &by};
    cudaKernelNodeParams parameters() { return {(void*)scale, 1, COUNT, 0, arguments, nullptr}; }
};

extern "C" int run(const char* given, const float* x, float* y) {
    static std::string built;
    static cudaGraph_t graph;
    static cudaGraphExec_t executable;
    static cudaGraphNode_t first, second, last;
    static cudaStream_t side;
    static float *kept, *result;
    static cublasHandle_t blas;
    const std::string name = given;
    const bool is_first = built != name;
    built = name, worst = 0;
    if (is_first) {
        cudaMalloc(&kept, BYTES), cudaMalloc(&result, BYTES);
        cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
        cudaGraphCreate(&graph, 0);
    }
    auto instantiate = [&] { check(cudaGraphInstantiate(&executable, graph, 0)); };
    auto capture = [&](auto work) {
        check(cudaStreamBeginCapture(side, cudaStreamCaptureModeGlobal));
        work();
        check(cudaStreamEndCapture(side, &graph));
    };
    Scaling direct{x, y, 2}, indirect{kept, result, 2};
    auto on_inputs = direct.parameters(), on_kept = indirect.parameters();
    const auto across = cudaMemcpyDeviceToDevice;
    bool uses_kept = false;

    if (name == "by_hand" || name == "by_hand_stale" || name == "sets_only_the_graph") {
        if (is_first) check(cudaGraphAddKernelNode(&first, graph, nullptr, 0, &on_inputs));
        if (is_first) instantiate();
        if (name == "by_hand")
            check(cudaGraphExecKernelNodeSetParams(executable, first, &on_inputs));
        if (name == "sets_only_the_graph") check(cudaGraphKernelNodeSetParams(first, &on_inputs));
    } else if (name == "copy_nodes" || name == "edge_reversed") {
        if (is_first) {
            cudaGraph_t child;
            cudaGraphCreate(&child, 0);
            check(cudaGraphAddKernelNode(&second, child, nullptr, 0, &on_kept));
            check(cudaGraphAddChildGraphNode(&second, graph, nullptr, 0, child));
            check(cudaGraphAddMemcpyNode1D(&first, graph, nullptr, 0, kept, x, BYTES, across));
            check(cudaGraphAddMemcpyNode1D(&last, graph, &second, 1, y, result, BYTES, across));
            auto ends =
                name == "copy_nodes" ? std::pair(&first, &second) : std::pair(&second, &first);
            check(cudaGraphAddDependencies(graph, ends.first, ends.second, nullptr, 1));
            instantiate();
        }
        check(cudaGraphExecMemcpyNodeSetParams1D(executable, first, kept, x, BYTES, across));
        check(cudaGraphExecMemcpyNodeSetParams1D(executable, last, y, result, BYTES, across));
    } else if (name == "patched") {
        if (is_first) capture([&] { scale<<<1, COUNT, 0, side>>>(x, y, 2); }), instantiate();
        size_t count = 1;
        cudaKernelNodeParams old;
        check(cudaGraphGetNodes(graph, &first, &count));
        check(cudaGraphKernelNodeGetParams(first, &old));
        void* arguments[] = {&x, &y, old.kernelParams[2]};
        old.kernelParams = arguments;
        check(cudaGraphExecKernelNodeSetParams(executable, first, &old));
    } else if (name == "updated" || name == "other_topology") {
        capture([&] {
            if (!is_first && name != "updated") cudaMemsetAsync(y, 0, BYTES, side);
            scale<<<1, COUNT, 0, side>>>(x, y, 2);
        });
        cudaGraphExecUpdateResultInfo outcome;
        is_first ? instantiate() : check(cudaGraphExecUpdate(executable, graph, &outcome));
    } else if (uses_kept = true; is_first) {
        const float two = 2, zero = 0;
        cublasCreate(&blas);
        if (name == "cublas") cublasSetStream(blas, side);
        capture([&] {
            if (name.find("cublas") == 0)
                check(cublasSgeam(blas, CUBLAS_OP_N, CUBLAS_OP_N, 16, 16, &two, kept, 16, &zero,
                                  kept, 16, result, 16));
            else
                scale<<<1, COUNT, 0, name == "default_stream" ? 0 : side>>>(kept, result, 2);
            if (name == "waits") cudaStreamSynchronize(side);
        });
        if (!worst) instantiate();
    }
    if (worst) return cudaGetLastError(), worst;
    if (uses_kept) cudaMemcpyAsync(kept, x, BYTES, across);
    check(cudaGraphLaunch(executable, 0));
    if (uses_kept) cudaMemcpyAsync(y, result, BYTES, across);
    return worst;
}
