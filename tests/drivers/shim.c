// An OpenCL library for tests. It wraps the real one, and does what no switch of a real driver does: it poses as
// other devices, fails on request, counts handles, and notes every breach of the rules that real drivers punish.
//
// Load it through CLTENSOR_OPENCL_LIBRARY. Set its knobs with shim_set(), or as SHIM_<name> in the environment, and
// read them and its counts with shim_get(). SHIM_REAL names the real library, and SHIM_DUMP a folder that receives
// the source of every program. SHIM_REWRITE is a shell command that may rewrite each built binary, whose path is in
// $binary. SHIM_DEVICE_NAME names every device, and with SHIM_BUILD_LOG every build fails and gives that log.
// SHIM_EDIT is a sed script that changes each source, as a faulty compiler would. SHIM_DRIVER_VERSION and SHIM_EXTENSIONS
// replace those answers. SHIM_FAULTY_SOURCE is text that brings on the `build_fault` in any program that holds it.
// SHIM_CRASH_IN and SHIM_HANG_IN act at the first launch of a process whose command line holds their text.
// It needs no OpenCL headers.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define VARIABLES(X)                                                                                            \
    X(broken_platform) /* a first platform on which every call fails */                                         \
    X(empty_platform)  /* then one with no device */                                                            \
    X(gpu)             /* a last platform, whose discrete GPU is the real device in disguise */                 \
    X(gpu_refuses)     /* ...on which no context can be made */                                                 \
    X(gpu_lost)        /* ...on whose queue every command gives this code */                                    \
    X(gpu_reset)       /* ...or every call succeeds, and events have this status */                             \
    X(gpu_slow)        /* ...which has one compute unit at 100 MHz */                                           \
    X(apple)           /* ...which is an M1 under Apple's driver, where each kernel takes 24,000 ticks */       \
    X(embedded)        /* the embedded profile */                                                               \
    X(build_fault)     /* what befalls the build of a faulty source: one of the faults below */                 \
    X(load_fault)      /* the same for the build of any binary */                                               \
    X(no_size_queries) /* the size of a work-group's or an event's answer cannot be asked */                    \
    X(held_builds)     /* this many builds from source wait, until it is set to 0 */                            \
    X(fail_enqueue)    /* the launch of this number fails, and every later one, with fail_code */               \
    X(strict)          /* OpenCL 1.2, no optional f32 features, 1024 x 1 x 1 items, 256 bytes of arguments */   \
    X(no_fp64)                                                                                                  \
    X(kernel_limit)    /* each kernel's work-group limit */                                                     \
    X(local_memory)                                                                                             \
    X(max_allocation)                                                                                           \
    X(global_memory)                                                                                            \
    X(true_memory)     /* buffers beyond this are made, and fail when used */                                   \
    X(driver_update)   /* another driver version */                                                             \
    X(refuse_binaries)                                                                                          \
    X(failing_query)   /* this device query always fails */                                                     \
    X(slow)            /* widens the windows in which threads could race */                                     \
    X(must_drain)      /* it is a breach to end the process with commands in flight */                          \
    X(fail_at)         /* the call of this number fails... */                                                   \
    X(fail_count)      /* ...with this many in all... */                                                        \
    X(fail_code)       /* ...giving this code */                                                                \
    X(crash_at)        /* the call of this number crashes */                                                    \
    X(hang_at)         /* the call of this number never returns */                                              \
    X(calls) X(failures) X(breaches) X(enumerations) X(enqueues) X(flushes) X(maps) X(timed_launches)           \
    X(waiting_builds) X(offset_enqueues) X(recoveries) X(finishes) X(marker_waits) X(arguments_set)             \
    X(in_flight) X(most_in_flight) X(bytes) X(contexts) X(queues) X(buffers) X(programs) X(kernels) X(events)

#define DECLARE(name) static _Atomic int64_t name;
VARIABLES(DECLARE)
#define ROW(name) {#name, &name},
static const struct { const char* name; _Atomic int64_t* value; } variables[] = {VARIABLES(ROW)};
#define VARIABLE_COUNT (sizeof variables / sizeof *variables)

static _Atomic int64_t* variable(const char* name) {
    for (size_t i = 0; i < VARIABLE_COUNT; i++)
        if (!strcmp(variables[i].name, name)) return variables[i].value;
    fprintf(stderr, "shim: no variable %s\n", name);
    abort();
}
void shim_set(const char* name, int64_t value) { *variable(name) = value; }
int64_t shim_get(const char* name) { return *variable(name); }

typedef void* handle;
typedef uint32_t uint;
enum {
    DEVICE_NOT_FOUND = -1, ALLOCATION_FAILURE = -4, OUT_OF_RESOURCES = -5, OUT_OF_HOST_MEMORY = -6, INVALID_VALUE = -30,
    BUILD_FAILURE = -11, INVALID_BINARY = -42, INVALID_WORK_GROUP_SIZE = -54,
};
enum {
    PLATFORM_NAME = 0x902, DEVICE_TYPE = 0x1000, MAX_ITEM_SIZES = 0x1005, MAX_ALLOCATION = 0x1010,
    MAX_PARAMETER_SIZE = 0x1017, SINGLE_FP_CONFIG = 0x101B, GLOBAL_MEMORY = 0x101F, LOCAL_MEMORY = 0x1023,
    DEVICE_NAME = 0x102B, DRIVER_VERSION = 0x102D, DEVICE_VERSION = 0x102F, EXTENSIONS = 0x1030,
    UNIFIED_MEMORY = 0x1035, LAST_QUERY_OF_1_2 = 0x1049, MEM_SIZE = 0x1102, KERNEL_NUM_ARGS = 0x1191,
    KERNEL_GROUP_SIZE = 0x11B0, KERNEL_LOCAL_MEMORY = 0x11B2, PROGRAM_CONTEXT = 0x1161, BINARY_SIZES = 0x1165,
    BINARIES = 0x1166, DEVICE_VENDOR = 0x102C, EVENT_QUEUE = 0x11D0, EVENT_STATUS = 0x11D3, COMMAND_END = 0x1283,
    VENDOR_ID = 0x1001, COMPUTE_UNITS = 0x1002, CLOCK = 0x100C, PROFILE = 0x102E,
};
enum { SEGFAULT = 1, ABORT, SEGFAULT_IN_WORKER, INTERRUPT, KILL, ABORT_FROM_OUTSIDE, EXIT, RECOVERED_FAULT };

// ---- The real library ----

static void* real_library;
static handle real_platform, real_device, gpu_queue;
static char broken_tag, empty_tag, gpu_tag;
#define REAL(name) ((__typeof__(&name))dlsym(real_library, #name))
static handle undisguised(handle device) { return device == &gpu_tag ? real_device : device; }

// As a virtual machine's handler does, which takes faults in its stride.
static void recover(int signal) { recoveries++; }

__attribute__((constructor)) static void start(void) {
    real_library = dlopen(getenv("SHIM_REAL") ?: "libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!real_library) abort();
    for (size_t i = 0; i < VARIABLE_COUNT; i++) {
        char setting[64];
        snprintf(setting, sizeof setting, "SHIM_%s", variables[i].name);
        if (getenv(setting)) *variables[i].value = strtoll(getenv(setting), NULL, 0);
    }
}

// ---- Failures and breaches ----

static void crash_or_hang(int crashes, int hangs) {
    if (crashes || hangs) fprintf(stderr, "shim: %s\n", crashes ? "crashing" : "hanging");
    if (crashes) signal(SIGSEGV, SIG_DFL), raise(SIGSEGV);
    while (hangs) pause();
}

static void* write_nowhere(void* nowhere) {
    *(volatile int*)nowhere = 0;
    return NULL;
}

static void suffer(int64_t fault) {
    if (!fault) return;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    pthread_t worker;
    switch (fault) {
        case SEGFAULT: write_nowhere((void*)8); break;
        case ABORT: abort();
        case SEGFAULT_IN_WORKER: pthread_create(&worker, NULL, write_nowhere, (void*)8), pthread_join(worker, NULL); break;
        case INTERRUPT: signal(SIGINT, SIG_DFL), kill(getpid(), SIGINT); break;
        case KILL: kill(getpid(), SIGKILL); break;
        // LLVM's handler swallows the first.
        case ABORT_FROM_OUTSIDE: if (system("kill -ABRT $PPID; sleep 0.1; kill -ABRT $PPID")) abort(); break;
        case EXIT: _exit(3);
        case RECOVERED_FAULT: raise(SIGSEGV); return;
    }
    // The signal is on its way.
    sleep(60);
}

// Whether the command line holds the text that a setting has.
static int command_line_holds(const char* setting) {
    const char* text = getenv(setting);
    if (!text) return 0;
    char line[4096];
    FILE* file = fopen("/proc/self/cmdline", "r");
    const size_t length = fread(line, 1, sizeof line, file);
    fclose(file);
    return memmem(line, length, text, strlen(text)) != NULL;
}

static int injected(void) {
    const int64_t number = ++calls;
    crash_or_hang(number == crash_at, number == hang_at);
    if (number < fail_at || number - fail_at >= fail_count) return 0;
    failures++;
    return (int)fail_code;
}
#define MAY_FAIL for (int code = injected(); code;) return code
#define REFUSE(code) return *status = (code), NULL
#define MAY_FAIL_TO_CREATE for (int code = injected(); code;) REFUSE(code)

static int breach_if(int condition, const char* rule) {
    if (condition && breaches++ < 10) fprintf(stderr, "shim: breach: %s\n", rule);
    return condition;
}

__attribute__((destructor)) static void end(void) { breach_if(must_drain && in_flight, "an exit with work in flight"); }

static _Atomic int setting_up;
static void set_up_alone(void) {
    breach_if(setting_up++ > 0, "two threads enumerate or make contexts at once");
    if (slow) usleep(20000);
    setting_up--;
}

// ---- Platforms and devices ----

static int answer(const void* value, size_t size, size_t room, void* space, size_t* used) {
    if (space && room < size) return INVALID_VALUE;
    if (space) memcpy(space, value, size);
    if (used) *used = size;
    return 0;
}
#define ANSWER(type, ...) return answer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, space, used)
#define ANSWER_TEXT(text) return answer(text, strlen(text) + 1, room, space, used)

int clGetDeviceIDs(handle platform, uint64_t type, uint room, handle* space, uint* count) {
    MAY_FAIL;
    if (platform == &broken_tag) return OUT_OF_HOST_MEMORY;
    if (platform == &empty_tag) return DEVICE_NOT_FOUND;
    const int status = REAL(clGetDeviceIDs)(real_platform, type, 1, &real_device, NULL);
    if (room) *space = platform == &gpu_tag ? &gpu_tag : real_device;
    if (count) *count = 1;
    return status;
}

int clGetPlatformIDs(uint room, handle* space, uint* count) {
    MAY_FAIL;
    set_up_alone();
    enumerations += room > 0;
    const int status = REAL(clGetPlatformIDs)(1, &real_platform, NULL);
    const handle all[] = {broken_platform ? &broken_tag : NULL, empty_platform ? &empty_tag : NULL, real_platform, gpu ? &gpu_tag : NULL};
    uint found = 0;
    for (int i = 0; i < 4; i++)
        if (all[i] && found++ < room) space[found - 1] = all[i];
    if (count) *count = found;
    return status;
}

int clGetPlatformInfo(handle platform, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    if (platform == &broken_tag) return OUT_OF_HOST_MEMORY;
    if (platform == &empty_tag && what == PLATFORM_NAME) ANSWER_TEXT("Empty Platform");
    if (platform == &gpu_tag && what == PLATFORM_NAME) ANSWER_TEXT(apple ? "Apple" : "Shim Platform");
    return REAL(clGetPlatformInfo)(real_platform, what, room, space, used);
}

int clGetDeviceInfo(handle device, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    if (what == failing_query || breach_if(strict && what > LAST_QUERY_OF_1_2, "a query from after 1.2")) return INVALID_VALUE;
    if (getenv("SHIM_DEVICE_NAME") && what == DEVICE_NAME) ANSWER_TEXT(getenv("SHIM_DEVICE_NAME"));
    if (getenv("SHIM_DRIVER_VERSION") && what == DRIVER_VERSION) ANSWER_TEXT(getenv("SHIM_DRIVER_VERSION"));
    if (getenv("SHIM_EXTENSIONS") && what == EXTENSIONS) ANSWER_TEXT(getenv("SHIM_EXTENSIONS"));
    if (embedded && what == PROFILE) ANSWER_TEXT("EMBEDDED_PROFILE");
    if (device == &gpu_tag && what == DEVICE_TYPE) ANSWER(uint64_t, 1 << 2);
    if (device == &gpu_tag && what == DEVICE_NAME) ANSWER_TEXT(apple ? "Apple M1" : "Shim GPU");
    if (device == &gpu_tag && what == DEVICE_VENDOR) ANSWER_TEXT(apple ? "Apple" : "Shim");
    if (device == &gpu_tag && what == UNIFIED_MEMORY) ANSWER(uint, 0);
    if (device == &gpu_tag && what == VENDOR_ID) ANSWER(uint, 0);
    if (device == &gpu_tag && gpu_slow && what == COMPUTE_UNITS) ANSWER(uint, 1);
    if (device == &gpu_tag && gpu_slow && what == CLOCK) ANSWER(uint, 100);
    if (strict && what == DEVICE_VERSION) ANSWER_TEXT("OpenCL 1.2 shim");
    if (strict && what == SINGLE_FP_CONFIG) ANSWER(uint64_t, 1 << 1 | 1 << 2);
    if (strict && what == MAX_ITEM_SIZES) ANSWER(size_t, 1024, 1, 1);
    if (strict && what == MAX_PARAMETER_SIZE) ANSWER(size_t, 256);
    if (no_fp64 && what == EXTENSIONS) ANSWER_TEXT("cl_khr_byte_addressable_store cl_khr_global_int32_base_atomics");
    if (local_memory && what == LOCAL_MEMORY) ANSWER(uint64_t, local_memory);
    if (max_allocation && what == MAX_ALLOCATION) ANSWER(uint64_t, max_allocation);
    if (global_memory && what == GLOBAL_MEMORY) ANSWER(uint64_t, global_memory);
    if (driver_update && what == DRIVER_VERSION) ANSWER_TEXT("999.0");
    return REAL(clGetDeviceInfo)(undisguised(device), what, room, space, used);
}

// ---- What each kernel holds ----

enum { MAX_ARGUMENTS = 256 };
typedef struct Held {
    struct Held* next;
    handle kernel;
    // Whether `setter` has begun to set arguments for a launch.
    int is_being_set;
    pthread_t setter;
    // No bytes means that the argument is not set. `word` is its value, if that has the size of a buffer's handle.
    struct { size_t bytes; handle word; } arguments[MAX_ARGUMENTS];
} Held;
static Held* all_held;
static pthread_mutex_t tables = PTHREAD_MUTEX_INITIALIZER;

// The caller holds `tables`.
static Held* held_by(handle kernel) {
    for (Held* held = all_held; held; held = held->next)
        if (held->kernel == kernel) return held;
    Held* held = calloc(1, sizeof *held);
    held->kernel = kernel;
    held->next = all_held;
    return all_held = held;
}

// OpenCL does not say what a kernel holds after a failure, so here it holds nothing. Gives `status` back.
static int unset_arguments(handle kernel, int status) {
    pthread_mutex_lock(&tables);
    Held* held = held_by(kernel);
    memset(held->arguments, 0, sizeof held->arguments);
    held->is_being_set = 0;
    pthread_mutex_unlock(&tables);
    return status;
}

// An argument ends with its buffer, even if the next buffer gets the same address.
static void unset_arguments_that_are(handle buffer) {
    pthread_mutex_lock(&tables);
    for (Held* held = all_held; held; held = held->next)
        for (int i = 0; i < MAX_ARGUMENTS; i++)
            if (held->arguments[i].word == buffer) held->arguments[i].bytes = 0;
    pthread_mutex_unlock(&tables);
}

static void check_setter(const Held* held) {
    breach_if(held->is_being_set && !pthread_equal(held->setter, pthread_self()), "two threads use one kernel at once");
}

static void note_argument(handle kernel, uint index, size_t size, const void* value) {
    if (index >= MAX_ARGUMENTS) abort();
    pthread_mutex_lock(&tables);
    Held* held = held_by(kernel);
    check_setter(held);
    held->is_being_set = 1;
    held->setter = pthread_self();
    held->arguments[index].bytes = value ? size : sizeof(handle);
    held->arguments[index].word = NULL;
    if (value && size == sizeof(handle)) memcpy(&held->arguments[index].word, value, size);
    pthread_mutex_unlock(&tables);
}

// The bytes that a launch's arguments take, or -1 if one of them is not set.
static int64_t take_arguments(handle kernel, uint count) {
    pthread_mutex_lock(&tables);
    Held* held = held_by(kernel);
    check_setter(held);
    held->is_being_set = 0;
    int64_t total = 0;
    for (uint i = 0; i < count && total >= 0; i++) {
        const int64_t size = held->arguments[i].bytes;
        // A struct is aligned as its widest member, which is never more than a long.
        const int64_t alignment = size < 8 ? size : 8;
        total = size ? (total + alignment - 1) / alignment * alignment + size : -1;
    }
    pthread_mutex_unlock(&tables);
    return total;
}

// ---- Objects. A release that reports failure has still released. ----

static handle counted(_Atomic int64_t* count, handle made) {
    if (made) ++*count;
    return made;
}

#define RELEASE(name, count)  \
    int name(handle object) { \
        count--;              \
        REAL(name)(object);   \
        return injected();    \
    }
RELEASE(clReleaseContext, contexts)
RELEASE(clReleaseCommandQueue, queues)
RELEASE(clReleaseProgram, programs)
RELEASE(clReleaseEvent, events)

int clReleaseKernel(handle kernel) {
    kernels--;
    unset_arguments(kernel, 0);
    REAL(clReleaseKernel)(kernel);
    return injected();
}

handle clCreateContext(const intptr_t* properties, uint count, const handle* devices, void* notify, void* data, int* status) {
    MAY_FAIL_TO_CREATE;
    set_up_alone();
    if (*devices == &gpu_tag && gpu_refuses) REFUSE(OUT_OF_RESOURCES);
    const intptr_t real_properties[] = {properties[0], (intptr_t)real_platform, 0};
    return counted(&contexts, REAL(clCreateContext)(real_properties, count, &real_device, notify, data, status));
}

handle clCreateCommandQueue(handle context, handle device, uint64_t properties, int* status) {
    MAY_FAIL_TO_CREATE;
    handle queue = counted(&queues, REAL(clCreateCommandQueue)(context, real_device, properties, status));
    // By now the real driver has installed its own handlers.
    if (build_fault == RECOVERED_FAULT) signal(SIGSEGV, recover);
    if (device == &gpu_tag && !gpu_queue) gpu_queue = queue;
    return queue;
}

handle clCreateBuffer(handle context, uint64_t flags, size_t size, void* host, int* status) {
    MAY_FAIL_TO_CREATE;
    breach_if(size == 0, "an empty buffer");
    breach_if(max_allocation && (int64_t)size > max_allocation, "a buffer past the maximum allocation");
    breach_if(global_memory && bytes + (int64_t)size > global_memory, "buffers past the device's memory");
    handle buffer = counted(&buffers, REAL(clCreateBuffer)(context, flags, size, host, status));
    if (buffer) bytes += size;
    return buffer;
}

int clGetMemObjectInfo(handle, uint, size_t, void*, size_t*);
int clReleaseMemObject(handle buffer) {
    size_t size = 0;
    REAL(clGetMemObjectInfo)(buffer, MEM_SIZE, sizeof size, &size, NULL);
    bytes -= size;
    buffers--;
    unset_arguments_that_are(buffer);
    REAL(clReleaseMemObject)(buffer);
    return injected();
}

// ---- Programs ----

// What befalls the next build on this thread.
static __thread int64_t coming_fault;

// A source, after SHIM_EDIT has been over it.
static char* edited(const char* text, size_t length) {
    char path[] = "/tmp/shim-source-XXXXXX", command[64], *result = NULL;
    FILE* file = fdopen(mkstemp(path), "w");
    if (!file || fwrite(text, 1, length, file) != length || fclose(file)) abort();
    snprintf(command, sizeof command, "sed -e \"$SHIM_EDIT\" %s", path);
    if (!(file = popen(command, "r")) || getdelim(&result, &length, 0, file) < 0 || pclose(file) || unlink(path)) abort();
    return result;
}

handle clCreateProgramWithSource(handle context, uint count, const char** texts, const size_t* lengths, int* status) {
    MAY_FAIL_TO_CREATE;
    if (waiting_builds < held_builds)
        for (waiting_builds++; held_builds;) usleep(1000);
    static _Atomic int dumped;
    if (getenv("SHIM_DUMP")) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%d-%d.cl", getenv("SHIM_DUMP"), getpid(), dumped++);
        FILE* file = fopen(path, "w");
        if (!file || count != 1 || fwrite(*texts, 1, *lengths, file) != *lengths || fclose(file)) abort();
    }
    const char* faulty = getenv("SHIM_FAULTY_SOURCE");
    coming_fault = faulty && strstr(*texts, faulty) ? build_fault : 0;
    char* changed = getenv("SHIM_EDIT") ? edited(*texts, *lengths) : NULL;
    // PoCL still knows doubles, but not under these names.
    const char* both[] = {no_fp64 ? "#undef cl_khr_fp64\n#define double no_fp64\n#define double4 no_fp64\n" : "\n", changed ?: *texts};
    const handle program = REAL(clCreateProgramWithSource)(context, 2, both, (size_t[]){0, changed ? 0 : *lengths}, status);
    free(changed);
    return counted(&programs, program);
}

handle clCreateProgramWithBinary(handle context, uint count, const handle* devices, const size_t* lengths, const char** binaries, int* each, int* status) {
    MAY_FAIL_TO_CREATE;
    if (refuse_binaries) REFUSE(INVALID_BINARY);
    coming_fault = load_fault;
    return counted(&programs, REAL(clCreateProgramWithBinary)(context, count, &real_device, lengths, binaries, each, status));
}

int clBuildProgram(handle program, uint count, const handle* devices, const char* options, void* notify, void* data) {
    MAY_FAIL;
    suffer(coming_fault);
    if (getenv("SHIM_BUILD_LOG")) return BUILD_FAILURE;
    breach_if(strict && !strstr(options, "-cl-std=CL1.2"), "a language other than OpenCL C 1.2");
    breach_if(!strstr(options, "-cl-std=CL"), "no choice of language");
    breach_if(strstr(options, "math") || strstr(options, "mad-enable"), "a fast-math flag");
    uint64_t features = 0;
    REAL(clGetDeviceInfo)(real_device, SINGLE_FP_CONFIG, sizeof features, &features, NULL);
    const int offered = !strict && features >> 7 & 1, asked = strstr(options, "correctly-rounded") != NULL;
    breach_if(!failures && offered != asked, "exact division not as the device offers it");
    return REAL(clBuildProgram)(program, count, &real_device, options, notify, data);
}

int clGetProgramInfo(handle, uint, size_t, void*, size_t*);
// A program made from this one's binary, after SHIM_REWRITE has been over it.
static handle rewritten(handle program) {
    char path[] = "/tmp/shim-binary-XXXXXX", command[4096];
    handle context;
    size_t size;
    REAL(clGetProgramInfo)(program, PROGRAM_CONTEXT, sizeof context, &context, NULL);
    REAL(clGetProgramInfo)(program, BINARY_SIZES, sizeof size, &size, NULL);
    const size_t room = 32 * size;
    char* binary = malloc(room);
    REAL(clGetProgramInfo)(program, BINARIES, sizeof binary, &binary, NULL);
    FILE* file = fdopen(mkstemp(path), "w");
    if (!file || fwrite(binary, 1, size, file) != size || fclose(file)) abort();
    snprintf(command, sizeof command, "binary=%s; %s", path, getenv("SHIM_REWRITE"));
    if (system(command) || !(file = fopen(path, "r"))) abort();
    size = fread(binary, 1, room, file);
    if (size == room || fclose(file) || unlink(path)) abort();
    program = REAL(clCreateProgramWithBinary)(context, 1, &real_device, &size, (const char**)&binary, NULL, NULL);
    if (!program || REAL(clBuildProgram)(program, 1, &real_device, "", NULL, NULL)) abort();
    free(binary);
    return program;
}

int clCreateKernelsInProgram(handle program, uint room, handle* space, uint* count) {
    MAY_FAIL;
    const handle used = room && getenv("SHIM_REWRITE") ? rewritten(program) : program;
    const int status = REAL(clCreateKernelsInProgram)(used, room, space, count);
    if (used != program) REAL(clReleaseProgram)(used);
    if (!status) kernels += room;
    return status;
}

#define QUERY(name) \
    int name(handle object, uint what, size_t room, void* space, size_t* used) { \
        MAY_FAIL; \
        return REAL(name)(object, what, room, space, used); \
    }
QUERY(clGetProgramInfo)
QUERY(clGetKernelInfo)

int clGetEventProfilingInfo(handle event, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    if (no_size_queries && !space) return INVALID_VALUE;
    if (apple) ANSWER(uint64_t, what == COMMAND_END ? 24000 : 0);
    return REAL(clGetEventProfilingInfo)(event, what, room, space, used);
}

int clGetEventInfo(handle event, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    handle queue;
    REAL(clGetEventInfo)(event, EVENT_QUEUE, sizeof queue, &queue, NULL);
    if (gpu_reset && queue == gpu_queue && what == EVENT_STATUS) ANSWER(int, gpu_reset);
    return REAL(clGetEventInfo)(event, what, room, space, used);
}

int clGetProgramBuildInfo(handle program, handle device, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    if (getenv("SHIM_BUILD_LOG")) ANSWER_TEXT(getenv("SHIM_BUILD_LOG"));
    return REAL(clGetProgramBuildInfo)(program, real_device, what, room, space, used);
}

int clGetKernelArgInfo(handle kernel, uint index, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    return REAL(clGetKernelArgInfo)(kernel, index, what, room, space, used);
}

int clGetKernelWorkGroupInfo(handle kernel, handle device, uint what, size_t room, void* space, size_t* used) {
    MAY_FAIL;
    if (no_size_queries && !space) return *used = 0, 0;
    if (kernel_limit && what == KERNEL_GROUP_SIZE) ANSWER(size_t, kernel_limit);
    return REAL(clGetKernelWorkGroupInfo)(kernel, real_device, what, room, space, used);
}

// ---- Commands ----

// Commands are numbered from 1, across all queues.
static _Atomic int64_t last_command;
// Non-blocking writes, with what their memory held at the enqueue.
static struct { handle queue; int64_t number; const char* memory; size_t size; char first[64]; } writes[4096];
static size_t write_count;
// The latest markers, each with the number of the command before it.
enum { MARKERS = 64 };
static struct { handle event; handle queue; int64_t number; } markers[MARKERS];
static size_t marker_count;

int clSetKernelArg(handle kernel, uint index, size_t size, const void* value) {
    int status = injected();
    if (status) return unset_arguments(kernel, status);
    arguments_set++;
    note_argument(kernel, index, size, value);
    if (slow) usleep(20);
    status = REAL(clSetKernelArg)(kernel, index, size, value);
    return status ? unset_arguments(kernel, status) : 0;
}

static int command(handle queue, const handle* event) {
    MAY_FAIL;
    if (queue == gpu_queue && gpu_lost) return (int)gpu_lost;
    if (true_memory && bytes > true_memory) return ALLOCATION_FAILURE;
    if (++in_flight > most_in_flight) most_in_flight = in_flight;
    last_command++;
    events += event != NULL;
    return 0;
}
#define COMMAND for (int code = command(queue, event); code;) return code

// The host has learnt that a queue's commands have ended, up to the one of this number.
static void seen_to_end(handle queue, int64_t number) {
    pthread_mutex_lock(&tables);
    for (size_t i = write_count; i--;) {
        if (writes[i].queue != queue || writes[i].number > number) continue;
        breach_if(memcmp(writes[i].memory, writes[i].first, writes[i].size), "memory changed under a non-blocking write");
        writes[i] = writes[--write_count];
    }
    pthread_mutex_unlock(&tables);
    if (in_flight > last_command - number) in_flight = last_command - number;
}

static int drained(handle queue, int status) {
    seen_to_end(queue, last_command);
    in_flight = 0;
    return status;
}

int clEnqueueNDRangeKernel(handle, handle, uint, const size_t*, const size_t*, const size_t*, uint, const handle*,
                           handle*);
static int launch(handle queue, handle kernel, uint dimensions, const size_t* offset, const size_t* global,
                  const size_t* local, uint waits, const handle* after, handle* event) {
    crash_or_hang(command_line_holds("SHIM_CRASH_IN"), command_line_holds("SHIM_HANG_IN"));
    if (breach_if(!local, "no local size")) return INVALID_WORK_GROUP_SIZE;
    size_t group = 1, items = 1;
    for (uint i = 0; i < dimensions; i++) group *= local[i], items *= global[i];
    uint64_t local_bytes = 0;
    uint parameters = 0;
    REAL(clGetKernelWorkGroupInfo)(kernel, real_device, KERNEL_LOCAL_MEMORY, sizeof local_bytes, &local_bytes, NULL);
    REAL(clGetKernelInfo)(kernel, KERNEL_NUM_ARGS, sizeof parameters, &parameters, NULL);
    const int64_t argument_bytes = take_arguments(kernel, parameters);
    if (breach_if(items == 0 || items >> 31, "an empty launch, or one of 2^31 work-items") ||
        breach_if(argument_bytes < 0, "an argument that is not set, or whose buffer has been released") ||
        breach_if(kernel_limit && (int64_t)group > kernel_limit, "a work-group past the kernel's limit") ||
        breach_if(strict && (group != local[0] || group > 1024), "a work-group past the item sizes") ||
        breach_if(strict && argument_bytes > 256, "too many bytes of arguments") ||
        breach_if(local_memory && (int64_t)local_bytes > local_memory, "too much local memory"))
        return OUT_OF_RESOURCES;
    if (fail_enqueue && enqueues + 1 >= fail_enqueue) return (int)fail_code;
    COMMAND;
    enqueues++;
    offset_enqueues += offset && offset[0];
    timed_launches += event != NULL;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, dimensions, offset, global, local, waits, after, event);
}

int clEnqueueNDRangeKernel(handle queue, handle kernel, uint dimensions, const size_t* offset, const size_t* global,
                           const size_t* local, uint waits, const handle* after, handle* event) {
    const int status = launch(queue, kernel, dimensions, offset, global, local, waits, after, event);
    return status ? unset_arguments(kernel, status) : 0;
}

int clEnqueueReadBuffer(handle queue, handle buffer, uint blocking, size_t offset, size_t size, void* into, uint waits, const handle* after, handle* event) {
    COMMAND;
    breach_if(size == 0, "an empty read");
    const int status = REAL(clEnqueueReadBuffer)(queue, buffer, blocking, offset, size, into, waits, after, event);
    return blocking ? drained(queue, status) : status;
}

int clEnqueueWriteBuffer(handle queue, handle buffer, uint blocking, size_t offset, size_t size, const void* from, uint waits, const handle* after, handle* event) {
    COMMAND;
    breach_if(size == 0, "an empty write");
    pthread_mutex_lock(&tables);
    if (!blocking && write_count < sizeof writes / sizeof *writes) {
        __typeof__(*writes)* write = &writes[write_count++];
        write->queue = queue, write->memory = from, write->size = size < sizeof write->first ? size : sizeof write->first;
        write->number = last_command;
        memcpy(write->first, from, write->size);
    }
    pthread_mutex_unlock(&tables);
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocking, offset, size, from, waits, after, event);
}

void* clEnqueueMapBuffer(handle queue, handle buffer, uint blocking, uint64_t flags, size_t offset, size_t size, uint waits, const handle* after, handle* event, int* status) {
    for (int code = command(queue, event); code;) REFUSE(code);
    maps++;
    return REAL(clEnqueueMapBuffer)(queue, buffer, blocking, flags, offset, size, waits, after, event, status);
}

int clEnqueueUnmapMemObject(handle queue, handle buffer, void* mapped, uint waits, const handle* after, handle* event) {
    COMMAND;
    return REAL(clEnqueueUnmapMemObject)(queue, buffer, mapped, waits, after, event);
}

int clEnqueueMarkerWithWaitList(handle queue, uint waits, const handle* after, handle* event) {
    MAY_FAIL;
    if (queue == gpu_queue && gpu_lost) return (int)gpu_lost;
    events += event != NULL;
    const int status = REAL(clEnqueueMarkerWithWaitList)(queue, waits, after, event);
    pthread_mutex_lock(&tables);
    if (!status && event) markers[marker_count++ % MARKERS] = (__typeof__(*markers)){*event, queue, last_command};
    pthread_mutex_unlock(&tables);
    return status;
}

int clWaitForEvents(uint count, const handle* list) {
    MAY_FAIL;
    marker_waits++;
    const int status = REAL(clWaitForEvents)(count, list);
    // An event's address is used again, so the search starts at the newest.
    __typeof__(*markers) marker = {0};
    pthread_mutex_lock(&tables);
    for (size_t age = 1; age <= MARKERS && marker.event != *list; age++)
        marker = markers[(marker_count - age) % MARKERS];
    pthread_mutex_unlock(&tables);
    if (marker.event == *list) seen_to_end(marker.queue, marker.number);
    return marker.queue == gpu_queue && gpu_lost ? (int)gpu_lost : status;
}

int clFinish(handle queue) {
    MAY_FAIL;
    finishes++;
    // Whatever the story, the real driver must be idle before the process ends.
    const int status = drained(queue, REAL(clFinish)(queue));
    return queue == gpu_queue && gpu_lost ? (int)gpu_lost : status;
}

#ifndef WITHOUT_FLUSH
int clFlush(handle queue) {
    MAY_FAIL;
    flushes++;
    return queue == gpu_queue && gpu_lost ? (int)gpu_lost : REAL(clFlush)(queue);
}
#endif
