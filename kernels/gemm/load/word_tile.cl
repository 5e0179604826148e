// Where a tile of ACROSS x TILE_K halves lies in local memory, for multiply/wave.cl. Needs an operand.
//
// BY_POSITION  1 if lanes take different positions of k (`pairs`), 0 if different rows of a or columns of b (`chunk`).
// IN_PAIRS     1 if each pair of positions of k has a line of its own. It must be 1 if BY_POSITION, or if not ALONG_K.

// A word holds a pair of positions of k, and a chunk is four pairs. Its words are neighbours where they can be both
// stored and read that way. Otherwise each pair has a line of its own, which goes across.
#define PAIR_PITCH (ACROSS + 4 * BY_POSITION)
#define CHUNK_PITCH (4 * PAIR_PITCH + 4 * BY_POSITION)
enum { OF(TILE_WORDS) = TILE_K / 8 * CHUNK_PITCH };

// The word that holds position `k`, which is even. Padding or an XOR puts the chunks that are wanted together in
// different banks. AMD gets the XOR, because two work-groups just fit in its 64 KiB.
INLINE uint OF(word_of)(uint across, uint k) {
    const uint chunk = k / 8;
    const uint pair = k % 8 / 2;
    if (IN_PAIRS) return chunk * CHUNK_PITCH + pair * PAIR_PITCH + (BY_POSITION ? across : across ^ chunk % 2 * 16);
    return chunk * CHUNK_PITCH + (across ^ (chunk % 4 * 2 + chunk / 4)) * 4 + pair;
}

#if BY_POSITION
// Positions `k` and `k + 1` of eight rows or columns, from a multiple of eight on.
INLINE uint8 OF(pairs)(local const uint* tile, uint first, uint k) {
    local const uint4* from = (local const uint4*)(tile + OF(word_of)(first, k));
    return (uint8)(from[0], from[1]);
}
#else
// Eight positions of k of the row or column `first + across`. Both `k` and `first` are multiples of eight.
INLINE uint4 OF(chunk)(local const uint* tile, uint first, uint across, uint k) {
    if (!IN_PAIRS) return *(local const uint4*)(tile + OF(word_of)(across, k) + 4 * first);
    local const uint* from = tile + OF(word_of)(first + across, k);
    return (uint4)(from[0], from[PAIR_PITCH], from[2 * PAIR_PITCH], from[3 * PAIR_PITCH]);
}
#endif

#if IS_QUANTIZED
// For dequantizing.cl.
typedef local uint* Tile;
INLINE void put_chunk(Tile tile, uint across, uint k, uint4 chunk) {
    *(local uint4*)(tile + OF(word_of)(across, k)) = chunk;
}
#endif
