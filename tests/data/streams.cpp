// Ways to double a matrix. Each is right if it `waits`, and otherwise only by luck.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>

constexpr int COUNT = 256, BYTES = 4 * COUNT;

void scale(const float* x, float* y, float by, int count = COUNT, cudaStream_t stream = 0);
void add(const float* x, float* y, int count = COUNT, cudaStream_t stream = 0);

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

    if (name == "pinned" || name == "event" || name == "item_waits" || name == "query" ||
        name == "torchs_wait") {
        cudaMallocHost(&shared, BYTES);
        scale(x, y, 2);
        if (!waits) cudaEventRecord(event);
        cudaMemcpyAsync(shared, y, BYTES, cudaMemcpyDeviceToHost);
        if (waits) cudaEventRecord(event);
        if (name == "event") cudaEventSynchronize(event);
        while (name == "query" && cudaStreamQuery(0) == cudaErrorNotReady && waits) {}
        if (waits && name == "pinned") cudaStreamSynchronize(0);
        if (waits && name == "torchs_wait") c10::cuda::getCurrentCUDAStream().synchronize();
        if (waits && name == "item_waits") input.sum().item<float>();
        return read_back(shared);
    }
    if (name == "managed") {
        cudaMallocManaged(&shared, BYTES);
        scale(x, shared, 2);
        if (waits) cudaDeviceSynchronize();
        return read_back(shared);
    }
    if (name == "aten_copy" || name == "aten_pinned") {
        const auto options = at::TensorOptions().pinned_memory(true);
        auto pinned = name == "aten_copy" ? on_host.pin_memory() : torch::empty({16, 16}, options);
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
        scale(t, y, 2, COUNT, side);
    } else if (name == "join") {
        scale(x, t, 2, COUNT, side);
        order(side, 0);
        output.copy_(scratch);
    } else if (name == "pool") {
        auto pooled = c10::cuda::getStreamFromPool();
        {
            c10::cuda::CUDAStreamGuard guard(pooled);
            scratch.copy_(input);
        }
        order(pooled, at::cuda::getCurrentCUDAStream());
        scale(t, y, 2);
    } else if (name == "two_kernels" || name == "blocking_stream") {
        if (name == "blocking_stream") cudaStreamCreate(&side);
        scale(x, t, 4);
        order(0, side);
        scale(t, y, 0.5, COUNT, side);
    } else if (name == "freed_too_soon") {
        cudaMallocAsync(&shared, BYTES, 0);
        cudaMemcpyAsync(shared, x, BYTES, cudaMemcpyDeviceToDevice);
        scale(shared, y, 2);
        order(0, side);
        cudaFreeAsync(shared, side);
    } else if (name == "halves") {
        scale(x, y, 2, COUNT / 2);
        scale(x + COUNT / 2, y + COUNT / 2, 2, COUNT / 2, side);
    } else if (name == "atomics") {
        output.zero_();
        cudaDeviceSynchronize();
        add(x, y);
        add(x, y, COUNT, side);
    }
    return output;
}
