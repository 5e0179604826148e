// The loader that has an NVIDIA card copy tiles of ACROSS x TILE_K to local memory in the background, as they are.
// Needs a source, ptx.cl, and the multiply's `place_of_chunk`.
//
// ITEMS  work-items in the work-group, all of which take part.
// PIECE  the elements in a chunk of 16 bytes.
//
// A line is a contiguous run of the operand. Each starts at a multiple of 16 bytes; sizes are free. Whatever lies past
// an edge arrives as zeros.

// Starts to copy the tile at position `k`, of which `depth` positions exist. If it `is_whole`, no bound is tested.
INLINE void OF(copy_tile)(Address tile, const OF(Source)* source, int k, int depth, const bool is_whole) {
    const uint chunks = (ALONG_K ? TILE_K : ACROSS) / PIECE, lines_at_once = ITEMS / chunks;
    const uint line = (uint)get_local_id(0) / chunks, chunk = (uint)get_local_id(0) % chunks;
    const int lines = ALONG_K ? source->count : depth, length = ALONG_K ? depth : source->count;
    const int bytes = clamp(length - (int)chunk * PIECE, 0, PIECE) * (16 / PIECE);
    const Address to = tile + place_of_chunk(ALONG_K, ACROSS, line, chunk);
#if !IS_WINDOW
    const long line_stride = ALONG_K ? source->across_stride : source->k_stride;
    global const OF(Element)* from = OF(address)(source, 0, k) + (line * line_stride + chunk * PIECE);
#endif
    UNROLL for (uint i = 0; i < ACROSS * TILE_K / PIECE / ITEMS; i++) {
        // Every swizzle repeats within `lines_at_once` lines.
        const uint next = i * lines_at_once, step = place_of_chunk(ALONG_K, ACROSS, next, 0);
#if IS_WINDOW
        const int own = line + next, across = ALONG_K ? min(own, lines - 1) : chunk * PIECE;
        global const OF(Element)* from;
        const bool exists = is_whole | ((own < lines) & (bytes > 0));
        const bool inside = OF(find)(&from, source, across, k + (ALONG_K ? chunk * PIECE : own), exists);
        copy_up_to_16_bytes(to + step, from, inside ? 16 : 0);
#else
        if (is_whole) copy_16_bytes(to + step, from + next * line_stride);
        else copy_up_to_16_bytes(to + step, from + next * line_stride, (int)(line + next) < lines ? bytes : 0);
#endif
    }
}
