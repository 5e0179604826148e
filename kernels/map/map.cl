// Runs a fused expression over every element. `evaluate` loads, computes and stores up to WIDTH of them.
//
// GPU_STYLE  1: each work-item takes one vector of its group's tile. 0: a group is one work-item, which loops.
//
// An output may be an input.

#if KEPT
// Whether an input among the bits of KEPT_INPUTS starts this row elsewhere than the one before.
INLINE bool kept_inputs_move(SPACE space, INDEX row) {
    bool moves = false;
    SHORT_LOOP for (int operand = 0; operand < OPERANDS; operand++)
        if (KEPT_INPUTS >> operand & 1) moves |= row_start(space, operand, row) != row_start(space, operand, row - 1);
    return moves;
}
#endif

kernel SHAPED void map(SPACE_ARGUMENT, OPERAND_BUFFERS) {
    OPEN_SHAPED
    const Tile tile = own_tile(space);
    Row found;
#if GPU_STYLE
    const INDEX row = tile.row + ITEM_DOWN, column = tile.column + ITEM_ACROSS * WIDTH;
    if (row >= tile.end_row || column >= tile.end_column) return;
    const INDEX count = min(tile.end_column - column, (INDEX)WIDTH);
    find_row(space, row, &found);
    if (space->aligned && count == WIDTH) evaluate(space, PASS_OPERANDS, &found, column, WIDTH, true);
    else evaluate(space, PASS_OPERANDS, &found, column, count, false);
#elif KEPT
    WIDE(ulong) kept[KEPT][KEPT_VECTORS];
    found.kept = kept;
    for (INDEX row = tile.row; row < tile.end_row; row++) {
        find_row(space, row, &found);
        found.is_new = row == tile.row || kept_inputs_move(space, row);
        found.slot = found.lap = 0;
        for (INDEX column = tile.column; column < tile.end_column; column += WIDTH) {
            evaluate(space, PASS_OPERANDS, &found, column, min(tile.end_column - column, (INDEX)WIDTH), false);
            if (++found.slot < space->period) continue;
            found.slot = found.is_new = 0;
            found.lap += space->lap;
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
