// Runs a fused expression over every element. It follows the host's `evaluate`, which loads, computes and stores up to
// WIDTH elements. An output may be an input. fused/space.cl explains the other parameters.
//
// GPU_STYLE      1: each work-item takes one vector of its group's tile. 0: a group is one work-item, which loops.
// CACHED_VALUES  A bit for each input whose values are cached.

#if CACHED
// Whether an input with cached values starts this row at another place than the row before, which makes them stale.
INLINE bool cache_is_stale(SPACE space, INDEX row) {
    bool moves = false;
    UNROLL_ON_GPU for (int operand = 0; operand < OPERANDS; operand++) {
        if (CACHED_VALUES >> operand & 1) moves |= row_start(space, operand, row) != row_start(space, operand, row - 1);
    }
    return moves;
}
#endif

#if GPU_STYLE
kernel TILED_KERNEL void map(SPACE_ARGUMENT, OPERAND_BUFFERS) {
    OPEN_TILED
    const Tile tile = own_tile(space);
    Row found;
    const INDEX row = tile.row + ITEM_DOWN;
    const INDEX column = tile.column + ITEM_ACROSS * WIDTH;
    if (row >= tile.end_row || column >= tile.end_column) return;
    const INDEX count = min(tile.end_column - column, (INDEX)WIDTH);
    find_row(space, row, &found);
    if (space->aligned && count == WIDTH) evaluate(space, PASS_OPERANDS, &found, column, WIDTH, true);
    else evaluate(space, PASS_OPERANDS, &found, column, count, false);
}

#else

KERNEL_BODY map_tile(SPACE restrict space, OPERAND_BUFFERS, const Tile tile) {
    Row found;
#if CACHED
    WIDE(ulong) cache[CACHED][CACHED_VECTORS];
    found.cache = cache;
    for (INDEX row = tile.row; row < tile.end_row; row++) {
        find_row(space, row, &found);
        found.is_new = row == tile.row || cache_is_stale(space, row);
        found.period_start = 0;
        found.slot = 0;
        for (INDEX column = tile.column; column < tile.end_column; column += WIDTH) {
            evaluate(space, PASS_OPERANDS, &found, column, min(tile.end_column - column, (INDEX)WIDTH), false);
            if (++found.slot < space->period) continue;
            // A period has ended, and has filled the caches.
            found.is_new = false;
            found.slot = 0;
            found.period_start += space->period_steps;
        }
    }
#else
    for (INDEX row = tile.row; row < tile.end_row; row++) {
        find_row(space, row, &found);
        for (INDEX column = tile.column; column < tile.end_column; column += WIDTH)
            evaluate(space, PASS_OPERANDS, &found, column, min(tile.end_column - column, (INDEX)WIDTH), false);
    }
#endif
}

kernel TILED_KERNEL void map(SPACE_ARGUMENT, OPERAND_BUFFERS) {
    OPEN_TILED
    map_tile(space, PASS_OPERANDS, own_tile(space));
}
#endif
