// The two products of a multiply on matrix units. It follows the file of one unit, which gives:
//
// Fragment        a lane's share of 16 elements of each held line, or of their weights for 16 streamed lines.
// read_fragment   takes the former from global memory, and `weights_fragment` makes the latter of scores.
// BLOCKS_IN_16    the Blocks that a lane has of the results for 16 streamed lines, or for 16 columns.
// add_lines       adds to those Blocks a Fragment's dot products with 16 lines of a tile, at 16 of their elements.
// add_columns     adds to them a Fragment times 16 lines of a tile, in 16 of their columns.
//
// KEEP_ORDER stops a compiler from reading a whole tile into registers before it multiplies.

typedef struct {
    Fragment fragments[DIM / 16];
    global const Element* first;
    int stride;
    int count;
    int length;
} Held;

typedef struct {
    Fragment fragments[TILE / 16];
} Weights;

INLINE void hold(Held* held, const Lines* lines, const bool keeps) {
    held->first = lines->first;
    held->stride = lines->stride;
    held->count = lines->count;
    held->length = lines->length;
    UNROLL for (int step = 0; step < DIM / 16; step++)
        if (keeps) held->fragments[step] = read_fragment(lines, 16 * step);
}

INLINE void add_step(Block* scores, Fragment fragment, local uint* slot, int step, local uint* exchange) {
    UNROLL for (int j = 0; j < TILE / 16; j++)
        add_lines(scores + j * BLOCKS_IN_16, fragment, slot, 16 * j, 16 * step, exchange);
}

INLINE void dots(Block* scores, const Held* held, const bool keeps, local uint* slot, local uint* exchange) {
    const Lines lines = {held->first, held->stride, held->count, held->length};
    UNROLL for (int i = 0; i < SCORES / BLOCK; i++) scores[i] = 0.0f;
    if (keeps) {
        UNROLL for (int step = 0; step < DIM / 16; step++) {
            add_step(scores, held->fragments[step], slot, step, exchange);
            if (step % 2 == 1) KEEP_ORDER();
        }
    } else {
        // Unrolled, it would let the compiler keep the fragments after all, and spill.
        ROLLED for (int step = 0; step < DIM / 16; step += 2)
            UNROLL for (int i = 0; i < 2; i++)
                add_step(scores, read_fragment(&lines, 16 * (step + i)), slot, step + i, exchange);
    }
}

INLINE void put_weights(Weights* weights, const Block* scores, local uint* exchange) {
    UNROLL for (int j = 0; j < TILE / 16; j++)
        weights->fragments[j] = weights_fragment(scores + j * BLOCKS_IN_16, exchange);
}

INLINE void add_weighted(Block* results, const Weights* weights, local uint* slot, local uint* exchange) {
    UNROLL for (int step = 0; step < COLUMNS / 16; step++) {
        UNROLL for (int j = 0; j < TILE / 16; j++)
            add_columns(results + step * BLOCKS_IN_16, weights->fragments[j], slot, 16 * j, 16 * step, exchange);
        if (step % 2 == 1) KEEP_ORDER();
    }
}
