// Runs one work-group of a kernel, on buffers of zeros. It is linked with Oclgrind, which loads coalescing.cpp.
//
//   replay SOURCE FUNCTION GROUP GROUP_SIZE ARGUMENT...
//
// An argument is `buffer:BYTES`, `local:BYTES` or `value:HEX`, as driver.c prints it.

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(cl_int status, const char* step) {
    if (status == CL_SUCCESS) return;
    fprintf(stderr, "%s failed with status %d\n", step, status);
    exit(1);
}

static cl_program build(cl_context context, cl_device_id device, const char* path) {
    char* source = NULL;
    FILE* file = fopen(path, "r");
    check(!file || getdelim(&source, &(size_t){0}, 0, file) < 0, path);
    const cl_program program = clCreateProgramWithSource(context, 1, (const char**)&source, NULL, NULL);
    const cl_int status = clBuildProgram(program, 1, &device, "-cl-std=CL1.2 -w", NULL, NULL);
    static char log[1 << 20];
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
    if (status != CL_SUCCESS) fputs(log, stderr);
    check(status, "the build");
    return program;
}

static cl_int set_argument(cl_context context, cl_kernel kernel, cl_uint index, const char* text) {
    size_t bytes;
    if (sscanf(text, "local:%zu", &bytes) == 1) return clSetKernelArg(kernel, index, bytes, NULL);
    if (sscanf(text, "buffer:%zu", &bytes) == 1) {
        // Pages that the work-group does not touch are never taken.
        const cl_mem buffer = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, bytes, calloc(1, bytes), NULL);
        return buffer ? clSetKernelArg(kernel, index, sizeof buffer, &buffer) : CL_INVALID_BUFFER_SIZE;
    }
    const char* hex = text + strlen("value:");
    unsigned char value[strlen(hex) / 2];
    for (size_t i = 0; i < sizeof value; i++) sscanf(hex + 2 * i, "%2hhx", &value[i]);
    return clSetKernelArg(kernel, index, sizeof value, value);
}

int main(int count, char** words) {
    enum { SOURCE = 1, FUNCTION, GROUP, GROUP_SIZE, ARGUMENTS };
    check(count < ARGUMENTS, "reading the command line");
    cl_platform_id platform;
    cl_device_id device;
    check(clGetPlatformIDs(1, &platform, NULL), "finding the platform");
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL), "finding the device");
    const cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    const cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);

    cl_int status;
    const cl_kernel kernel = clCreateKernel(build(context, device, words[SOURCE]), words[FUNCTION], &status);
    check(status, words[FUNCTION]);
    for (int i = ARGUMENTS; i < count; i++) check(set_argument(context, kernel, i - ARGUMENTS, words[i]), words[i]);

    // `GROUP_ID` adds the global offset to the group's number.
    const size_t group = atol(words[GROUP]);
    const size_t items = atol(words[GROUP_SIZE]);
    check(clEnqueueNDRangeKernel(queue, kernel, 1, &group, &items, &items, 0, NULL, NULL), "the launch");
    check(clFinish(queue), "the wait");
}
