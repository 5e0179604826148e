// The loader for NVIDIA's tensor cores: `cp.async` copies tiles of ACROSS x TILE_K to local memory in the background,
// with no conversion. Needs an operand, ptx.cl, and the multiply's `place_of_chunk`.
//
// ITEMS  work-items in the work-group, all of which take part.
// PIECE  the elements in a chunk of 16 bytes.
//
// Each line of the operand starts at a multiple of 16 bytes, and may have any length. Whatever lies past an edge
// arrives as zeros.

#if IS_QUANTIZED

// For dequantizing.cl, which takes this loader's place.
typedef Address Tile;
INLINE void put_chunk(Tile tile, uint across, uint k, uint4 chunk) {
    store_16_bytes(tile + place_of_chunk(true, ACROSS, across, k / 8), chunk);
}

#else

// Starts to copy the tile at position `k`, of which `depth` positions exist. If it `is_whole`, no bound is tested.
INLINE void OF(copy_tile)(Address tile, const OF(Operand)* operand, int k, int depth, const bool is_whole) {
    // A work-item copies the same chunk of several lines.
    const uint chunks = (ALONG_K ? TILE_K : ACROSS) / PIECE;
    const uint lines_at_once = ITEMS / chunks;
    const uint line = (uint)get_local_id(0) / chunks;
    const uint chunk = (uint)get_local_id(0) % chunks;
    const int lines = ALONG_K ? operand->count : depth;
    const int length = ALONG_K ? depth : operand->count;
    const int bytes = clamp(length - (int)chunk * PIECE, 0, PIECE) * (16 / PIECE);
    const Address to = tile + place_of_chunk(ALONG_K, ACROSS, line, chunk);
#if !IS_WINDOW
    const long line_stride = ALONG_K ? operand->across_stride : operand->k_stride;
    global const OF(Element)* from = OF(address)(operand, 0, k) + (line * line_stride + chunk * PIECE);
#endif
    UNROLL for (uint i = 0; i < ACROSS * TILE_K / PIECE / ITEMS; i++) {
        // Every swizzle repeats within `lines_at_once` lines.
        const uint next = i * lines_at_once;
        const uint step = place_of_chunk(ALONG_K, ACROSS, next, 0);
#if IS_WINDOW
        const int own_line = line + next;
        const int across = ALONG_K ? min(own_line, lines - 1) : chunk * PIECE;
        global const OF(Element)* from;
        const bool exists = is_whole | ((own_line < lines) & (bytes > 0));
        const bool inside = OF(find)(&from, operand, across, k + (ALONG_K ? chunk * PIECE : own_line), exists);
        copy_up_to_16_bytes(to + step, from, inside ? 16 : 0);
#else
        if (is_whole) copy_16_bytes(to + step, from + next * line_stride);
        else copy_up_to_16_bytes(to + step, from + next * line_stride, (int)(line + next) < lines ? bytes : 0);
#endif
    }
}

#endif
