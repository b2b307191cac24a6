// Ways to double a matrix. Each is right if it `waits`, and otherwise only by luck.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

constexpr int COUNT = 256, BYTES = 4 * COUNT;

__global__ void scale(const float* x, float* y, float by) { y[threadIdx.x] = by * x[threadIdx.x]; }
__global__ void add(const float* x, float* y) { atomicAdd(y + threadIdx.x, x[threadIdx.x]); }

torch::Tensor run(std::string name, torch::Tensor input, bool waits) {
    auto output = torch::empty_like(input), scratch = torch::empty_like(input);
    auto on_host = torch::zeros_like(input, input.options().device(torch::kCPU));
    float *x = input.data_ptr<float>(), *y = output.data_ptr<float>();
    float *t = scratch.data_ptr<float>(), *plain = on_host.data_ptr<float>(), *shared;
    auto read_back = [&](const float* from) {
        for (int i = 0; i < COUNT; ++i) plain[i] = from[i];
        return on_host.to(input.device());
    };
    cudaStream_t side;
    cudaEvent_t event;
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreate(&event);
    auto order = [&](cudaStream_t first, cudaStream_t second) {
        cudaEventRecord(event, first);
        if (waits) cudaStreamWaitEvent(second, event);
    };

    if (name == "pinned" || name == "event" || name == "item_waits") {
        cudaMallocHost(&shared, BYTES);
        scale<<<1, COUNT>>>(x, y, 2);
        if (!waits) cudaEventRecord(event);
        cudaMemcpyAsync(shared, y, BYTES, cudaMemcpyDeviceToHost);
        if (waits) cudaEventRecord(event);
        if (name == "event") cudaEventSynchronize(event);
        if (waits && name == "pinned") cudaStreamSynchronize(0);
        if (waits && name == "item_waits") input.sum().item<float>();
        return read_back(shared);
    }
    if (name == "managed") {
        cudaMallocManaged(&shared, BYTES);
        scale<<<1, COUNT>>>(x, shared, 2);
        if (waits) cudaDeviceSynchronize();
        return read_back(shared);
    }
    if (name == "aten_copy" || name == "aten_pinned") {
        auto pinned = name == "aten_copy" ? on_host.pin_memory()
                                          : torch::empty({16, 16}, at::TensorOptions().pinned_memory(true));
        pinned.copy_(input * 2, !waits);
        return read_back(pinned.data_ptr<float>());
    }
    if (name == "aten_move") {
        auto moved = (input * 2).to(torch::kCPU, /*non_blocking=*/!waits);
        return read_back(moved.data_ptr<float>());
    }
    if (name == "fork") {
        scratch.copy_(input);
        order(0, side);
        scale<<<1, COUNT, 0, side>>>(t, y, 2);
    } else if (name == "join") {
        scale<<<1, COUNT, 0, side>>>(x, t, 2);
        order(side, 0);
        output.copy_(scratch);
    } else if (name == "pool") {
        auto pooled = c10::cuda::getStreamFromPool();
        {
            c10::cuda::CUDAStreamGuard guard(pooled);
            scratch.copy_(input);
        }
        order(pooled, at::cuda::getCurrentCUDAStream());
        scale<<<1, COUNT>>>(t, y, 2);
    } else if (name == "two_kernels" || name == "blocking_stream") {
        if (name == "blocking_stream") cudaStreamCreate(&side);
        scale<<<1, COUNT>>>(x, t, 4);
        order(0, side);
        scale<<<1, COUNT, 0, side>>>(t, y, 0.5);
    } else if (name == "freed_too_soon") {
        cudaMallocAsync(&shared, BYTES, 0);
        cudaMemcpyAsync(shared, x, BYTES, cudaMemcpyDeviceToDevice);
        scale<<<1, COUNT>>>(shared, y, 2);
        order(0, side);
        cudaFreeAsync(shared, side);
    } else if (name == "halves") {
        scale<<<1, COUNT / 2>>>(x, y, 2);
        scale<<<1, COUNT / 2, 0, side>>>(x + COUNT / 2, y + COUNT / 2, 2);
    } else if (name == "atomics") {
        output.zero_();
        cudaDeviceSynchronize();
        add<<<1, COUNT>>>(x, y);
        add<<<1, COUNT, 0, side>>>(x, y);
    }
    return output;
}
