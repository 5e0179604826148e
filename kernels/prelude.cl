// Shared by every kernel: the thirteen dtypes, at every vector width, in OpenCL C 1.2 with no extension.
//
// A dtype is named as in Rust (f16, u8), except that bool is b8. A width is 1, 2, 4, 8 or 16.
// Each dtype has a stored type and a value type of 32 or 64 bits in which kernels compute:
//
//   STORED(f16) is ushort          UNPACK(f16, 4, bits)  turns a ushort4 into a float4
//   VALUE(f16) is float            PACK(f16, 4, value)   rounds a float4 to a ushort4
//   VECTOR(float, 4) is float4     ROUND(f16, 4, value)  rounds a float4 to the nearest f16 values

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// Mesa's Rusticl does not name itself. It runs clang with no optimisation and with no target's macros.
#if defined(__NO_INLINE__) && !defined(__SPIR__) && !defined(__x86_64__) && !defined(__aarch64__)
#define RUSTICL
#endif

// A GPU keeps an array in registers only if its functions are inlined and its loops unrolled. Rusticl inlines all by
// itself, and its newer versions leave in memory the arrays of any function that clang has inlined first.
#define INLINE static inline __attribute__((always_inline))
#if defined(RUSTICL) && __clang_major__ >= 20
#define always_inline
#endif
#define UNROLL _Pragma("unroll")

// A work-item of Intel's GPUs has half the registers that it has on AMD's and NVIDIA's, or fewer.
#if defined(cl_intel_subgroups)
#define FEW_REGISTERS 1
#else
#define FEW_REGISTERS 0
#endif

#define PASTE_NOW(a, b) a##b
#define PASTE(a, b) PASTE_NOW(a, b)

// A long launch is cut into several, and the host passes the number of each one's first work-group as its global
// offset. So the offset counts work-groups, not work-items, and get_global_id is never used: NVIDIA computes both in 32
// signed bits.
#define GROUP_ID (get_group_id(0) + get_global_offset(0))
#define GLOBAL_ID ((ulong)GROUP_ID * get_local_size(0) + get_local_id(0))

// Opens a kernel whose work-groups have one item. PoCL 7 adds barriers to loops that it finds uniform across a group,
// and can then run the code before such a loop twice. After this line, every loop seems to depend on the work-item.
#define ALONE if (get_local_id(0) != 0) return

// PoCL compiles a kernel three times over, once for each way to call it, and a function that the kernel calls only once.
// So a long kernel of the CPU style has its body in such a function. That must not ask for its place in the grid, or
// declare local memory, since PoCL would then inline it.
#define KERNEL_BODY static __attribute__((noinline)) void

// The remainder of unsigned `x / y`, for code that takes the quotient too. Without the `abs` it compiles to a `freeze`,
// which stops Oclgrind.
#define REST(x, y) ((x) - abs((x) / (y)) * (y))

// A hint, which may point anywhere. PoCL's own `prefetch` does nothing.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(pointer) __builtin_prefetch((const void*)(size_t)(pointer))
#else
#define PREFETCH(pointer) ((void)0)
#endif

// As PREFETCH, but it also takes the line from the caches of other cores, which a store would wait for. PoCL compiles
// for a Zen 3 as for a Haswell, where the built-in function never gives this instruction.
// Use it only in a KERNEL_BODY: PoCL 6 can crash on assembly in a kernel's own function.
#if defined(__x86_64__) && defined(POCL_DEVICE_ADDRESS_BITS)
#define PREFETCH_TO_WRITE(pointer) __asm__ volatile("prefetchw (%0)" : : "r"(pointer))
#else
#define PREFETCH_TO_WRITE PREFETCH
#endif

// ---- Vectors. Width 1 is the plain type, so that one text serves every width. ----

#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16
#define VECTOR(name, width) PASTE(name, PASTE(SUFFIX_, width))

#define CONVERT(type, width, x) VECTOR(PASTE(convert_, type), width)(x)
#define AS(type, width, x) VECTOR(PASTE(as_, type), width)(x)

// A comparison as 1 or 0.
#if defined(__clang__) && defined(__x86_64__)
// PoCL's `abs` takes a vector apart.
#define ONE_IF(type, width, comparison) CONVERT(type, width, (comparison) & (char)1)
#else
// Written with `& 1` or `?:`, it is optimised to a widening for which Oclgrind gives 255.
#define ONE_IF(type, width, comparison) CONVERT(type, width, abs(comparison))
#endif

// Move between a vector and a private array of its lanes. With `vloadn` and `vstoren`, Rusticl would keep the array in
// memory.
#define FROM_LANES(type, width, lanes) ((VECTOR(type, width))(PASTE(LIST_, width)(lanes, 0)))
#define TO_LANES(type, width, value, lanes) \
    { const VECTOR(type, width) unsplit = value; PASTE(SPLIT_, width)(unsplit, lanes, 0) }
#define LIST_1(lanes, at) (lanes)[at]
#define LIST_2(lanes, at) LIST_1(lanes, at), LIST_1(lanes, at + 1)
#define LIST_4(lanes, at) LIST_2(lanes, at), LIST_2(lanes, at + 2)
#define LIST_8(lanes, at) LIST_4(lanes, at), LIST_4(lanes, at + 4)
#define LIST_16(lanes, at) LIST_8(lanes, at), LIST_8(lanes, at + 8)
#define SPLIT_1(x, lanes, at) (lanes)[at] = x;
#define SPLIT_2(x, lanes, at) SPLIT_1(x.lo, lanes, at) SPLIT_1(x.hi, lanes, at + 1)
#define SPLIT_4(x, lanes, at) SPLIT_2(x.lo, lanes, at) SPLIT_2(x.hi, lanes, at + 2)
#define SPLIT_8(x, lanes, at) SPLIT_4(x.lo, lanes, at) SPLIT_4(x.hi, lanes, at + 4)
#define SPLIT_16(x, lanes, at) SPLIT_8(x.lo, lanes, at) SPLIT_8(x.hi, lanes, at + 8)

// VLOAD and VSTORE need only the alignment of one element.
#define vload1(index, pointer) ((pointer)[index])
#define vstore1(value, index, pointer) ((pointer)[index] = (value))
#define VLOAD(width, pointer) VLOAD_NOW(width, pointer)
#define VSTORE(width, value, pointer) VSTORE_NOW(width, value, pointer)
// Pasted without PASTE, which would first expand the bare names: PoCL defines those as macros.
#define VLOAD_NOW(width, pointer) vload##width(0, pointer)
#define VSTORE_NOW(width, value, pointer) vstore##width(value, 0, pointer)

// One access to a vector of `type` in global memory, at a multiple of its size.
#define READ_ALIGNED(type, width, pointer) PASTE(READ_AS_, PARTS(type, width))(VECTOR(type, width), pointer)
#define WRITE_ALIGNED(type, width, value, pointer) \
    PASTE(WRITE_AS_, PARTS(type, width))(VECTOR(type, width), value, pointer)
#define READ_AS_ITSELF(V, pointer) (*(const global V*)(pointer))
#define WRITE_AS_ITSELF(V, value, pointer) (*(global V*)(pointer) = (value))

// NVIDIA moves at most four lanes at a time, so there 16 bytes of shorts or chars travel as four words. A plain
// `as_ushort8` or `as_uint4` would be folded back into the narrow accesses. PoCL does the same, so that tests reach
// this.
#if !defined(__NV_CL_C_VERSION) && !defined(__x86_64__)
#define PARTS(type, width) ITSELF
#else
#define READ_AS_SHORTS(V, pointer) PASTE(as_, V)(shorts_of(READ_AS_ITSELF(uint4, pointer)))
#define READ_AS_CHARS(V, pointer) PASTE(as_, V)(chars_of(READ_AS_ITSELF(uint4, pointer)))
#define WRITE_AS_SHORTS(V, value, pointer) WRITE_AS_ITSELF(uint4, words_of_shorts(as_ushort8(value)), pointer)
#define WRITE_AS_CHARS(V, value, pointer) WRITE_AS_ITSELF(uint4, words_of_chars(as_uchar16(value)), pointer)
#define QUARTERS(as, words) as(words.x), as(words.y), as(words.z), as(words.w)
#define PAIRS(V, x, bits) (convert_##V(x.even) | convert_##V(x.odd) << (V)(bits))
static inline ushort8 shorts_of(uint4 words) { return (ushort8)(QUARTERS(as_ushort2, words)); }
static inline uchar16 chars_of(uint4 words) { return (uchar16)(QUARTERS(as_uchar4, words)); }
static inline uint4 words_of_shorts(ushort8 shorts) { return PAIRS(uint4, shorts, 16); }
static inline uint4 words_of_chars(uchar16 chars) { return words_of_shorts(PAIRS(ushort8, chars, 8)); }

// PARTS picks how a vector travels: as ITSELF, or as the words of eight SHORTS or sixteen CHARS.
#define PARTS(type, width) PASTE(PARTS_, width)(PASTE(LANE_, type))
#define PARTS_1(lane) ITSELF
#define PARTS_2(lane) ITSELF
#define PARTS_4(lane) ITSELF
#define PARTS_8(lane) PASTE(EIGHT_, lane)
#define PARTS_16(lane) PASTE(SIXTEEN_, lane)
#define EIGHT_CHAR ITSELF
#define EIGHT_SHORT SHORTS
#define EIGHT_WORD ITSELF
#define SIXTEEN_CHAR CHARS
#define SIXTEEN_SHORT ITSELF
#define SIXTEEN_WORD ITSELF
#define LANE_char CHAR
#define LANE_uchar CHAR
#define LANE_short SHORT
#define LANE_ushort SHORT
#define LANE_int WORD
#define LANE_uint WORD
#define LANE_float WORD
#define LANE_long WORD
#define LANE_ulong WORD
#define LANE_double WORD
#endif

// ---- Dtypes ----

#define STORED(dtype) PASTE(STORED_, dtype)
#define VALUE(dtype) PASTE(VALUE_, dtype)
#define UNPACK(dtype, width, bits) PASTE(UNPACK_, dtype)(dtype, width, bits)
#define PACK(dtype, width, value) PASTE(PACK_, dtype)(dtype, width, value)
#define ROUND(dtype, width, value) UNPACK(dtype, width, PACK(dtype, width, value))

// The host passes a scalar as a word: a ulong whose low bits hold the scalar in its value type.
#define FROM_WORD(dtype, word) PASTE(FROM_WORD_, VALUE(dtype))(word)
#define FROM_WORD_int(word) as_int((uint)(word))
#define FROM_WORD_uint(word) ((uint)(word))
#define FROM_WORD_float(word) as_float((uint)(word))
#define FROM_WORD_long(word) as_long(word)
#define FROM_WORD_ulong(word) (word)
#define FROM_WORD_double(word) as_double(word)

// The unsigned type of the same size, in which signed arithmetic wraps instead of being undefined.
#define UNSIGNED(type) PASTE(UNSIGNED_, type)
#define UNSIGNED_int uint
#define UNSIGNED_uint uint
#define UNSIGNED_float uint
#define UNSIGNED_long ulong
#define UNSIGNED_ulong ulong
#define UNSIGNED_double ulong

// The type of a comparison between vectors of a value type. True is -1 there, and 1 for scalars.
#define MASK(type) PASTE(MASK_, UNSIGNED(type))
#define MASK_uint int
#define MASK_ulong long

#define WIDEN(dtype, width, bits) CONVERT(VALUE(dtype), width, bits)
#define NARROW(dtype, width, value) CONVERT(STORED(dtype), width, value)
#define UNCHANGED(dtype, width, x) (x)

#define STORED_b8 uchar
#define VALUE_b8 int
#define UNPACK_b8(dtype, width, bits) ONE_IF(int, width, CONVERT(int, width, bits) != 0)
#define PACK_b8(dtype, width, value) ONE_IF(uchar, width, (value) != 0)

#define STORED_u8 uchar
#define VALUE_u8 int
#define UNPACK_u8 WIDEN
#define PACK_u8 NARROW

#define STORED_i8 char
#define VALUE_i8 int
#define UNPACK_i8 WIDEN
#define PACK_i8 NARROW

#define STORED_u16 ushort
#define VALUE_u16 int
#define UNPACK_u16 WIDEN
#define PACK_u16 NARROW

#define STORED_i16 short
#define VALUE_i16 int
#define UNPACK_i16 WIDEN
#define PACK_i16 NARROW

#define STORED_u32 uint
#define VALUE_u32 uint
#define UNPACK_u32 UNCHANGED
#define PACK_u32 UNCHANGED

#define STORED_i32 int
#define VALUE_i32 int
#define UNPACK_i32 UNCHANGED
#define PACK_i32 UNCHANGED

#define STORED_u64 ulong
#define VALUE_u64 ulong
#define UNPACK_u64 UNCHANGED
#define PACK_u64 UNCHANGED

#define STORED_i64 long
#define VALUE_i64 long
#define UNPACK_i64 UNCHANGED
#define PACK_i64 UNCHANGED

#define STORED_f32 float
#define VALUE_f32 float
#define UNPACK_f32 UNCHANGED
#define PACK_f32 UNCHANGED

#define STORED_f64 double
#define VALUE_f64 double
#define UNPACK_f64 UNCHANGED
#define PACK_f64 UNCHANGED

#define STORED_f16 ushort
#define VALUE_f16 float
#define UNPACK_f16(dtype, width, bits) PASTE(unpack_f16_, width)(bits)
#define PACK_f16(dtype, width, value) PASTE(pack_f16_, width)(value)

#define STORED_bf16 ushort
#define VALUE_bf16 float
#define UNPACK_bf16(dtype, width, bits) AS(float, width, CONVERT(uint, width, bits) << 16)
#define PACK_bf16(dtype, width, value) PASTE(pack_bf16_, width)(value)

// Halves convert in a variable: on NVIDIA, vload_half straight from global memory gets half the bandwidth. Rusticl
// would keep that variable in memory, so it uses the half type if it can.
#if defined(RUSTICL) && defined(cl_khr_fp16)
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define FROM_HALVES(width, bits) CONVERT(float, width, AS(half, width, bits))
#define TO_HALVES(width, value, bits) bits = AS(ushort, width, PASTE(VECTOR(convert_half, width), _rte)(value))
#else
#define FROM_HALVES(width, bits) VECTOR(vload_half, width)(0, (const private half*)&bits)
#define TO_HALVES(width, value, bits) PASTE(VECTOR(vstore_half, width), _rte)(value, 0, (private half*)&bits)
#endif

// The host defines FLUSHES_HALVES where it has seen the driver flush subnormal halves to zero. A subnormal half is a
// whole number of units of 2^-24, so these macros convert it as an integer.
#ifdef FLUSHES_HALVES
#define MEND_FLOATS(width, value, bits)                                                \
    const VECTOR(uint, width) word = CONVERT(uint, width, bits);                       \
    const VECTOR(float, width) size = CONVERT(float, width, word & 0x3FFu) * 0x1p-24f; \
    value = (word & 0x7C00u) != 0u ? value : (word & 0x8000u) != 0u ? -size : size
#define MEND_HALVES(width, value, bits)                                                                  \
    const VECTOR(uint, width) units = CONVERT(uint, width, rint(fmin(fabs(value), 0x1p-14f) * 0x1p24f)); \
    const VECTOR(uint, width) sign = AS(uint, width, value) >> 16 & 0x8000u;                             \
    bits = CONVERT(ushort, width, fabs(value) < 0x1p-14f ? sign | units : CONVERT(uint, width, bits))
#else
#define MEND_FLOATS(width, value, bits)
#define MEND_HALVES(width, value, bits)
#endif

// Both formats round to nearest, ties to even, and keep NaN.
#define DEFINE_HALVES(width)                                                                \
    static inline VECTOR(float, width) unpack_f16_##width(VECTOR(ushort, width) bits) {     \
        VECTOR(float, width) value = FROM_HALVES(width, bits);                              \
        MEND_FLOATS(width, value, bits);                                                    \
        return value;                                                                       \
    }                                                                                       \
    static inline VECTOR(ushort, width) pack_f16_##width(VECTOR(float, width) value) {      \
        VECTOR(ushort, width) bits;                                                         \
        TO_HALVES(width, value, bits);                                                      \
        MEND_HALVES(width, value, bits);                                                    \
        return bits;                                                                        \
    }                                                                                       \
    static inline VECTOR(ushort, width) pack_bf16_##width(VECTOR(float, width) value) {     \
        const VECTOR(uint, width) bits = AS(uint, width, value);                            \
        const VECTOR(uint, width) rounded = bits + 0x7FFFu + (bits >> 16 & 1u);             \
        return CONVERT(ushort, width, (value != value ? bits | 0x400000u : rounded) >> 16); \
    }
DEFINE_HALVES(1)
DEFINE_HALVES(2)
DEFINE_HALVES(4)
DEFINE_HALVES(8)
DEFINE_HALVES(16)
