// A tiled transpose: copies an input that is contiguous down the rows to an output that is contiguous along the
// columns. A tile passes through local memory or a CPU's registers, so that both the reads and the writes are
// coalesced. It follows fused/space.cl, and in the CPU style common/transpose_square.cl.
//
// BITS  An unsigned type of the element's size.
// SIDE  A tile is SIDE x SIDE. In the GPU style any work-group size will do.

#if !GPU_STYLE
// PoCL's vloadn and vstoren move a vector in several parts.
typedef struct __attribute__((packed)) {
    SquareLine lanes;
} UnalignedLine;

// Whether a whole side of a square, from `first` on, lies inside the tile and in one run of memory.
INLINE bool is_run(const INDEX* positions, INDEX first, INDEX count) {
    bool follows = first + SQUARE <= count;
    for (int i = 1; i < SQUARE && follows; i++) follows = positions[first + i] == (INDEX)(positions[first] + i);
    return follows;
}

KERNEL_BODY transpose_tile(SPACE restrict space, const global BITS* restrict input, global BITS* restrict output,
                           const Tile tile) {
    const INDEX rows = tile.end_row - tile.row;
    const INDEX columns = tile.end_column - tile.column;

    // 1. Find each row's start and each column's distance from it, in the input (0) and in the output (1).
    INDEX starts[2][SIDE];
    INDEX distances[2][SIDE];
    UNROLL_ON_GPU for (int operand = 0; operand < 2; operand++) {
        UNROLL_ON_GPU for (INDEX at = 0; at < rows; at++)
            starts[operand][at] = row_start(space, operand, tile.row + at);
        UNROLL_ON_GPU for (INDEX at = 0; at < columns; at++)
            distances[operand][at] = column_distance(space, operand, tile.column + at);
    }

    // 2. Copy a square at a time. Its lines are too short for the processor to see that they are streams, so it
    // prefetches what lies as far on as the tile is long.
    bool rows_are_runs[SIDE / SQUARE];
    for (INDEX row = 0; row < rows; row += SQUARE) rows_are_runs[row / SQUARE] = is_run(starts[0], row, rows);
    for (INDEX column = 0; column < columns; column += SQUARE) {
        const bool columns_are_a_run = is_run(distances[1], column, columns);
        for (INDEX row = 0; row < rows; row += SQUARE) {
#define FROM(i, j) (input + (INDEX)(starts[0][row + i] + distances[0][column + j]))
#define TO(i, j) (output + (INDEX)(starts[1][row + i] + distances[1][column + j]))
            if (columns_are_a_run & rows_are_runs[row / SQUARE]) {
                SquareLine lines[SQUARE];
                UNROLL for (int j = 0; j < SQUARE; j++) {
                    PREFETCH(FROM(0, j) + SIDE);
                    lines[j] = ((const global UnalignedLine*)FROM(0, j))->lanes;
                }
                transpose_square(lines);
                UNROLL for (int i = 0; i < SQUARE; i++) {
                    PREFETCH_TO_WRITE(TO(i, 0) + SIDE);
                    ((global UnalignedLine*)TO(i, 0))->lanes = lines[i];
                }
            } else {
                UNROLL_ON_GPU for (INDEX i = 0; i < min(rows - row, (INDEX)SQUARE); i++)
                    UNROLL_ON_GPU for (INDEX j = 0; j < min(columns - column, (INDEX)SQUARE); j++)
                        *TO(i, j) = *FROM(i, j);
            }
        }
    }
}
#endif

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
    transpose_tile(space, input, output, tile);
#endif
}
