// Builds the program on standard input for the first OpenCL device, with the options in the first argument, and prints
// each kernel's name and its bytes of private and local memory. It needs no OpenCL headers.

#include <stdint.h>
#include <stdio.h>

typedef void* handle;
enum { DEFAULT_DEVICE = 1, BUILD_LOG = 0x1183, KERNEL_NAME = 0x1190, LOCAL_MEMORY = 0x11B2, PRIVATE_MEMORY = 0x11B4 };

int clGetPlatformIDs(uint32_t, handle*, uint32_t*);
int clGetDeviceIDs(handle, uint64_t, uint32_t, handle*, uint32_t*);
handle clCreateContext(void*, uint32_t, handle*, void*, void*, int*);
handle clCreateProgramWithSource(handle, uint32_t, const char**, size_t*, int*);
int clBuildProgram(handle, uint32_t, handle*, const char*, void*, void*);
int clGetProgramBuildInfo(handle, handle, uint32_t, size_t, void*, size_t*);
int clCreateKernelsInProgram(handle, uint32_t, handle*, uint32_t*);
int clGetKernelInfo(handle, uint32_t, size_t, void*, size_t*);
int clGetKernelWorkGroupInfo(handle, handle, uint32_t, size_t, void*, size_t*);

#define MUST(call) if (call) return fprintf(stderr, "failed: %s\n", #call), 1

int main(int count, char** arguments) {
    static char text[1 << 22];
    handle platform, device, kernels[64];
    uint32_t kernel_count;
    MUST(count != 2 || fread(text, 1, sizeof text, stdin) == sizeof text);
    MUST(clGetPlatformIDs(1, &platform, NULL));
    MUST(clGetDeviceIDs(platform, DEFAULT_DEVICE, 1, &device, NULL));
    handle context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    handle program = clCreateProgramWithSource(context, 1, (const char*[]){text}, NULL, NULL);
    if (clBuildProgram(program, 1, &device, arguments[1], NULL, NULL)) {
        MUST(clGetProgramBuildInfo(program, device, BUILD_LOG, sizeof text, text, NULL));
        return fputs(text, stderr), 1;
    }
    MUST(clCreateKernelsInProgram(program, 64, kernels, &kernel_count));
    for (uint32_t at = 0; at < kernel_count; at++) {
        uint64_t private, local;
        MUST(clGetKernelInfo(kernels[at], KERNEL_NAME, sizeof text, text, NULL));
        MUST(clGetKernelWorkGroupInfo(kernels[at], device, PRIVATE_MEMORY, sizeof private, &private, NULL));
        MUST(clGetKernelWorkGroupInfo(kernels[at], device, LOCAL_MEMORY, sizeof local, &local, NULL));
        printf("kernel %s %lu %lu\n", text, private, local);
    }
}
