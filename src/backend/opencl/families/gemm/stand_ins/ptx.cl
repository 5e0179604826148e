// Portable stand-ins for ptx.cl, which follow the layouts in the PTX manual. They let a CPU test the indexing of the
// tensor-core kernels. Copies and products finish at once here, so a missing wait goes unnoticed.

// Barriers stand for the exchanges between lanes, and unrolling them all would take PoCL minutes.
#undef UNROLL
#define UNROLL ROLLED

// The functions are inlined because PoCL loses private arrays that a call is given between barriers.

typedef ulong Address;
#define ADDRESS(pointer) ((Address)(size_t)(pointer))
#define POINTER(address) ((local uchar*)(size_t)(address))

// Lanes exchange their registers in the spare room behind the ring of `mma.cl`, which the calling function's `warp`
// has.
#undef SPARE_BYTES
#define SPARE_BYTES (ITEMS * 64)
#ifndef SPARE_MEMORY
#define SPARE_MEMORY (warp->ring + STAGES * (TILE_M + TILE_N) * 64)
#endif

// The real instruction faults on a misaligned address. Here that makes NaNs.
INLINE void copy_up_to_16_bytes(Address to, global const void* from, int bytes) {
    const bool is_aligned = (to | (size_t)from) % 16 == 0;
    for (int i = 0; i < 16; i++) POINTER(to)[i] = !is_aligned ? 0xFF : i < bytes ? ((global const uchar*)from)[i] : 0;
}
#define copy_16_bytes(to, from) copy_up_to_16_bytes(to, from, 16)

INLINE void store_16_bytes(Address to, uint4 words) {
    vstore4(to % 16 == 0 ? words : (uint4)0xFFFFFFFFu, 0, (local uint*)POINTER(to));
}

#define COMMIT_COPIES()
#define AWAIT_COPIES(still_pending)
#define PUBLISH_COPIES()
#define BEGIN_WGMMAS()
#define COMMIT_WGMMAS()
#define AWAIT_EARLIER_WGMMAS()
#define AWAIT_ALL_WGMMAS(acc)

#ifndef ITEM
#define ITEM get_local_id(0)
#define LANE (ITEM % 32)
#endif
#define OF_LANE(lane) offers[ITEM - LANE + (lane)]
// Where sum number e of a 16 x 8 fragment lies.
#define ACC_ROW(e) (LANE / 4 + (e) / 2 * 8)
#define ACC_COLUMN(e) (LANE % 4 * 2 + (e) % 2)

#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
// Each lane offers its registers, and `take` then reads the other lanes'.
#define EXCHANGE(offer, take) \
    { local ulong(*offers)[8] = (local ulong(*)[8])SPARE_MEMORY; offer; BARRIER; take; BARRIER; }

#if ACC_BYTES == 8

INLINE void multiply_offers(double sum[4], local ulong offers[][8]) {
    for (int e = 0; e < 4; e++)
        for (int k = 0; k < 4; k++)
            sum[e] += as_double(OF_LANE(ACC_ROW(e) % 8 * 4 + k)[ACC_ROW(e) / 8]) *
                      as_double(OF_LANE(ACC_COLUMN(e) * 4 + k)[2]);
}
#define MMA(sum, a, b, side) \
    EXCHANGE(vstore3(as_ulong3((double3)(a[0], a[1], b[side])), 0, offers[ITEM]), multiply_offers(sum, offers))

#else

INLINE float widen(ushort bits) { return UNPACK(DTYPE, 1, bits); }

INLINE void load_matrices(uint to[4], local ulong offers[][8], bool transposed) {
    for (int matrix = 0; matrix < 4; matrix++) {
        to[matrix] = 0;
        for (int side = 0; side < 2; side++) {
            const int one = LANE / 4;
            const int other = LANE % 4 * 2 + side;
            local const ushort* row = (local const ushort*)POINTER(OF_LANE(matrix * 8 + (transposed ? other : one))[0]);
            to[matrix] |= (uint)row[transposed ? one : other] << 16 * side;
        }
    }
}
#define LOAD_MATRICES(to, address) \
    do EXCHANGE(offers[ITEM][0] = address, load_matrices(to, offers, false)) while (0)
#define LOAD_MATRICES_TRANSPOSED(to, address) \
    do EXCHANGE(offers[ITEM][0] = address, load_matrices(to, offers, true)) while (0)

INLINE void multiply_offers(float sum[4], local ulong offers[][8]) {
    for (int e = 0; e < 4; e++)
        for (int k = 0; k < 16; k++) {
            const uint left = OF_LANE(ACC_ROW(e) % 8 * 4 + k % 8 / 2)[ACC_ROW(e) / 8 + k / 8 * 2];
            const uint right = OF_LANE(ACC_COLUMN(e) * 4 + k % 8 / 2)[4 + k / 8];
            sum[e] += widen(left >> k % 2 * 16) * widen(right >> k % 2 * 16);
        }
}
#define MMA(sum, a, b, side)                                                                                   \
    EXCHANGE(vstore8((ulong8)(a[0], a[1], a[2], a[3], b[(side) * 2], b[(side) * 2 + 1], 0, 0), 0, offers[ITEM]), \
             multiply_offers(sum, offers))

#ifdef TILE_N

// Row x of a, or column x of b, at position k, in the 128-byte swizzle.
INLINE float described(local const uchar* ring, ulong descriptor, bool along_k, int x, int k) {
    const uint start = (descriptor & 0x3FFF) << 4;
    const uint leading = (descriptor >> 16 & 0x3FFF) << 4;
    const uint stride = (descriptor >> 32 & 0x3FFF) << 4;
    const uint plain = start + (along_k ? x / 8 * stride + x % 8 * 128 + k * 2
                                        : x / 64 * leading + k / 8 * stride + k % 8 * 128 + x % 64 * 2);
    const uint swizzled = plain ^ (plain >> 7 & 7) << 4;
    return descriptor >> 62 == 1 ? widen(*(local const ushort*)(ring + (swizzled - ADDRESS(ring) & 0x3FFFF))) : NAN;
}

INLINE void multiply_described(float sum[][4], local const uchar* ring, ulong a, ulong b) {
    for (int e = 0; e < 4; e++)
        for (int k = 0; k < 16; k++) {
            const float left = described(ring, a, A_ALONG_K, ITEM / 32 % 4 * 16 + ACC_ROW(e), k);
            for (int j = 0; j < TILE_N / 8; j++)
                sum[j][e] += left * described(ring, b, B_ALONG_K, j * 8 + ACC_COLUMN(e), k);
        }
}
#define WGMMA(acc, a, b) multiply_described(acc, warp->ring, a, b)

#endif

#endif
