// An OpenCL library that poses as a card. It compiles nothing, computes nothing and has no memory, so a read gives
// zeros. It prints a line for each command, which record.py reads.
//
// LEDGER_ANSWER_XXXX  the bytes, in hex, that answer the query of that number. cards.py writes these.
// LEDGER_SOURCES      a folder that receives the source of each program, under its hash.
// LEDGER_ARGUMENTS    if set, a launch's line has its arguments.

#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_KERNELS = 32, MAX_ARGUMENTS = 256, MAX_BUFFERS = 1 << 16, NAME_BYTES = 64, PATH_BYTES = 4096 };

struct _cl_mem {
    size_t bytes;
    void* mapped;
};

struct _cl_program {
    uint64_t hash;
    char* source;
};

struct _cl_kernel {
    uint64_t program;
    char name[NAME_BYTES];
    cl_uint argument_count;
    // `value` is null for local memory.
    struct { size_t bytes; unsigned char* value; } arguments[MAX_ARGUMENTS];
};

// The handle of every object that has no state.
static char stateless;
// One array, so that an argument's value tells whether it is a buffer.
static struct _cl_mem buffers[MAX_BUFFERS];
static size_t buffer_count;
static unsigned arguments_set_since_launch;

// The program prints to the same file, a line at a time.
__attribute__((constructor)) static void start(void) { setvbuf(stdout, NULL, _IOLBF, 1 << 16); }

static void require(int condition, const char* what) {
    if (condition) return;
    fprintf(stderr, "the ledger's driver needs %s\n", what);
    abort();
}

static void* created(void* object, cl_int* status) {
    if (status) *status = CL_SUCCESS;
    return object;
}

// ---- Queries ----

#define QUERY cl_uint what, size_t room, void* space, size_t* used

static cl_int answer(const void* value, size_t size, size_t room, void* space, size_t* used) {
    if (space && room < size) return CL_INVALID_VALUE;
    if (space) memcpy(space, value, size);
    if (used) *used = size;
    return CL_SUCCESS;
}

static cl_int answer_as_the_card(QUERY) {
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "LEDGER_ANSWER_%04X", what);
    const char* hex = getenv(name);
    if (!hex) return CL_INVALID_VALUE;
    const size_t size = strlen(hex) / 2;
    unsigned char bytes[size];
    for (size_t i = 0; i < size; i++) sscanf(hex + 2 * i, "%2hhx", &bytes[i]);
    return answer(bytes, size, room, space, used);
}

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id* space, cl_uint* count) {
    if (room) *space = (void*)&stateless;
    if (count) *count = 1;
    return CL_SUCCESS;
}

cl_int clGetDeviceIDs(cl_platform_id, cl_device_type, cl_uint room, cl_device_id* space, cl_uint* count) {
    if (room) *space = (void*)&stateless;
    if (count) *count = 1;
    return CL_SUCCESS;
}

cl_int clGetPlatformInfo(cl_platform_id, QUERY) { return answer_as_the_card(what, room, space, used); }
cl_int clGetDeviceInfo(cl_device_id, QUERY) { return answer_as_the_card(what, room, space, used); }
cl_int clGetKernelWorkGroupInfo(cl_kernel, cl_device_id, QUERY) { return answer_as_the_card(what, room, space, used); }
cl_int clGetProgramBuildInfo(cl_program, cl_device_id, QUERY) { return CL_INVALID_VALUE; }
cl_int clGetKernelArgInfo(cl_kernel, cl_uint, QUERY) { return CL_KERNEL_ARG_INFO_NOT_AVAILABLE; }
cl_int clGetEventProfilingInfo(cl_event, QUERY) { return CL_PROFILING_INFO_NOT_AVAILABLE; }

cl_int clGetEventInfo(cl_event, QUERY) {
    if (what != CL_EVENT_COMMAND_EXECUTION_STATUS) return CL_INVALID_VALUE;
    return answer(&(cl_int){CL_COMPLETE}, sizeof(cl_int), room, space, used);
}

cl_int clGetKernelInfo(cl_kernel kernel, QUERY) {
    if (what != CL_KERNEL_FUNCTION_NAME) return CL_INVALID_VALUE;
    return answer(kernel->name, strlen(kernel->name) + 1, room, space, used);
}

// ---- Contexts, queues and buffers ----

cl_context clCreateContext(const cl_context_properties*, cl_uint, const cl_device_id*,
                           void (*)(const char*, const void*, size_t, void*), void*, cl_int* status) {
    return created(&stateless, status);
}

cl_command_queue clCreateCommandQueue(cl_context, cl_device_id, cl_command_queue_properties, cl_int* status) {
    return created(&stateless, status);
}

cl_mem clCreateBuffer(cl_context, cl_mem_flags, size_t bytes, void*, cl_int* status) {
    require(buffer_count < MAX_BUFFERS, "a larger MAX_BUFFERS");
    puts("allocation");
    buffers[buffer_count].bytes = bytes;
    return created(&buffers[buffer_count++], status);
}

cl_int clReleaseMemObject(cl_mem buffer) {
    free(buffer->mapped);
    return CL_SUCCESS;
}

cl_int clReleaseContext(cl_context) { return CL_SUCCESS; }
cl_int clReleaseCommandQueue(cl_command_queue) { return CL_SUCCESS; }
cl_int clReleaseEvent(cl_event) { return CL_SUCCESS; }

// ---- Programs ----

// As much of NVIDIA's PTX as the library needs to retarget a program to sm_90a. The source's hash follows it.
static const char BINARY_HEAD[] = ".target sm_90\n//sm_90a \n";

// FNV-1a.
static uint64_t hash_of(const char* text) {
    uint64_t hash = 0xCBF29CE484222325;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 0x100000001B3;
    return hash;
}

static void path_of(char path[PATH_BYTES], uint64_t hash) {
    require(getenv("LEDGER_SOURCES") != NULL, "LEDGER_SOURCES");
    snprintf(path, PATH_BYTES, "%s/%016" PRIx64 ".cl", getenv("LEDGER_SOURCES"), hash);
}

cl_program clCreateProgramWithSource(cl_context, cl_uint count, const char** texts, const size_t*, cl_int* status) {
    require(count == 1, "a source in one string");
    cl_program program = malloc(sizeof *program);
    program->source = strdup(*texts);
    program->hash = hash_of(*texts);

    // Another card's process may be writing or reading the same file.
    char path[PATH_BYTES];
    char draft[PATH_BYTES + NAME_BYTES];
    path_of(path, program->hash);
    snprintf(draft, sizeof draft, "%s.%d", path, getpid());
    FILE* file = fopen(draft, "w");
    require(file && fputs(*texts, file) >= 0 && !fclose(file) && !rename(draft, path), "to write its sources");
    return created(program, status);
}

cl_int clGetProgramInfo(cl_program program, QUERY) {
    char binary[sizeof BINARY_HEAD + NAME_BYTES];
    const size_t size = sprintf(binary, "%s%" PRIx64, BINARY_HEAD, program->hash);
    if (what == CL_PROGRAM_BINARY_SIZES) return answer(&size, sizeof size, room, space, used);
    if (what == CL_PROGRAM_BINARIES) return answer(binary, size, size, *(void**)space, NULL);
    return CL_INVALID_VALUE;
}

cl_program clCreateProgramWithBinary(cl_context, cl_uint, const cl_device_id*, const size_t*,
                                     const unsigned char** binaries, cl_int*, cl_int* status) {
    cl_program program = calloc(1, sizeof *program);
    program->hash = strtoull(strrchr((const char*)*binaries, '\n'), NULL, 16);
    char path[PATH_BYTES];
    path_of(path, program->hash);
    FILE* file = fopen(path, "r");
    require(file && getdelim(&program->source, &(size_t){0}, 0, file) > 0 && !fclose(file), "to read its sources");
    return created(program, status);
}

cl_int clBuildProgram(cl_program, cl_uint, const cl_device_id*, const char*, void (*)(cl_program, void*), void*) {
    return CL_SUCCESS;
}

cl_int clReleaseProgram(cl_program program) {
    free(program->source);
    free(program);
    return CL_SUCCESS;
}

// A kernel's name follows the first `void` after a line that starts with `kernel`. Nothing is preprocessed, so a
// kernel that an `#if` leaves out is listed too, and is never launched.
static cl_uint find_kernels(const char* source, char names[MAX_KERNELS][NAME_BYTES]) {
    cl_uint count = 0;
    for (const char* at = source; (at = strstr(at, "\nkernel")); at++) {
        if (!isspace(at[strlen("\nkernel")])) continue;
        require(count < MAX_KERNELS, "a larger MAX_KERNELS");
        const char* type = strstr(at, "void ");
        require(type && sscanf(type, "void %63[A-Za-z0-9_]", names[count]) == 1, "a name after `kernel void`");
        cl_uint first = 0;
        while (strcmp(names[first], names[count])) first++;
        count += first == count;
    }
    return count;
}

cl_int clCreateKernelsInProgram(cl_program program, cl_uint room, cl_kernel* space, cl_uint* count) {
    char names[MAX_KERNELS][NAME_BYTES];
    const cl_uint found = find_kernels(program->source, names);
    for (cl_uint i = 0; i < found && i < room; i++) {
        space[i] = calloc(1, sizeof **space);
        space[i]->program = program->hash;
        strcpy(space[i]->name, names[i]);
    }
    if (count) *count = found;
    return CL_SUCCESS;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t bytes, const void* value) {
    require(index < MAX_ARGUMENTS, "a larger MAX_ARGUMENTS");
    arguments_set_since_launch++;
    if (kernel->argument_count <= index) kernel->argument_count = index + 1;
    free(kernel->arguments[index].value);
    kernel->arguments[index].bytes = bytes;
    kernel->arguments[index].value = value ? memcpy(malloc(bytes), value, bytes) : NULL;
    return CL_SUCCESS;
}

cl_int clReleaseKernel(cl_kernel kernel) {
    for (cl_uint i = 0; i < kernel->argument_count; i++) free(kernel->arguments[i].value);
    free(kernel);
    return CL_SUCCESS;
}

// ---- Commands ----

#define EVENTS cl_uint, const cl_event*, cl_event* event

static cl_int enqueued(cl_event* event) {
    if (event) *event = (void*)&stateless;
    return CL_SUCCESS;
}

static void print_argument(size_t bytes, const unsigned char* value) {
    const uintptr_t address = value && bytes == sizeof(cl_mem) ? *(const uintptr_t*)value : 0;
    if (address - (uintptr_t)buffers < sizeof buffers) {
        printf(" buffer:%zu", ((cl_mem)address)->bytes);
    } else if (value) {
        printf(" value:");
        for (size_t i = 0; i < bytes; i++) printf("%02x", value[i]);
    } else {
        printf(" local:%zu", bytes);
    }
}

cl_int clEnqueueNDRangeKernel(cl_command_queue, cl_kernel kernel, cl_uint, const size_t*, const size_t*, const size_t*,
                              EVENTS) {
    printf("enqueue %u %016" PRIx64 " %s", arguments_set_since_launch, kernel->program, kernel->name);
    arguments_set_since_launch = 0;
    const cl_uint shown = getenv("LEDGER_ARGUMENTS") ? kernel->argument_count : 0;
    for (cl_uint i = 0; i < shown; i++) print_argument(kernel->arguments[i].bytes, kernel->arguments[i].value);
    putchar('\n');
    return enqueued(event);
}

cl_int clEnqueueReadBuffer(cl_command_queue, cl_mem, cl_bool blocks, size_t, size_t bytes, void* into, EVENTS) {
    if (blocks) puts("wait");
    // A lone byte is a verdict, such as that a solver has converged.
    memset(into, bytes == 1, bytes);
    return enqueued(event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue, cl_mem, cl_bool blocks, size_t, size_t, const void*, EVENTS) {
    puts("upload");
    if (blocks) puts("drain");
    return enqueued(event);
}

void* clEnqueueMapBuffer(cl_command_queue, cl_mem buffer, cl_bool, cl_map_flags, size_t offset, size_t, EVENTS,
                         cl_int* status) {
    if (!buffer->mapped) buffer->mapped = calloc(1, buffer->bytes);
    enqueued(event);
    return created((char*)buffer->mapped + offset, status);
}

cl_int clEnqueueUnmapMemObject(cl_command_queue, cl_mem, void*, EVENTS) { return enqueued(event); }
cl_int clEnqueueMarkerWithWaitList(cl_command_queue, EVENTS) { return enqueued(event); }

static cl_int note(const char* line) {
    puts(line);
    return CL_SUCCESS;
}

cl_int clFlush(cl_command_queue) { return note("flush"); }
cl_int clFinish(cl_command_queue) { return note("drain"); }
cl_int clWaitForEvents(cl_uint, const cl_event*) { return note("wait"); }
