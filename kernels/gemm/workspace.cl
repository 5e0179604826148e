// The memory in which a kernel of the CPU style keeps its packed operands and its accumulators. A work-group is one
// item, so it needs no barrier.
//
// WORKSPACE  its address space: local, or private where a CPU reports little local memory.
// WIDTH      the ACCs in one vector register: 2, 4, 8 or 16.

#define DECLARE_WORKSPACE(name, count) WORKSPACE ACC name[count] __attribute__((aligned(WIDTH * ACC_BYTES * 2)))
// For a workspace that the kernel passes to its KERNEL_BODY. If the compiler saw the address, it could put that into the
// function. PoCL gives each work-group memory of its own only in the kernel itself, so all would then share one.
#define DECLARE_PASSED_WORKSPACE(name, count) \
    DECLARE_WORKSPACE(name##_memory, count);  \
    WORKSPACE ACC* volatile name = name##_memory
#define WORKSPACE_PARAMETER WORKSPACE ACC* restrict
#define VECTOR_OF(pointer) (*(WORKSPACE AccVec*)(pointer))

#define ACCS_PER_LINE (64 / ACC_BYTES)

// A block of an operand that will be packed soon, with its strides in bytes.
typedef struct {
    bool exists;
    global const uchar* corner;
    long across_stride;
    long k_stride;
} Lookahead;
