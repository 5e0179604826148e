// The loader that gives matrix units quantised weights. It takes their codes into registers, and dequantises tiles of
// ACROSS x TILE_K into local memory, rounded to DTYPE. Needs operand/quantized.cl, with a DECODED of 1.
//
// ITEMS  work-items in the work-group, all of which take part.
// Tile   the type of a tile's address, and `put_chunk` writes eight halves to it. The file before this one gives both.
//
// `fetch` and `stash` are as in halves.cl. A load is 16 weights of one column, which lie in one span. Neighbouring
// work-items take neighbouring columns, whose words lie side by side.

#define SIXTEENS (ACROSS * TILE_K / 16 / ITEMS)
// With an odd BITS, every second load starts in the middle of a word.
#define WORDS_IN_SIXTEEN ((BITS + 1) / 2)
#if SIXTEENS < 1 || TILE_K % SLICE != 0
#error "the work-items' loads must cover whole slices"
#endif

typedef struct {
    uint words[SIXTEENS][WORDS_IN_SIXTEEN];
    Factors factors[SIXTEENS];
    int depth;
} OF(Loader);

// Where this work-item's load number `i` lies in a tile: across in x, and along k in y.
INLINE uint2 OF(place_of_load)(const int i) {
    const uint item = get_local_id(0);
    if (ITEMS <= ACROSS) return (uint2)(item + i * ITEMS % ACROSS, i * ITEMS / ACROSS * 16);
    return (uint2)(item % ACROSS, (item / ACROSS * SIXTEENS + i) * 16);
}

// K is whole slices, so a tile's first slice always exists.
INLINE bool OF(exists)(uint k, int depth) { return TILE_K == SLICE || (int)(k / SLICE * SLICE) < depth; }

INLINE void OF(fetch)(OF(Loader)* loader, const OF(Operand)* operand, int k, int depth) {
    loader->depth = depth;
    UNROLL for (int i = 0; i < SIXTEENS; i++) {
        const uint2 place = OF(place_of_load)(i);
        const uint slice = (operand->k + k) / SLICE + (OF(exists)(place.y, depth) ? place.y / SLICE : 0);
        const uint in_slice = place.y % SLICE;
        const uint span = slice * SPANS + in_slice / SPAN;
        PackedRow packed_row;
        OF(find)(&packed_row, operand, min((int)place.x, operand->count - 1));
        UNROLL for (int word = 0; word < WORDS_IN_SIXTEEN; word++)
            loader->words[i][word] =
                read_word(operand->packed, &packed_row, slice * BITS + in_slice * BITS / 32 + word);
        read_factors(&loader->factors[i], operand->packed, &packed_row, span / (BLOCK / SPAN), span);
    }
}

// Weights `k` to `k + 3` of a slice, as halves.
INLINE uint2 OF(four_halves)(const Slice* slice, const int k) {
    const float4 four = (float4)(weight(slice, k), weight(slice, k + 1), weight(slice, k + 2), weight(slice, k + 3));
#ifdef ROUND_ACC
    return as_uint2(ROUND_ACC(four));
#else
    return as_uint2(PACK(DTYPE, 4, four));
#endif
}

INLINE void OF(stash)(const OF(Loader)* loader, Tile tile) {
    UNROLL for (int i = 0; i < SIXTEENS; i++) {
        // The load becomes the first half of a slice.
        const uint2 place = OF(place_of_load)(i);
        const bool starts_in_word = BITS % 2 == 1 && place.y % SLICE != 0;
        Slice slice;
        UNROLL for (int word = 0; word < BITS; word++) {
            const uint own = word < WORDS_IN_SIXTEEN ? loader->words[i][word % WORDS_IN_SIXTEEN] : 0;
            const uint next = word + 1 < WORDS_IN_SIXTEEN ? loader->words[i][(word + 1) % WORDS_IN_SIXTEEN] : 0;
            slice.words[word] = starts_in_word ? own >> 16 | next << 16 : own;
        }
        set_span(&slice, 0, &loader->factors[i]);
        if (!OF(exists)(place.y, loader->depth)) slice.scales[0] = slice.offsets[0] = 0.0f;
        UNROLL for (int k = 0; k < 16; k += 8)
            put_chunk(tile, place.x, place.y + k, (uint4)(OF(four_halves)(&slice, k), OF(four_halves)(&slice, k + 4)));
    }
}
