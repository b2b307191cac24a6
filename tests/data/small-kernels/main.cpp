// A program for a real GPU. It runs the cases that its arguments name on the floats in the
// file `input`, and writes each one's output to a file of the case's name.
#include <cuda_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>

extern "C" void run(const char* name, const float* x, float* out);

int main(int, char** names) {
    char input[4096], output[4096];
    float *x, *out;
    std::ifstream("input").read(input, sizeof input);
    cudaMalloc(&x, sizeof input);
    cudaMalloc(&out, sizeof output);
    while (*++names) {
        cudaMemcpy(x, input, sizeof input, cudaMemcpyHostToDevice);
        cudaMemset(out, 0, sizeof output);
        if (const char* limit = getenv("SECONDS_A_CASE")) alarm(atoi(limit));
        run(*names, x, out);
        cudaError_t error = cudaGetLastError();
        if (!error) error = cudaMemcpy(output, out, sizeof output, cudaMemcpyDeviceToHost);
        if (error) return puts(cudaGetErrorName(error)), 1;
        std::ofstream(*names).write(output, sizeof output);
    }
}
