// The memory in which a kernel of the CPU style keeps its packed operands and its accumulators. A work-group is one
// item, so it needs no barrier.
//
// WORKSPACE  its address space: local, or private where a CPU reports little local memory.
// WIDTH      the ACCs in one vector register: 2, 4, 8 or 16.

#define DECLARE_WORKSPACE(name, count) WORKSPACE ACC name[count] __attribute__((aligned(WIDTH * ACC_BYTES * 2)))
#define WORKSPACE_PARAMETER WORKSPACE ACC* restrict
#define VECTOR_OF(pointer) (*(WORKSPACE AccVec*)(pointer))
