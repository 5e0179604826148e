// The loader that takes tiles of ACROSS x TILE_K halves into local memory as they are, by way of registers, for AMD's
// and Intel's matrix units. Needs strided.cl.
//
// ITEMS     work-items in the work-group, all of which take part.
// IN_PAIRS  how a tile lies in local memory. 0: the eight positions of k in a chunk are neighbours, so that one read
//           gives them all. 1: only the two in a word are, and then come the other rows of a or columns of b. An
//           operand that is not read along k needs 1.
// OFFSET    int, or long if one tile spans 2^31 elements.
//
// The operand consists of aligned pieces of eight, of which a line's last is filled up with zeros. A tile is fetched,
// and stashed later, so that arithmetic can hide the wait. No fetch branches: past the edge it reads a piece that
// exists, and what lies past the end of k is stashed as zeros.

#define LOADS (ACROSS * TILE_K / 8 / ITEMS)
#define PIECES_IN_LINE ((ALONG_K ? TILE_K : ACROSS) / 8)
#if LOADS < 2 || LOADS % 2 != 0 || ITEMS % PIECES_IN_LINE != 0
#error "the work-items' loads must cover each tile exactly, two at a time"
#endif

// In words. The padding puts neighbouring chunks in different banks.
#define PAIR_PITCH (ACROSS + 4)
#define CHUNK_PITCH (IN_PAIRS ? 4 * PAIR_PITCH + 4 * ALONG_K : 4 * ACROSS)
enum { OF(TILE_WORDS) = TILE_K / 8 * CHUNK_PITCH };

// The word that holds position `k`, which is even. Whole chunks are XOR-swizzled instead of padded, which frees both
// the stores (along k) and the reads (across) of bank conflicts.
INLINE uint OF(word_of)(uint across, uint k) {
    const uint chunk = k / 8, pair = k % 8 / 2;
    if (IN_PAIRS) return chunk * CHUNK_PITCH + pair * PAIR_PITCH + across;
    return chunk * CHUNK_PITCH + (across ^ (chunk % 4 * 2 + chunk / 4)) * 4 + pair;
}

// Eight positions of k, from a multiple of eight on, of the row or column `first + across`. `first` is a multiple of
// eight too, and becomes the instruction's constant offset.
INLINE uint4 OF(chunk)(local const uint* tile, uint first, uint across, uint k) {
    local const uint* from = tile + OF(word_of)(across, k) + first * (IN_PAIRS ? 1 : 4);
    if (IN_PAIRS) return (uint4)(from[0], from[PAIR_PITCH], from[2 * PAIR_PITCH], from[3 * PAIR_PITCH]);
    return *(local const uint4*)from;
}

#if IN_PAIRS
// Positions `k` and `k + 1` of eight rows or columns, from a multiple of eight on.
INLINE uint8 OF(pairs)(local const uint* tile, uint first, uint k) {
    local const uint4* from = (local const uint4*)(tile + OF(word_of)(first, k));
    return (uint8)(from[0], from[1]);
}
#endif

typedef struct {
    uint4 fetched[LOADS];
    int depth;
} OF(Loader);

// Where this work-item's load number `i` lies in a tile: across in x, and along k in y. Across, loads come in twos
// from neighbouring lines, which make pairs.
INLINE int2 OF(place_of_load)(int i) {
    const uint item = get_local_id(0), lines_at_once = ITEMS / PIECES_IN_LINE;
    const int line = item / PIECES_IN_LINE, in_line = item % PIECES_IN_LINE * 8;
    return ALONG_K ? (int2)(line + i * lines_at_once, in_line) : (int2)(in_line, 2 * (line + i / 2 * lines_at_once) + i % 2);
}

// Fetches the tile at position `k`, of which `depth` positions exist: at least one.
INLINE void OF(fetch)(OF(Loader)* loader, const OF(Source)* source, int k, int depth) {
    global const OF(Element)* from = OF(address)(source, 0, k);
    const int last = ALONG_K ? source->count - 1 : (source->count - 1) & ~7;
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        const OFFSET along = place.y * (OFFSET)source->k_stride;
        const OFFSET offset = min(place.x, last) * (OFFSET)source->across_stride + (place.y < depth ? along : 0);
        loader->fetched[i] = *(global const uint4*)(from + offset);
    }
    loader->depth = depth;
}

INLINE uint4 OF(fetched_or_zeros)(const OF(Loader)* loader, const int i) {
    const uint4 piece = loader->fetched[i];
    return OF(place_of_load)(i).y < loader->depth ? piece : (uint4)0;
}

INLINE void OF(stash)(const OF(Loader)* loader, local uint* tile) {
    UNROLL for (int i = 0; i < LOADS; i += ALONG_K ? 1 : 2) {
        const int2 place = OF(place_of_load)(i);
        local uint* to = tile + OF(word_of)(place.x, place.y);
        const uint4 piece = OF(fetched_or_zeros)(loader, i);
#if !ALONG_K
        const uint4 next = OF(fetched_or_zeros)(loader, i + 1);
        const uint4 even = (piece & 0xFFFFu) | next << 16, odd = piece >> 16 | (next & 0xFFFF0000u);
        *(local uint4*)to = (uint4)(even.x, odd.x, even.y, odd.y);
        *(local uint4*)(to + 4) = (uint4)(even.z, odd.z, even.w, odd.w);
#elif IN_PAIRS
        UNROLL for (int pair = 0; pair < 4; pair++) to[pair * PAIR_PITCH] = PART(4, piece, pair);
#else
        *(local uint4*)to = piece;
#endif
    }
}
