// What the tensor-core kernels share: filling a ring of tiles in local memory, and storing their sums. Prepend ptx.cl.
//
// TILE_M, TILE_N        the block of the result that a work-group owns.
// TILE_K                positions of k in one stage of the ring.
// STAGES                stages in the ring.
// ITEMS                 work-items in a work-group.
// A_ALONG_K, B_ALONG_K  1 if the operand is contiguous along k, 0 if along m or n. Such a contiguous run is a line.
//
// Every line starts at a multiple of 16 bytes; sizes are free. Whatever lies past an edge arrives as zeros.

#define ELEMENT_BYTES (SUM_BYTES == 8 ? 8 : 2)
#define CHUNK (16 / ELEMENT_BYTES) // elements in one copy
#define A_BYTES (TILE_M * TILE_K * ELEMENT_BYTES)
#define STAGE_BYTES (A_BYTES + TILE_N * TILE_K * ELEMENT_BYTES)

// Each kernel says where a chunk of a line lies in a tile that is `across` rows of a, or columns of b, wide.
INLINE uint place(const bool along_k, const int across, uint line, uint chunk);

// Starts to copy one tile, of which `count` rows or columns and `depth` positions of k exist.
INLINE void copy_tile(Address tile, global const Element* from, long line_stride, const bool along_k, const int across,
                      int count, int depth, const bool is_whole) {
    const uint chunks = (along_k ? TILE_K : across) / CHUNK, lines_at_once = ITEMS / chunks;
    const uint line = (uint)get_local_id(0) / chunks, chunk = (uint)get_local_id(0) % chunks;
    const int bytes = clamp((along_k ? depth : count) - (int)chunk * CHUNK, 0, CHUNK) * ELEMENT_BYTES;
    const Address to = tile + place(along_k, across, line, chunk);
    from += line * line_stride + chunk * CHUNK;
    UNROLL for (uint i = 0; i < (TILE_M > TILE_N ? TILE_M : TILE_N) * TILE_K / CHUNK / ITEMS; i++)
        if (i < across * TILE_K / CHUNK / ITEMS) {
            // Every swizzle repeats within `lines_at_once` lines.
            const uint next = i * lines_at_once, step = place(along_k, across, next, 0);
            if (is_whole) copy_16_bytes(to + step, from + next * line_stride);
            else copy_up_to_16_bytes(to + step, from + next * line_stride,
                                     (int)(line + next) < (along_k ? count : depth) ? bytes : 0);
        }
}

// Starts to copy the tiles at position k0 into a stage. Past the end of k that is an empty group of copies.
INLINE void copy_tiles(Address stage, global const Element* a, global const Element* b, const Product p,
                       const Block own, int k0) {
    const long a_lines = A_ALONG_K ? p.a.row : p.a.column, b_lines = B_ALONG_K ? p.b.column : p.b.row;
    const int depth = (int)own.depth - k0;
    a += A_ALONG_K ? k0 : k0 * a_lines;
    b += B_ALONG_K ? k0 : k0 * b_lines;
    if (depth >= TILE_K && own.rows == TILE_M && own.columns == TILE_N) {
        copy_tile(stage, a, a_lines, A_ALONG_K, TILE_M, TILE_M, TILE_K, true);
        copy_tile(stage + A_BYTES, b, b_lines, B_ALONG_K, TILE_N, TILE_N, TILE_K, true);
    } else if (depth > 0) {
        copy_tile(stage, a, a_lines, A_ALONG_K, TILE_M, own.rows, depth, false);
        copy_tile(stage + A_BYTES, b, b_lines, B_ALONG_K, TILE_N, own.columns, depth, false);
    }
    COMMIT_COPIES();
}

// A patch is 16 rows of PATCH_COLUMNS sums that one warp holds, as 16 x 8 fragments side by side. In each fragment
// lane i has columns i % 4 * 2 and the next, of rows i / 4 and i / 4 + 8.
#define PATCH_PITCH (PATCH_COLUMNS + 8) // free of bank conflicts
#define PATCH_PIECES (16 * PATCH_COLUMNS / 4 / 32)

// Stores each warp's patch. It passes through the ring, so that neighbouring lanes write neighbouring results.
INLINE void finish_patch(const Target to, const Block own, local uchar* ring, SUM fragments[][4], int row, int column) {
    const uint lane = (uint)get_local_id(0) % 32, warp = (uint)get_local_id(0) / 32;
    local SUM* patch = (local SUM*)ring + warp * 16 * PATCH_PITCH;
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int j = 0; j < PATCH_COLUMNS / 8; j++) UNROLL for (int h = 0; h < 2; h++)
        *(local SUMS(2)*)(patch + (lane / 4 + h * 8) * PATCH_PITCH + j * 8 + lane % 4 * 2) =
            (SUMS(2))(fragments[j][2 * h], fragments[j][2 * h + 1]);
    barrier(CLK_LOCAL_MEM_FENCE);

    if (to.in_fours) {
#define PIECE_ROW (int)(lane / (PATCH_COLUMNS / 4) + i * (128 / PATCH_COLUMNS))
#define PIECE_COLUMN (int)(lane % (PATCH_COLUMNS / 4) * 4)
        SUMS(4) pieces[PATCH_PIECES];
        UNROLL for (int i = 0; i < PATCH_PIECES; i++)
            pieces[i] = *(local SUMS(4)*)(patch + PIECE_ROW * PATCH_PITCH + PIECE_COLUMN);
        FINISH_FOURS(to, own, PATCH_PIECES, pieces[i], row + PIECE_ROW, column + PIECE_COLUMN, ROUND_SUMS)
    } else {
        ROLLED for (uint i = lane; i < 16 * PATCH_COLUMNS; i += 32) {
            const int down = i / PATCH_COLUMNS, across = i % PATCH_COLUMNS;
            if (row + down < own.rows && column + across < own.columns)
                finish(to, row + down, column + across, patch[down * PATCH_PITCH + across]);
        }
    }
}

#if ITEMS / 32 * 16 * PATCH_PITCH * SUM_BYTES > STAGES * STAGE_BYTES
#error "the warps' patches must fit in the ring"
#endif
