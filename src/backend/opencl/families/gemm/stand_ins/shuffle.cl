// A portable stand-in for the exchange of a register between two lanes. It follows one of the other stand-ins.
INLINE uint exchange_words(local uint* words, uint value, int mask) {
    words[get_local_id(0)] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint other = words[get_local_id(0) ^ mask];
    barrier(CLK_LOCAL_MEM_FENCE);
    return other;
}
#define shuffle_xor(value, mask) exchange_words((local uint*)SPARE_MEMORY, value, mask)
