// Goes before a program that Oclgrind replays, in place of the vendors' built-in functions. Unlike the tests'
// stand-ins, these compute nothing and use no memory. They only keep the compiler from dropping the loads that feed
// them.
//
// POSED_LANES  the work-items in a sub-group.

// After a comma, a value has no address space.
#define TYPE_OF(x) __typeof__((void)0, (x))
#define KEEP(x) ({ volatile TYPE_OF(x) kept = (x); })
// The value of `x`, which the compiler can no longer fold.
#define OPAQUE(x) ({ volatile TYPE_OF(x) hidden = (x); hidden; })
#define ADD_PRODUCT(a, b, sum, ...) ({ KEEP(a); KEEP(b); OPAQUE(sum); })
#define FROM_ANOTHER_LANE(value, ...) OPAQUE(value)

// Oclgrind has no half arithmetic, and the instructions only pass halves on.
#undef as_half2
#undef as_half4
#undef as_half8
#undef as_half16
#define as_half2 as_ushort2
#define as_half4 as_ushort4
#define as_half8 as_ushort8
#define as_half16 as_ushort16

// Oclgrind cannot load a kernel that has Intel's request for more registers.
#define annotate(text)

// ---- Matrix units ----

#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32 ADD_PRODUCT
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32 ADD_PRODUCT
#define intel_sub_group_f16_f16_matrix_mad_k16 ADD_PRODUCT
#define intel_sub_group_bf16_bf16_matrix_mad_k16 ADD_PRODUCT

// ---- Dot products ----

#define __builtin_amdgcn_fdot2 ADD_PRODUCT
#define __builtin_amdgcn_sdot4 ADD_PRODUCT
#define __builtin_amdgcn_udot4 ADD_PRODUCT
#define __builtin_amdgcn_sudot4(is_a_signed, a, is_b_signed, b, sum, clamps) ADD_PRODUCT(a, b, sum)
#define arm_dot(a, b) ADD_PRODUCT(a, b, 0)
#define arm_dot_acc ADD_PRODUCT
#define dot_4x8packed_ss_int(a, b) ADD_PRODUCT(a, b, 0)
#define dot_4x8packed_su_int(a, b) ADD_PRODUCT(a, b, 0)
#define dot_4x8packed_us_int(a, b) ADD_PRODUCT(a, b, 0)
#define dot_acc_sat_4x8packed_ss_int ADD_PRODUCT

// ---- Sub-groups ----

#define get_max_sub_group_size() POSED_LANES
#define get_sub_group_size() POSED_LANES
#define get_sub_group_id() ((uint)get_local_id(0) / POSED_LANES)
#define get_sub_group_local_id() ((uint)get_local_id(0) % POSED_LANES)
#define sub_group_barrier(flags)
#define sub_group_any OPAQUE
#define sub_group_all OPAQUE
#define sub_group_reduce_add OPAQUE
#define sub_group_reduce_max OPAQUE
#define sub_group_reduce_min OPAQUE
#define sub_group_broadcast FROM_ANOTHER_LANE
#define sub_group_shuffle FROM_ANOTHER_LANE
#define sub_group_shuffle_xor FROM_ANOTHER_LANE
#define intel_sub_group_shuffle FROM_ANOTHER_LANE
#define intel_sub_group_shuffle_xor FROM_ANOTHER_LANE
#define __builtin_amdgcn_ds_bpermute(address, value) OPAQUE(value)
#define __builtin_amdgcn_ds_swizzle FROM_ANOTHER_LANE
#define __builtin_amdgcn_permlanex16(old, value, ...) OPAQUE(value)
#define __builtin_amdgcn_readfirstlane OPAQUE

// ---- AMD's others ----

#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_perm(high, low, selector) ADD_PRODUCT(high, selector, low)
#define __builtin_amdgcn_exp2f exp2

// ---- NVIDIA's accesses, which accesses.py puts in place of inline PTX ----

#define IN_LOCAL(type, address) (*(volatile local type*)(size_t)(address))
#define COPY_16_BYTES(to, from, bytes) \
    IN_LOCAL(uint4, to) = (bytes) > 0 ? *(global const uint4*)(from) : (uint4)0

#line 1
