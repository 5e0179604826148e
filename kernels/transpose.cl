// Copies an input whose neighbours lie along the rows to an output whose neighbours lie along the columns, on a GPU.
// A tile passes through local memory, so that both the reads and the writes of neighbouring work-items are neighbours.
//
// BITS  An unsigned type of the element's size.
// SIDE  A tile is SIDE x SIDE. Any work-group size will do.

kernel void transpose(SPACE_ARGUMENT, const global BITS* restrict input, global BITS* restrict output) {
    OPEN_SPACE
    local BITS staged[SIDE][SIDE + 1]; // the spare column spreads a tile's column over the banks
    const Tile tile = own_tile(space);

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
}
