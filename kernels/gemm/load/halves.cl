// The loader for AMD's and Intel's matrix units. It takes tiles of ACROSS x TILE_K halves into local memory, by way of
// registers and with no conversion. Needs word_tile.cl.
//
// ITEMS   work-items in the work-group, all of which take part.
// OFFSET  int, or long if one tile spans 2^31 elements.
//
// `fetch` reads a tile from global memory into registers, and `stash` later writes it to local memory, so that
// arithmetic can hide the wait. The operand consists of aligned pieces of eight, and the last of a line is padded with
// zeros. A fetch has no branch: past the edge it reads a piece that exists, and what lies past the end of k is stashed
// as zeros.

#define LOADS (ACROSS * TILE_K / 8 / ITEMS)
#define PIECES_IN_LINE ((ALONG_K ? TILE_K : ACROSS) / 8)
#if LOADS < 2 || LOADS % 2 != 0 || ITEMS % PIECES_IN_LINE != 0
#error "the work-items' loads must cover each tile exactly, two at a time"
#endif

typedef struct {
    uint4 fetched[LOADS];
#if IS_WINDOW
    uint padding; // a bit for each load that is stashed as zeros
#else
    int depth;
#endif
} OF(Loader);

// Where this work-item's load number `i` lies in a tile: across in x, and along k in y. Across, loads come in twos
// from neighbouring lines, which make pairs.
INLINE int2 OF(place_of_load)(int i) {
    const uint item = get_local_id(0);
    const uint lines_at_once = ITEMS / PIECES_IN_LINE;
    const int line = item / PIECES_IN_LINE;
    const int in_line = item % PIECES_IN_LINE * 8;
    if (ALONG_K) return (int2)(line + i * lines_at_once, in_line);
    return (int2)(in_line, 2 * (line + i / 2 * lines_at_once) + i % 2);
}

// Fetches the tile at position `k`, of which `depth` positions exist: at least one.
INLINE void OF(fetch)(OF(Loader)* loader, const OF(Operand)* operand, int k, int depth) {
    const int last = ALONG_K ? operand->count - 1 : (operand->count - 1) & ~7;
#if IS_WINDOW
    loader->padding = 0;
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        global const OF(Element)* from;
        loader->padding |= (uint)!OF(find)(&from, operand, min(place.x, last), k + place.y, place.y < depth) << i;
        loader->fetched[i] = *(global const uint4*)from;
    }
#else
    global const OF(Element)* from = OF(address)(operand, 0, k);
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        const OFFSET along = place.y * (OFFSET)operand->k_stride;
        const OFFSET offset = min(place.x, last) * (OFFSET)operand->across_stride + (place.y < depth ? along : 0);
        loader->fetched[i] = *(global const uint4*)(from + offset);
    }
    loader->depth = depth;
#endif
}

INLINE uint4 OF(fetched_or_zeros)(const OF(Loader)* loader, const int i) {
    const uint4 piece = loader->fetched[i];
#if IS_WINDOW
    return loader->padding & 1u << i ? (uint4)0 : piece;
#else
    return OF(place_of_load)(i).y < loader->depth ? piece : (uint4)0;
#endif
}

INLINE void OF(stash)(const OF(Loader)* loader, local uint* tile) {
    UNROLL for (int i = 0; i < LOADS; i += ALONG_K ? 1 : 2) {
        const int2 place = OF(place_of_load)(i);
        local uint* to = tile + OF(word_of)(place.x, place.y);
        const uint4 piece = OF(fetched_or_zeros)(loader, i);
#if !ALONG_K
        const uint4 next = OF(fetched_or_zeros)(loader, i + 1);
        const uint4 even = (piece & 0xFFFFu) | next << 16;
        const uint4 odd = piece >> 16 | (next & 0xFFFF0000u);
        *(local uint4*)to = (uint4)(even.x, odd.x, even.y, odd.y);
        *(local uint4*)(to + 4) = (uint4)(even.z, odd.z, even.w, odd.w);
#elif IN_PAIRS
        UNROLL for (int pair = 0; pair < 4; pair++) to[pair * PAIR_PITCH] = PART(4, piece, pair);
#else
        *(local uint4*)to = piece;
#endif
    }
}
