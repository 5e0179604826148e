// The builtins behind AMD's and Intel's matrix units, in f16 and bf16. ptx.cl has NVIDIA's.
//
// UNIT   one of the five below.
// LANES  the work-items in a wave.
//
// It gives these, unless INSTRUCTION is defined already, as it is where tests bring a portable one:
//
// INSTRUCTION(a, b, acc)  `acc`, with the product of two fragments added. The files of multiply/ have their layouts.
// KEEP_ORDER()            keeps the compiler from moving instructions past it, where it has to be told.
// LANES_ATTRIBUTE         what makes a kernel's waves LANES wide, where that is a choice.

#define RDNA3 1
#define RDNA4 2
#define CDNA 3
#define XMX 4
#define DOT2 5

#ifndef INSTRUCTION

#define INSTRUCTION PASTE(INSTRUCTION_, DTYPE)
#if UNIT == RDNA3
#define INSTRUCTION_f16(a, b, acc) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(a), as_half16(b), acc)
#define INSTRUCTION_bf16(a, b, acc) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(a), as_short16(b), acc)
#elif UNIT == RDNA4
#define INSTRUCTION_f16(a, b, acc) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(as_half8(a), as_half8(b), acc)
#define INSTRUCTION_bf16(a, b, acc) __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(as_short8(a), as_short8(b), acc)
#elif UNIT == CDNA
// The last three arguments would broadcast between blocks and lanes.
#define INSTRUCTION_f16(a, b, acc) __builtin_amdgcn_mfma_f32_16x16x16f16(as_half4(a), as_half4(b), acc, 0, 0, 0)
#define INSTRUCTION_bf16(a, b, acc) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as_short4(a), as_short4(b), acc, 0, 0, 0)
#elif UNIT == XMX
#define INSTRUCTION_f16 intel_sub_group_f16_f16_matrix_mad_k16
#define INSTRUCTION_bf16 intel_sub_group_bf16_bf16_matrix_mad_k16
#else
#define INSTRUCTION_f16(a, b, acc) __builtin_amdgcn_fdot2(as_half2(a), as_half2(b), acc, false)
#endif

#if UNIT == XMX
#define KEEP_ORDER()
#define LANES_ATTRIBUTE __attribute__((intel_reqd_sub_group_size(LANES)))
#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
// Left alone, the compiler saves registers by moving each fetch down to its stash.
#define KEEP_ORDER() __builtin_amdgcn_sched_barrier(0)
#define LANES_ATTRIBUTE
#endif

#endif
