// The memory in which a kernel of the CPU style keeps its blocks. A work-group is one item, so it needs no barrier.
//
// WORKSPACE  its address space: local, or private where a CPU reports little local memory.
// WIDTH      sums in one vector register: 2, 4, 8 or 16.

#define DECLARE_SUMS(name, count) WORKSPACE SUM name[count] __attribute__((aligned(WIDTH * SUM_BYTES * 2)))
#define VECTOR_OF(pointer) (*(WORKSPACE Sums*)(pointer))
