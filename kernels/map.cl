// Runs a fused expression over every element. `evaluate` loads, computes and stores up to WIDTH of them.
//
// GPU_SHAPE  1: each work-item takes one vector of its group's tile. 0: a group is one work-item, which loops.
// BUFFERS    The operands' pointers as parameters; PASS_BUFFERS is the same as arguments. An output may be an input.

kernel SHAPED void map(SPACE_ARGUMENT, BUFFERS) {
    OPEN_SPACE
    const Tile tile = own_tile(space);
    Row found;
#if GPU_SHAPE
    const INDEX row = tile.row + ITEM_DOWN, column = tile.column + ITEM_ACROSS * WIDTH;
    if (row >= tile.end_row || column >= tile.end_column) return;
    const INDEX count = min(tile.end_column - column, (INDEX)WIDTH);
    find_row(space, row, &found);
    if (space->aligned && count == WIDTH) evaluate(space, PASS_BUFFERS, &found, column, WIDTH, true);
    else evaluate(space, PASS_BUFFERS, &found, column, count, false);
#else
    for (INDEX row = tile.row; row < tile.end_row; row++) {
        find_row(space, row, &found);
        for (INDEX column = tile.column; column < tile.end_column; column += WIDTH)
            evaluate(space, PASS_BUFFERS, &found, column, min(tile.end_column - column, (INDEX)WIDTH), false);
    }
#endif
}
