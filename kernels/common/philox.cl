// Philox4x32-10, the twin of src/ops/philox.rs.
//
// PHILOX_WIDTH  The blocks that a work-item computes at once. It is WIDTH unless it is defined.

#ifndef PHILOX_WIDTH
#define PHILOX_WIDTH WIDTH
#endif
#define PHILOX(type) VECTOR(type, PHILOX_WIDTH)

// The first or the second 64 bits of the block with the counter (position, stream) and the key `seed`.
INLINE PHILOX(ulong) random_word(PHILOX(ulong) position, PHILOX(ulong) stream, PHILOX(ulong) seed, bool second) {
    PHILOX(uint) a = CONVERT(uint, PHILOX_WIDTH, position);
    PHILOX(uint) b = CONVERT(uint, PHILOX_WIDTH, position >> 32);
    PHILOX(uint) c = CONVERT(uint, PHILOX_WIDTH, stream);
    PHILOX(uint) d = CONVERT(uint, PHILOX_WIDTH, stream >> 32);
    PHILOX(uint) low_key = CONVERT(uint, PHILOX_WIDTH, seed);
    PHILOX(uint) high_key = CONVERT(uint, PHILOX_WIDTH, seed >> 32);
    UNROLL for (int round_number = 0; round_number < 10; round_number++) {
        const PHILOX(ulong) left = CONVERT(ulong, PHILOX_WIDTH, a) * 0xD2511F53UL;
        const PHILOX(ulong) right = CONVERT(ulong, PHILOX_WIDTH, c) * 0xCD9E8D57UL;
        a = CONVERT(uint, PHILOX_WIDTH, right >> 32) ^ b ^ low_key;
        c = CONVERT(uint, PHILOX_WIDTH, left >> 32) ^ d ^ high_key;
        b = CONVERT(uint, PHILOX_WIDTH, right);
        d = CONVERT(uint, PHILOX_WIDTH, left);
        low_key += 0x9E3779B9u;
        high_key += 0xBB67AE85u;
    }
    if (second) return CONVERT(ulong, PHILOX_WIDTH, c) << 32 | CONVERT(ulong, PHILOX_WIDTH, d);
    return CONVERT(ulong, PHILOX_WIDTH, a) << 32 | CONVERT(ulong, PHILOX_WIDTH, b);
}
