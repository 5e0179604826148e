// Reduces a fused expression. It follows state.cl and the host's `evaluate`, which gives up to WIDTH values. The last
// operand is the output. fused/space.cl explains the other parameters.
//
// ALONG_COLUMNS  1: each row gives a result. 0: each column gives one, so that a vector serves WIDTH results.
// GPU_STYLE      1: a group's work-items share a tile and combine in local memory. 0: a group is one work-item.
// MAX_GROUP      The largest work-group. Its size is a power of two.
// SUB_GROUPS     1 if neighbouring work-items may combine through sub-group operations.
// STRIP          For the CPU style, the most vectors across a tile when each column gives a result.
// UNROLL_LOADS   For the GPU style, the pragma that says how many loads are in flight.
//
// When the results are too few to fill the device, it is a two-pass reduction. Each result then has `parts` tiles,
// which write partial states, and `finish` combines those. The sizes fix the order of every operation.

#define OUTPUT (OPERANDS - 1)
#define RESULTS global STORED(RESULT)* output, global State* partials

// Floats are combined plainly in blocks of this many, and each block goes into a compensated Total. Integers are exact,
// so they need no Total, which saves registers.
#define BLOCK 16
// The rows that the CPU style takes at a time, when each column is a result.
#define DEPTH 8

// The states of the vector at (row, column).
INLINE States states_at(WIDE(NUMBER) values, INDEX row, INDEX column) {
    return states_of(values, ALONG_COLUMNS ? column + LANES : (WIDE(INDEX))row);
}

// Folds `steps` vectors into one. It starts at (row, column), and moves by `stride` rows or columns, whichever are
// reduced. In the CPU style the caller has filled `found` with the rows. In the GPU style it is room for one Row.
INLINE States fold(SPACE space, OPERAND_BUFFERS, Row* found, INDEX row, INDEX column, INDEX stride, INDEX steps) {
    const INDEX down = ALONG_COLUMNS ? 0 : stride;
    const INDEX right = ALONG_COLUMNS ? stride : 0;
    const bool last_is_short = column + (steps - 1) * right + WIDTH > space->columns;
    // The leading steps whose vectors are whole and aligned. Down the rows, all vectors are as short as the last.
    const INDEX whole_steps = !space->aligned || !steps ? 0
                            : !last_is_short            ? steps
                            : ALONG_COLUMNS             ? steps - 1
                                                        : 0;
    Totals totals = empty_total_all();
    States block = identity_all(); // not a part of `totals`, which NVIDIA would then keep in memory if it has padding
    for (INDEX step = 0; step < steps;) {
        const INDEX end = min(step + BLOCK, steps);
        if (FLOATING) block = identity_all();
#if GPU_STYLE // a loop with no branch in it, so that several loads are in flight
        UNROLL_LOADS for (; step < min(end, whole_steps); step++, row += down, column += right) {
            find_row(space, row, found);
            const WIDE(NUMBER) values = evaluate(space, PASS_OPERANDS, found, column, WIDTH, true);
            block = combine_all(block, states_at(values, row, column));
        }
#endif
        for (; step < end; step++, row += down, column += right) {
            if (GPU_STYLE) find_row(space, row, found);
            const Row* own = GPU_STYLE || ALONG_COLUMNS ? found : found + step;
            const INDEX count = min(space->columns - column, (INDEX)WIDTH);
            const WIDE(NUMBER) values = evaluate(space, PASS_OPERANDS, own, column, count, false);
            const WIDE(NUMBER) masked =
                CONVERT(MASK(NUMBER), WIDTH, LANES < count) ? values : (WIDE(NUMBER))(IDENTITY);
            block = combine_all(block, states_at(masked, row, column));
        }
        if (FLOATING) totals = add_all(totals, block);
    }
    if (FLOATING) block = corrected_all(totals);
    return block;
}

// The number of steps of 2^stride_log2 from `first` that stay below `end`.
INLINE INDEX steps_between(INDEX first, INDEX end, uint stride_log2) {
    return first < end ? ((end - first - 1) >> stride_log2) + 1 : 0;
}

// A tree reduction of a vector's lanes.
INLINE State combine_lanes(States states) {
    State lanes[2 * WIDTH]; // a binary tree, with its leaves in the second half
    separate(states, lanes + WIDTH);
    // Level by level, in one loop of a fixed length: nested ones are not unrolled, and leave the lanes in memory.
    UNROLL for (int at = WIDTH - 1; at > 0; at--) lanes[at] = combine_one(lanes[2 * at], lanes[2 * at + 1]);
    return lanes[1];
}

INLINE State combine_items(local State* shared, State state, uint stride, uint block) {
    TREE_REDUCE(combine_one, state, shared, stride, block)
    return state;
}

// Combines the states of each `block` of neighbouring work-items into the first of them. If a block has whole
// sub-groups, those reduce first. Their operation runs in any case, since under a condition it can hang PoCL 7's
// compiler.
INLINE State combine_neighbours(local State* shared, State state, uint block) {
#if SUB_GROUPS && !defined(TAKES_PROD)
    const State of_sub_group = combine_sub_group(state);
    const uint lanes = get_max_sub_group_size();
    state.value = block >= lanes ? of_sub_group.value : state.value;
    state.other = block >= lanes ? of_sub_group.other : state.other;
    return combine_items(shared, state, block >= lanes ? lanes : 1, block);
#else
    return combine_items(shared, state, 1, block);
#endif
}

INLINE void store_result(SPACE space, global STORED(RESULT)* output, INDEX result, State state) {
    const INDEX at = ALONG_COLUMNS ? row_start(space, OUTPUT, result) : position_of(space, OUTPUT, 0, result);
    const VALUE(RESULT) value = FINISH(state);
    output[at] = PACK(RESULT, 1, value);
}

// Stores the result if one tile has all its values, and otherwise a partial state.
INLINE void store_state(SPACE space, RESULTS, INDEX result, INDEX part, State state) {
    if (space->parts == 1) store_result(space, output, result, state);
    else partials[result * space->parts + part] = state;
}

#if !GPU_STYLE
KERNEL_BODY reduce_tile(SPACE restrict space, OPERAND_BUFFERS, RESULTS, const Tile tile) {
    Row found[ALONG_COLUMNS ? 1 : DEPTH];
#if ALONG_COLUMNS
    // Fold each row of the tile.
    const INDEX steps = (tile.end_column - tile.column + WIDTH - 1) / WIDTH;
    for (INDEX row = tile.row; row < tile.end_row; row++) {
        find_row(space, row, found);
        const State state = combine_lanes(fold(space, PASS_OPERANDS, found, row, tile.column, WIDTH, steps));
        store_state(space, output, partials, row, tile.across, state);
    }

#else
    // 1. Fold DEPTH rows at a time across the whole tile, so that each row is read as a stream.
    const INDEX vectors = (tile.end_column - tile.column + WIDTH - 1) / WIDTH;
    Totals totals[STRIP];
    for (INDEX vector = 0; vector < vectors; vector++) totals[vector] = empty_total_all();
    for (INDEX row = tile.row; row < tile.end_row; row += DEPTH) {
        const INDEX steps = min(tile.end_row - row, (INDEX)DEPTH);
        UNROLL_ON_GPU for (INDEX step = 0; step < steps; step++) find_row(space, row + step, found + step);
        for (INDEX vector = 0, column = tile.column; vector < vectors; vector++, column += WIDTH)
            totals[vector] = add_all(totals[vector], fold(space, PASS_OPERANDS, found, row, column, 1, steps));
    }

    // 2. Store each column's state.
    for (INDEX vector = 0, column = tile.column; vector < vectors; vector++) {
        State lanes[WIDTH];
        separate(corrected_all(totals[vector]), lanes);
        for (int lane = 0; lane < WIDTH && column < tile.end_column; lane++, column++)
            store_state(space, output, partials, column, tile.down, lanes[lane]);
    }
#endif
}
#endif

kernel TILED_KERNEL void reduce(SPACE_ARGUMENT, OPERAND_BUFFERS, RESULTS) {
    OPEN_TILED
    const Tile tile = own_tile(space);

#if GPU_STYLE && ALONG_COLUMNS
    // 1. The work-items of a row take its vectors in turn, and each folds its own.
    local State shared[MAX_GROUP];
    Row found[1];
    const INDEX row = tile.row + ITEM_DOWN;
    const INDEX column = tile.column + ITEM_ACROSS * WIDTH;
    const uint stride_log2 = space->across_log2 + 31 - clz((uint)WIDTH);
    const INDEX steps = row < tile.end_row ? steps_between(column, tile.end_column, stride_log2) : 0;
    const State own = combine_lanes(fold(space, PASS_OPERANDS, found, row, column, ITEMS_ACROSS * WIDTH, steps));

    // 2. They combine their states, and the first stores the row's.
    const State state = combine_neighbours(shared, own, ITEMS_ACROSS);
    if (ITEM_ACROSS == 0 && row < tile.end_row) store_state(space, output, partials, row, tile.across, state);

#elif GPU_STYLE
    // 1. The work-items of a vector of columns take its rows in turn, and each folds its own.
    local State shared[MAX_GROUP];
    Row found[1];
    const INDEX row = tile.row + ITEM_DOWN;
    const INDEX column = tile.column + ITEM_ACROSS * WIDTH;
    const uint items_down = get_local_size(0) >> space->across_log2;
    const INDEX steps = column < tile.end_column ? steps_between(row, tile.end_row, 31 - clz(items_down)) : 0;
    State lanes[WIDTH];
    separate(fold(space, PASS_OPERANDS, found, row, column, items_down, steps), lanes);

    // 2. They combine their states, one lane at a time. The loop always takes lane 0 and then shifts the lanes down,
    // which keeps them in registers without a copy of the barriers' code for each.
    for (int lane = 0; lane < WIDTH; lane++) {
        const State state = combine_items(shared, lanes[0], ITEMS_ACROSS, get_local_size(0));
        if (ITEM_DOWN == 0 && column + lane < tile.end_column)
            store_state(space, output, partials, column + lane, tile.down, state);
        UNROLL for (int next = 1; next < WIDTH; next++) lanes[next - 1] = lanes[next];
    }

#else
    reduce_tile(space, PASS_OPERANDS, output, partials, tile);
#endif
}

// The second pass. 2^sharing_log2 neighbouring work-items share a result; in the CPU style that is one.
kernel void finish(SPACE_ARGUMENT, RESULTS, uint sharing_log2) {
    OPEN_SPACE
    const INDEX results = ALONG_COLUMNS ? space->rows : space->columns;
    const INDEX parts = space->parts;
    const INDEX sharing = 1 << sharing_log2;
    const INDEX result = GLOBAL_ID >> sharing_log2;
    const INDEX first = GLOBAL_ID & (sharing - 1);

    // 1. They take its partial states in turn.
    Total total = empty_total_one();
    if (result < results)
        for (INDEX part = first; part < parts; part += sharing) total = add_one(total, partials[result * parts + part]);
    State state = corrected_one(total);

    // 2. They combine their totals, and the first stores the result.
#if GPU_STYLE
    local State shared[MAX_GROUP];
    state = combine_neighbours(shared, state, sharing);
#endif
    if (first == 0 && result < results) store_result(space, output, result, state);
}
