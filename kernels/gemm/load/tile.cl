// The loader for a GPU's ordinary units. It takes tiles of ACROSS x TILE_K into local memory, by way of registers, and
// converts them to ACC. Needs an operand.
//
// ITEMS   work-items in the work-group, all of which take part.
// PIECE   1 or 4.
// OFFSET  int, or long if one tile spans 2^31 elements.
//
// `fetch_first` and `fetch_next` read a tile from global memory into registers. `stash` later writes it to local
// memory, so that arithmetic can hide the wait. In local memory k is outermost, and its positions are OF(PITCH) apart.
//
// Only `fetch_first` tests bounds, so the tile that k does not fill comes first. Rows of a or columns of b past the
// edge repeat the last one.

#define LOADS (ACROSS * TILE_K / PIECE / ITEMS)
#define PIECES_IN_LINE ((ALONG_K ? TILE_K : ACROSS) / PIECE)
#if LOADS < 1 || ITEMS % PIECES_IN_LINE != 0
#error "the work-items' loads must cover each tile exactly"
#endif

// The padding keeps the stores of a tile that was read along k out of each other's banks.
enum { OF(PITCH) = ACROSS + 4 * ALONG_K };

typedef struct {
#if IS_QUANTIZED
    const OF(Operand)* operand;
    int k;
    PackedFour fetched[LOADS];
#elif IS_WINDOW
    const OF(Operand)* operand;
    int next_k;
    uint padding; // a bit for each load that is stashed as zeros
    VECTOR(STORED(OPERAND_DTYPE), PIECE) fetched[LOADS];
#else
    global const OF(Element)* from;
    long step;
    OFFSET offsets[LOADS];
    VECTOR(STORED(OPERAND_DTYPE), PIECE) fetched[LOADS];
#endif
} OF(Loader);

// Where this work-item's load number `i` lies in a tile: across in x, and along k in y.
INLINE int2 OF(place_of_load)(int i) {
    const uint item = get_local_id(0);
    const int line = item / PIECES_IN_LINE + i * (ITEMS / PIECES_IN_LINE);
    const int in_line = item % PIECES_IN_LINE * PIECE;
    return ALONG_K ? (int2)(line, in_line) : (int2)(in_line, line);
}

#if IS_WINDOW

INLINE void OF(fetch)(OF(Loader)* loader, int depth) {
    loader->padding = 0;
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        const int across = min(place.x, loader->operand->count - (ALONG_K ? 1 : PIECE));
        global const OF(Element)* from;
        const bool inside = OF(find)(&from, loader->operand, across, loader->next_k + place.y, place.y < depth);
        loader->padding |= (uint)!inside << i;
        loader->fetched[i] = READ_PIECE(STORED(OPERAND_DTYPE), PIECE, from);
    }
    loader->next_k += depth;
}

INLINE void OF(fetch_first)(OF(Loader)* loader, const OF(Operand)* operand, int depth, bool has_more) {
    loader->operand = operand;
    loader->next_k = 0;
    OF(fetch)(loader, depth);
}

INLINE void OF(fetch_next)(OF(Loader)* loader, bool has_more) { OF(fetch)(loader, has_more ? TILE_K : 0); }

#elif IS_QUANTIZED

INLINE void OF(fetch_next)(OF(Loader)* loader, bool has_more) {
    if (has_more) loader->k += TILE_K;
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        const int across = min(place.x, loader->operand->count - 1);
        OF(fetch_four)(&loader->fetched[i], loader->operand, across, loader->k + place.y);
    }
}

// K is whole slices of quantised weights, so no tile is partial.
INLINE void OF(fetch_first)(OF(Loader)* loader, const OF(Operand)* operand, int depth, bool has_more) {
    loader->operand = operand;
    loader->k = 0;
    OF(fetch_next)(loader, false);
}

#else

// Fetches the first `depth` positions of k, and zeros for the rest of a tile.
INLINE void OF(fetch_first)(OF(Loader)* loader, const OF(Operand)* operand, int depth, bool has_more) {
    UNROLL for (int i = 0; i < LOADS; i++) {
        const int2 place = OF(place_of_load)(i);
        const int across = min(place.x, operand->count - (ALONG_K ? 1 : PIECE));
        const OFFSET offset = across * (OFFSET)operand->across_stride + place.y * (OFFSET)operand->k_stride;
        loader->offsets[i] = has_more ? offset : 0;
        loader->fetched[i] = 0;
        if (place.y < depth) loader->fetched[i] = READ_PIECE(STORED(OPERAND_DTYPE), PIECE, operand->corner + offset);
    }
    loader->from = OF(address)(operand, 0, has_more ? depth - TILE_K : 0);
    loader->step = TILE_K * operand->k_stride;
}

// Fetches the next tile. With no more, it reads what it has read before: a test would make compilers fetch late.
INLINE void OF(fetch_next)(OF(Loader)* loader, bool has_more) {
    if (has_more) loader->from += loader->step;
    UNROLL for (int i = 0; i < LOADS; i++)
        loader->fetched[i] = READ_PIECE(STORED(OPERAND_DTYPE), PIECE, loader->from + loader->offsets[i]);
}

#endif

INLINE void OF(stash)(const OF(Loader)* loader, local ACC* tile) {
    // NVIDIA's compiler leaves a `for` loop rolled here, and so keeps the loader in private memory.
    int i = 0;
    UNROLLED_DO {
        const int2 place = OF(place_of_load)(i);
        local ACC* to = tile + place.y * OF(PITCH) + place.x;
#if IS_QUANTIZED
        const float4 piece = four_weights(&loader->fetched[i], loader->k + place.y);
#else
        ACC_VECTOR(PIECE) piece = TO_ACC(OPERAND_DTYPE, PIECE, loader->fetched[i]);
#endif
#if IS_WINDOW
        if (loader->padding & 1u << i) piece = 0;
#endif
#if ALONG_K
        UNROLL for (int k = 0; k < PIECE; k++) to[k * OF(PITCH)] = PART(PIECE, piece, k);
#else
        *(local ACC_VECTOR(PIECE)*)to = piece;
#endif
    } while (++i < LOADS);
}
