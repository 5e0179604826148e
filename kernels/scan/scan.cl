// Inclusive scans: running sums and maxima, and running products of integers. It follows tiles.cl, which explains the
// other parameters.
//
// COMBINE, IDENTITY  Addition and 0, multiplication and 1, or the larger of two and the least value.
// ADDS_FLOATS        1 for a sum of floats.
// SCANNED            A vector of STEPS totals, for common/group_scan.cl.

// Elements go into a block's total, and blocks into a tile's, so that no chain of roundings is long.
#define BLOCK 32

// With M the largest float, the running sums of (-M, M, M) are finite, yet its last two terms add up to infinity. A
// parallel scan forms such partial sums. Each is the difference of two running sums, so it is at most 2 M, and a
// quarter of it cannot overflow. Multiplying by a quarter is exact, but for the last bits of a denormal.
//
// So the tiles' totals are stored times SHRINK, a quarter. Work-items that share a tile always shrink their elements. A
// work-item with a tile of its own first tries without, and runs `again` if a result is not finite.
#if ADDS_FLOATS
#define SHRINK ((NUMBER)0.25f)
#define GROW ((NUMBER)4)
INLINE bool is_finite(NUMBER x) { return fabs(x) < INFINITY; }
#else
#define SHRINK ((NUMBER)1)
#define GROW ((NUMBER)1)
INLINE bool is_finite(NUMBER x) { return true; }
#endif

#define BUFFERS const global STORED(INPUT)* input, global NUMBER* totals, global STORED(OUTPUT)* output

DEFINE_REDUCE_LANES(combine_lanes, NUMBER, COMBINE)

#if ALONG_ROWS

#define LAST PASTE(LAST_OF_, WIDTH)
#define LAST_OF_4 s3
#define LAST_OF_8 s7

// An inclusive scan of a vector's lanes.
INLINE NUMBERS scan_lanes(NUMBERS x) {
#if GPU_STYLE || (defined(__SPIR__) && !defined(__OPTIMIZE__))
    // A GPU's lanes are separate registers. Oclgrind comes here too: shuffles crash its check for uninitialised reads.
    NUMBER lanes[WIDTH];
    TO_LANES(NUMBER, WIDTH, x, lanes)
    UNROLL for (int lane = 1; lane < WIDTH; lane++) lanes[lane] = COMBINE(lanes[lane - 1], lanes[lane]);
    return FROM_LANES(NUMBER, WIDTH, lanes);
#else
    // Hillis and Steele's scan, of 8 lanes in 3 steps.
    const NUMBERS none = IDENTITY;
    x = COMBINE((NUMBERS)(none.s0, x.s012, x.s3456), x);
    x = COMBINE((NUMBERS)(none.s01, x.s01, x.s2345), x);
    return COMBINE((NUMBERS)(none.lo, x.lo), x);
#endif
}

#if GPU_STYLE
// A tile is STEPS stripes. In each stripe, the work-items that share the tile take one vector each.
kernel void scan(const Job job, BUFFERS) {
    local ScanScratch scratch;
    const ulong number = GLOBAL_ID >> job.sharing_log2;
    const int sharing = 1 << (int)job.sharing_log2;
    const int member = get_local_id(0) & (sharing - 1);
    const Tile tile = find_tile(&job, number);
    const NUMBER start = tile.continues ? totals[number - 1] : (NUMBER)IDENTITY;

    // 1. Load this work-item's vectors, and scan the lanes of each.
    NUMBERS held[STEPS];
    NUMBER befores[STEPS];
    NUMBER stripes[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++)
        held[step] = load(input, job.offset + tile.start, (step * sharing + member) * WIDTH, tile.length, IDENTITY);
    UNROLL for (int step = 0; step < STEPS; step++) {
        held[step] = scan_lanes(held[step] * SHRINK);
        stripes[step] = held[step].LAST;
    }

    // 2. Scan the vectors' totals across the work-items, for all stripes at once. Then `befores` has the total of the
    // earlier vectors in each stripe, and `stripes` that of each whole stripe.
    SCANNED all;
    const SCANNED before = scan_items(&scratch, FROM_LANES(NUMBER, STEPS, stripes), sharing, &all);
    TO_LANES(NUMBER, STEPS, before, befores)
    TO_LANES(NUMBER, STEPS, all, stripes)

    // 3. Add the earlier tiles, stripes and vectors to each vector, and store it.
    NUMBER done = IDENTITY;
    UNROLL for (int step = 0; step < STEPS; step++) {
        const NUMBERS values = COMBINE(start, COMBINE(COMBINE(done, befores[step]), held[step])) * GROW;
        if (!job.writes_totals) store(output, tile.start, (step * sharing + member) * WIDTH, tile.length, values);
        done = COMBINE(done, stripes[step]);
    }
    if (job.writes_totals && member == 0 && tile.length > 0) totals[number] = done;
}
#else
// A tile's total, times SHRINK. Each lane sums every eighth element. Such a sum is not the difference of two running
// sums, so the second attempt shrinks by far more than a quarter.
INLINE NUMBER total_of(const Job* job, const global STORED(INPUT)* input, Tile tile) {
    for (int again = 0;; again++) {
        const NUMBER up = again ? 65536 : 1;
        const NUMBER down = 1 / up;
        NUMBER done = IDENTITY;
        for (int block = 0; block < tile.length; block += BLOCK * WIDTH) {
            NUMBERS within = IDENTITY;
            for (int column = block; column < min(tile.length, block + BLOCK * WIDTH); column += WIDTH)
                within = COMBINE(within, load(input, job->offset + tile.start, column, tile.length, IDENTITY) * down);
            done = COMBINE(done, combine_lanes(within));
        }
        if (again || is_finite(done)) return done * (up * SHRINK);
    }
}

kernel void scan(const Job job, BUFFERS) {
    EACH_TASK(number) {
        const Tile tile = find_tile(&job, number);
        if (job.writes_totals) {
            totals[number] = total_of(&job, input, tile);
            continue;
        }
        const NUMBER start = tile.continues ? totals[number - 1] : (NUMBER)IDENTITY;
        for (int again = 0;; again++) {
            const NUMBER down = again ? SHRINK : 1;
            const NUMBER up = again ? GROW : 1;
            NUMBER done = IDENTITY;
            // Combines all the results, so it is finite only if each of them is.
            NUMBERS all_results = IDENTITY;
            for (int block = 0; block < tile.length; block += BLOCK * WIDTH) {
                const NUMBER before = COMBINE(start * (GROW * down), done);
                NUMBERS within = IDENTITY;
                for (int column = block; column < min(tile.length, block + BLOCK * WIDTH); column += WIDTH) {
                    const NUMBERS loaded = load(input, job.offset + tile.start, column, tile.length, IDENTITY);
                    const NUMBERS values = scan_lanes(loaded * down);
                    const NUMBERS results = COMBINE(before, COMBINE(within, values)) * up;
                    store(output, tile.start, column, tile.length, results);
                    within = COMBINE(within, values.LAST);
                    all_results = COMBINE(all_results, results);
                }
                done = COMBINE(done, within.s0);
            }
            if (again || is_finite(combine_lanes(all_results)) || !is_finite(start)) break;
        }
    }
}
#endif

#else

// The rows whose loads are in flight together.
#define DEPTH (GPU_STYLE ? 4 : 1)

DEFINE_LOAD(load_totals, TOTAL, NUMBER)
DEFINE_STORE(store_totals, TOTAL)

// Across lines, a work-item walks down the rows of a strip, and each lane scans a line of its own.
kernel void scan(const Job job, BUFFERS) {
    EACH_TASK(task) for (int again = 0;; again++) {
        const Strip strip = find_strip(&job, task);
        const NUMBER down = again ? SHRINK : 1;
        const NUMBER up = again ? GROW : 1;

        // 1. Start each line from the total of its earlier tiles.
        NUMBERS before[STRIP];
        NUMBERS within[STRIP];
        EACH_VECTOR {
            before[vector] = IDENTITY;
            if (strip.continues) {
                const NUMBERS shrunk = load_totals(totals, strip.totals - job.inner, column, strip.columns, IDENTITY);
                before[vector] = shrunk * (GROW * down);
            }
        }

        // 2. Scan the rows, a block at a time.
        for (int block = 0; block < strip.rows; block += BLOCK) {
            EACH_VECTOR within[vector] = IDENTITY;
            for (int row = block; row < min(strip.rows, block + BLOCK); row += DEPTH) EACH_VECTOR {
                NUMBERS values[DEPTH];
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    const ulong from = job.offset + strip.start + (row + next) * job.inner;
                    values[next] = load(input, from, column, row + next < strip.rows ? strip.columns : 0, IDENTITY);
                }
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    within[vector] = COMBINE(within[vector], values[next] * down);
                    const NUMBERS results = COMBINE(before[vector], within[vector]) * up;
                    if (!job.writes_totals && row + next < strip.rows)
                        store(output, strip.start + (row + next) * job.inner, column, strip.columns, results);
                }
            }
            EACH_VECTOR before[vector] = COMBINE(before[vector], within[vector]);
        }

        // 3. Store the totals, and look for an overflow. One in a block's sum would have stayed in the line's total.
        NUMBERS all_results = IDENTITY;
        EACH_VECTOR {
            if (job.writes_totals)
                store_totals(totals, strip.totals, column, strip.columns, before[vector] * (up * SHRINK));
            all_results = COMBINE(all_results, before[vector]);
        }
        if (again || is_finite(combine_lanes(all_results))) break;
    }
}

#endif
