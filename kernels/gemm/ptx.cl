// The inline PTX behind the NVIDIA tensor-core kernels. Needs compute capability 8.0 or later.
//
// DTYPE   f16, bf16 or f64.
// HOPPER  1 from compute capability 9.0 on, which has a larger f64 instruction.
//
// These are all the instructions that are not OpenCL C, so that tests can put portable ones in their place.

#define QUOTE(x) #x
#define TEXT(x) QUOTE(x)

// A `local` pointer's integer value is already its shared-memory address.
typedef uint Address;
#define ADDRESS(pointer) ((Address)(size_t)(pointer))

INLINE void store_16_bytes(Address to, uint4 words) {
    __asm__ volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(words.x), "r"(words.y), "r"(words.z),
                     "r"(words.w) : "memory");
}

// The value that another lane of the warp gives: the one whose number differs in the bits of `mask`.
INLINE uint shuffle_xor(uint value, int mask) {
    uint other;
    __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=r"(other) : "r"(value), "r"(mask));
    return other;
}

// ---- Copies from global to local memory, which run in the background ----

INLINE void copy_16_bytes(Address to, global const void* from) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// Reads only the first `bytes` bytes, and fills the rest with zeros.
INLINE void copy_up_to_16_bytes(Address to, global const void* from, int bytes) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
}

#define COMMIT_COPIES() __asm__ volatile("cp.async.commit_group;")
#define AWAIT_COPIES(still_pending) __asm__ volatile("cp.async.wait_group %0;" ::"n"(still_pending) : "memory")

// ---- Products by one warp ----

#if ACC_BYTES == 8

// 16 x 8 accumulators += 16 x 4 of a times 4 x 8 of b.
#if HOPPER
#define MMA(sum, a, b, side)                                                                                         \
    __asm__ volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};" \
                     : "+d"(sum[0]), "+d"(sum[1]), "+d"(sum[2]), "+d"(sum[3]) : "d"(a[0]), "d"(a[1]), "d"(b[side]))
#else
#define MMA(sum, a, b, side)                                                                             \
    UNROLL for (int h = 0; h < 2; h++)                                                                   \
        __asm__ volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};" \
                         : "+d"(sum[2 * h]), "+d"(sum[2 * h + 1]) : "d"(a[h]), "d"(b[side]))
#endif

#else

INLINE uint round_pair(float low, float high) {
    uint pair;
    __asm__("cvt.rn." TEXT(DTYPE) "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#define ROUND_ACC(acc) as_ushort4((uint2)(round_pair(acc.x, acc.y), round_pair(acc.z, acc.w)))

// Loads four 8 x 8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
#define LDMATRIX(flavour, to, address)                                                          \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" flavour ".shared.b16 {%0,%1,%2,%3}, [%4];" \
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(address))
#define LOAD_MATRICES(to, address) LDMATRIX("", to, address)
#define LOAD_MATRICES_TRANSPOSED(to, address) LDMATRIX(".trans", to, address)

// 16 x 8 accumulators += 16 x 16 of a times 16 x 8 of b.
#define MMA(sum, a, b, side)                                                                      \
    __asm__ volatile("mma.sync.aligned.m16n8k16.row.col.f32." TEXT(DTYPE) "." TEXT(DTYPE) ".f32 " \
                     "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                      \
                     : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                     \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[(side) * 2]), "r"(b[(side) * 2 + 1]))

#endif

// ---- Products by four warps, on compute capability 9.0 only ----
//
// The driver compiles OpenCL C for sm_90, and `wgmma` needs sm_90a. So these instructions are emitted as PTX comments;
// the host reads the PTX back, removes the marks, retargets it and loads it as a binary.

#define SM90A "//sm_90a "

#define BIND_4(four) "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])
#define BIND_16(acc, i) BIND_4(acc[i]), BIND_4(acc[i + 1]), BIND_4(acc[i + 2]), BIND_4(acc[i + 3])
#define BIND_64(acc, i) BIND_16(acc, i), BIND_16(acc, i + 4), BIND_16(acc, i + 8), BIND_16(acc, i + 12)
#define FIRST_64                                                       \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,"           \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31," \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SECOND_64                                                                  \
    "%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,"             \
    "%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,"             \
    "%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111," \
    "%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#if TILE_N == 256
#define BIND_ACC(acc) BIND_64(acc, 0), BIND_64(acc, 16)
#define WGMMA_OPERANDS "{" FIRST_64 "," SECOND_64 "}, %128, %129"
#else
#define BIND_ACC(acc) BIND_64(acc, 0)
#define WGMMA_OPERANDS "{" FIRST_64 "}, %64, %65"
#endif
#define TRANSPOSED_0 "1"
#define TRANSPOSED_1 "0"

// 64 x TILE_N of `acc` += 64 x 16 of a times 16 x TILE_N of b, both given by descriptors.
#define WGMMA(acc, a, b)                                                                               \
    __asm__ volatile(SM90A "wgmma.mma_async.sync.aligned.m64n" TEXT(TILE_N) "k16.f32." TEXT(DTYPE) "." \
                     TEXT(DTYPE) " " WGMMA_OPERANDS ", 1, 1, 1, " PASTE(TRANSPOSED_, A_ALONG_K) ", "   \
                     PASTE(TRANSPOSED_, B_ALONG_K) ";" : BIND_ACC(acc) : "l"(a), "l"(b))
#define PUBLISH_COPIES() __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory")
#define BEGIN_WGMMAS() __asm__ volatile(SM90A "wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT_WGMMAS() __asm__ volatile(SM90A "wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_EARLIER_WGMMAS() __asm__ volatile(SM90A "wgmma.wait_group.sync.aligned 1;" ::: "memory")
#define AWAIT_ALL_WGMMAS(acc) __asm__ volatile(SM90A "wgmma.wait_group.sync.aligned 0;" : BIND_ACC(acc) :: "memory")
