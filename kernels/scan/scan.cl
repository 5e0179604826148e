// Running sums and maxima, and running products of integers. `scan_tiles.cl` explains the other parameters.
//
// JOIN, IDENTITY  Addition and 0, multiplication and 1, or the larger of two and the least value.
// ADDS_FLOATS     1 for a sum of floats.
// SCANNED         A vector of STEPS totals.

// Elements join a block's total, and blocks a tile's, so that no chain of roundings is long.
#define BLOCK 32

// A sum of neighbours is the difference of two running sums, so it can overflow where they do not. A quarter of it
// cannot, and a quarter is exact but for the last bits of a denormal. So the tiles' totals are kept in quarters, and a
// tile whose results are not all finite is done again in quarters. Work-items that share a tile use them throughout.
#if ADDS_FLOATS
#define SHRINK ((NUMBER)0.25f)
#define GROW ((NUMBER)4)
INLINE bool is_bounded(NUMBER x) { return fabs(x) < INFINITY; }
#else
#define SHRINK ((NUMBER)1)
#define GROW ((NUMBER)1)
INLINE bool is_bounded(NUMBER x) { return true; }
#endif

#define BUFFERS const global STORED(INPUT)* input, global NUMBER* totals, global STORED(OUTPUT)* output

DEFINE_JOIN_LANES(join_lanes, NUMBER, JOIN)

#if ALONG_ROWS

#define LAST PASTE(LAST_OF_, WIDTH)
#define LAST_OF_4 s3
#define LAST_OF_8 s7

INLINE NUMBERS scan_lanes(NUMBERS x) {
#if GPU_STYLE || (defined(__SPIR__) && !defined(__OPTIMIZE__))
    // A GPU's lanes are separate registers. Oclgrind comes here too: shuffles crash its check for uninitialised reads.
    NUMBER lanes[WIDTH];
    TO_LANES(NUMBER, WIDTH, x, lanes)
    UNROLL for (int lane = 1; lane < WIDTH; lane++) lanes[lane] = JOIN(lanes[lane - 1], lanes[lane]);
    return FROM_LANES(NUMBER, WIDTH, lanes);
#else
    const NUMBERS none = IDENTITY;
    x = JOIN((NUMBERS)(none.s0, x.s012, x.s3456), x);
    x = JOIN((NUMBERS)(none.s01, x.s01, x.s2345), x);
    return JOIN((NUMBERS)(none.lo, x.lo), x);
#endif
}

#if GPU_STYLE
// The work-items that share a tile stand abreast and take STEPS strides down it, whose totals are scanned together.
kernel void scan(const Job job, BUFFERS) {
    local ScanScratch scratch;
    const ulong number = GLOBAL_ID >> job.sharing_log2;
    const int sharing = 1 << (int)job.sharing_log2, member = get_local_id(0) & (sharing - 1);
    const Tile tile = find_tile(&job, number);
    const NUMBER start = tile.continues ? totals[number - 1] : (NUMBER)IDENTITY;

    NUMBERS held[STEPS];
    NUMBER befores[STEPS], strides[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++)
        held[step] = load(input, job.offset + tile.start, (step * sharing + member) * WIDTH, tile.length, IDENTITY);
    UNROLL for (int step = 0; step < STEPS; step++) {
        held[step] = scan_lanes(held[step] * SHRINK);
        strides[step] = held[step].LAST;
    }
    SCANNED all;
    const SCANNED before = scan_items(&scratch, FROM_LANES(NUMBER, STEPS, strides), sharing, &all);
    TO_LANES(NUMBER, STEPS, before, befores)
    TO_LANES(NUMBER, STEPS, all, strides)

    NUMBER done = IDENTITY;
    UNROLL for (int step = 0; step < STEPS; step++) {
        const NUMBERS values = JOIN(start, JOIN(JOIN(done, befores[step]), held[step])) * GROW;
        if (!job.writes_totals) store(output, tile.start, (step * sharing + member) * WIDTH, tile.length, values);
        done = JOIN(done, strides[step]);
    }
    if (job.writes_totals && member == 0 && tile.length > 0) totals[number] = done;
}
#else
// In quarters. Each lane adds every eighth element, and these are no neighbours, so a second attempt needs more room.
INLINE NUMBER total_of(const Job* job, const global STORED(INPUT)* input, Tile tile) {
    for (int again = 0;; again++) {
        const NUMBER up = again ? 65536 : 1, down = 1 / up;
        NUMBER done = IDENTITY;
        for (int block = 0; block < tile.length; block += BLOCK * WIDTH) {
            NUMBERS within = IDENTITY;
            for (int column = block; column < min(tile.length, block + BLOCK * WIDTH); column += WIDTH)
                within = JOIN(within, load(input, job->offset + tile.start, column, tile.length, IDENTITY) * down);
            done = JOIN(done, join_lanes(within));
        }
        if (again || is_bounded(done)) return done * (up * SHRINK);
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
            const NUMBER down = again ? SHRINK : 1, up = again ? GROW : 1;
            NUMBER done = IDENTITY;
            // It is finite only if every result is.
            NUMBERS witness = IDENTITY;
            for (int block = 0; block < tile.length; block += BLOCK * WIDTH) {
                const NUMBER before = JOIN(start * (GROW * down), done);
                NUMBERS within = IDENTITY;
                for (int column = block; column < min(tile.length, block + BLOCK * WIDTH); column += WIDTH) {
                    const NUMBERS values = scan_lanes(load(input, job.offset + tile.start, column, tile.length, IDENTITY) * down);
                    const NUMBERS results = JOIN(before, JOIN(within, values)) * up;
                    store(output, tile.start, column, tile.length, results);
                    within = JOIN(within, values.LAST);
                    witness = JOIN(witness, results);
                }
                done = JOIN(done, within.s0);
            }
            if (again || is_bounded(join_lanes(witness)) || !is_bounded(start)) break;
        }
    }
}
#endif

#else

// The rows whose loads are in flight together.
#define DEPTH (GPU_STYLE ? 4 : 1)

DEFINE_LOAD(load_totals, TOTAL, NUMBER)
DEFINE_STORE(store_totals, TOTAL)

// A work-item walks down a tile with a strip of lines.
kernel void scan(const Job job, BUFFERS) {
    EACH_TASK(task) for (int again = 0;; again++) {
        const Strip strip = find_strip(&job, task);
        const NUMBER down = again ? SHRINK : 1, up = again ? GROW : 1;
        NUMBERS before[STRIP], within[STRIP];
        EACH_VECTOR {
            before[vector] = IDENTITY;
            if (strip.continues)
                before[vector] = load_totals(totals, strip.totals - job.inner, column, strip.columns, IDENTITY) * (GROW * down);
        }
        for (int block = 0; block < strip.rows; block += BLOCK) {
            EACH_VECTOR within[vector] = IDENTITY;
            for (int row = block; row < min(strip.rows, block + BLOCK); row += DEPTH) EACH_VECTOR {
                NUMBERS values[DEPTH];
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    const ulong from = job.offset + strip.start + (row + next) * job.inner;
                    values[next] = load(input, from, column, row + next < strip.rows ? strip.columns : 0, IDENTITY);
                }
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    within[vector] = JOIN(within[vector], values[next] * down);
                    const NUMBERS results = JOIN(before[vector], within[vector]) * up;
                    if (!job.writes_totals && row + next < strip.rows)
                        store(output, strip.start + (row + next) * job.inner, column, strip.columns, results);
                }
            }
            EACH_VECTOR before[vector] = JOIN(before[vector], within[vector]);
        }
        // An overflow that is not a running sum's own stays in the line's total.
        NUMBERS witness = IDENTITY;
        EACH_VECTOR {
            if (job.writes_totals) store_totals(totals, strip.totals, column, strip.columns, before[vector] * (up * SHRINK));
            witness = JOIN(witness, before[vector]);
        }
        if (again || is_bounded(join_lanes(witness))) break;
    }
}

#endif
