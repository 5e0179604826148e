// A tiled transpose: copies an input that is contiguous down the rows to an output that is contiguous along the
// columns. A tile passes through local or private memory, so that both the reads and the writes are coalesced. It
// follows fused/space.cl.
//
// BITS  An unsigned type of the element's size.
// SIDE  A tile is SIDE x SIDE. In the GPU style any work-group size will do.

kernel TILED_KERNEL void transpose(SPACE_ARGUMENT, const global BITS* restrict input, global BITS* restrict output) {
    OPEN_TILED
    const Tile tile = own_tile(space);

#if GPU_STYLE
    local BITS staged[SIDE][SIDE + 1]; // the spare column spreads a tile's column over the banks

    // 1. Read the tile, with neighbouring work-items on neighbouring rows.
    _Pragma("unroll 4") for (uint at = get_local_id(0); at < SIDE * SIDE; at += get_local_size(0)) {
        // Past the edge it reads the edge again: with no branch, several reads can be in flight.
        const INDEX row = min(tile.row + at % SIDE, tile.end_row - 1);
        const INDEX column = min(tile.column + at / SIDE, tile.end_column - 1);
        staged[at % SIDE][at / SIDE] = input[position_of(space, 0, row, column)];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Write it, with neighbouring work-items on neighbouring columns.
    _Pragma("unroll 4") for (uint at = get_local_id(0); at < SIDE * SIDE; at += get_local_size(0)) {
        const INDEX row = tile.row + at / SIDE;
        const INDEX column = tile.column + at % SIDE;
        if (row < tile.end_row && column < tile.end_column)
            output[position_of(space, 1, row, column)] = staged[at / SIDE][at % SIDE];
    }
#else
    const INDEX rows = tile.end_row - tile.row;
    const INDEX columns = tile.end_column - tile.column;
    BITS staged[SIDE][SIDE + 1];

    // 1. Find each row's start and each column's distance from it, in the input (0) and in the output (1).
    INDEX starts[2][SIDE];
    INDEX distances[2][SIDE];
    UNROLL_ON_GPU for (int operand = 0; operand < 2; operand++) {
        UNROLL_ON_GPU for (INDEX at = 0; at < rows; at++)
            starts[operand][at] = row_start(space, operand, tile.row + at);
        UNROLL_ON_GPU for (INDEX at = 0; at < columns; at++)
            distances[operand][at] = column_distance(space, operand, tile.column + at);
    }

    // Runs `statement` for each `position` of a row or a column. Such a line is too short for the processor to see
    // that it is a stream, so the line four further on is prefetched.
#define COPY_LINE(buffer, line, lines, line_starts, length, along, statement)          \
    for (INDEX at = 0; at < length; at += 64 / sizeof(BITS))                           \
        PREFETCH(buffer + (INDEX)(line_starts[min(line + 4, lines - 1)] + along[at])); \
    _Pragma("unroll 8") for (INDEX at = 0; at < length; at++) {                        \
        const INDEX position = line_starts[line] + along[at];                          \
        statement;                                                                     \
    }

    // 2. Read the tile a column at a time.
    for (INDEX column = 0; column < columns; column++) {
        COPY_LINE(input, column, columns, distances[0], rows, starts[0], staged[column][at] = input[position])
    }

    // 3. Write it a row at a time.
    for (INDEX row = 0; row < rows; row++) {
        COPY_LINE(output, row, rows, starts[1], columns, distances[1], output[position] = staged[at][row])
    }
#endif
}
