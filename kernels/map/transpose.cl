// Copies an input whose neighbours lie along the rows to an output whose neighbours lie along the columns.
// A tile passes through local or private memory, so that both the reads and the writes are of neighbours.
//
// BITS  An unsigned type of the element's size.
// SIDE  A tile is SIDE x SIDE. In the GPU style any work-group size will do.

kernel SHAPED void transpose(SPACE_ARGUMENT, const global BITS* restrict input, global BITS* restrict output) {
    OPEN_SHAPED
    const Tile tile = own_tile(space);

#if GPU_STYLE
    local BITS staged[SIDE][SIDE + 1]; // the spare column spreads a tile's column over the banks
    _Pragma("unroll 4") for (uint at = get_local_id(0); at < SIDE * SIDE; at += get_local_size(0)) {
        // Past the edge it reads the edge again: with no branch, several reads can be in flight.
        const INDEX row = min(tile.row + at % SIDE, tile.end_row - 1);
        const INDEX column = min(tile.column + at / SIDE, tile.end_column - 1);
        staged[at % SIDE][at / SIDE] = input[position_of(space, 0, row, column)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 4") for (uint at = get_local_id(0); at < SIDE * SIDE; at += get_local_size(0)) {
        const INDEX row = tile.row + at / SIDE, column = tile.column + at % SIDE;
        if (row < tile.end_row && column < tile.end_column)
            output[position_of(space, 1, row, column)] = staged[at / SIDE][at % SIDE];
    }
#else
    const INDEX rows = tile.end_row - tile.row, columns = tile.end_column - tile.column;
    BITS staged[SIDE][SIDE + 1];
    INDEX starts[2][SIDE], distances[2][SIDE];
    SHORT_LOOP for (int operand = 0; operand < 2; operand++) {
        SHORT_LOOP for (INDEX at = 0; at < rows; at++) starts[operand][at] = row_start(space, operand, tile.row + at);
        SHORT_LOOP for (INDEX at = 0; at < columns; at++)
            distances[operand][at] = column_distance(space, operand, tile.column + at);
    }
    // Each line is too short for the processor to see that it is a stream, so a later one is asked for in advance.
#define COPY_LINE(buffer, line, lines, line_starts, length, along, statement)                                  \
    for (INDEX at = 0; at < length; at += 64 / sizeof(BITS))                                                   \
        PREFETCH(buffer + (INDEX)(line_starts[min(line + 4, lines - 1)] + along[at]));                         \
    _Pragma("unroll 8") for (INDEX at = 0; at < length; at++) {                                                \
        const INDEX position = line_starts[line] + along[at];                                                  \
        statement;                                                                                             \
    }
    for (INDEX column = 0; column < columns; column++) {
        COPY_LINE(input, column, columns, distances[0], rows, starts[0], staged[column][at] = input[position])
    }
    for (INDEX row = 0; row < rows; row++) {
        COPY_LINE(output, row, rows, starts[1], columns, distances[1], output[position] = staged[at][row])
    }
#endif
}
