// Running sums or products along the middle axis of a contiguous [outer, length, inner] array.
//
// A line that is longer than a tile takes two launches. The first writes each tile's total. The host has those scanned
// in the same way, and the second starts each tile from the result. So no work-group waits for another.
//
// INPUT, OUTPUT   The dtypes. Integers give u64, which wraps.
// TOTAL           The dtype of the totals: the one that OUTPUT is computed in.
// JOIN, IDENTITY  Addition and 0, or multiplication and 1.
// ALONG_ROWS      1 if `inner` is 1. Then a vector holds neighbours in one line, and otherwise it crosses WIDTH lines.
// WIDTH           8, or on a GPU 4.
// STEPS           Along rows, the vectors that a GPU's work-item takes. SCANNED is a vector of that many totals.
// STRIP           Across lines, the vectors that a work-item takes abreast.

#define NUMBER VALUE(TOTAL)
#define NUMBERS WIDE(NUMBER)

typedef struct {
    ulong outer, length, inner, offset;
    // Each line has `tiles` tiles, of `tile` elements.
    ulong tile, tiles;
    // Whether this launch writes the totals. Otherwise it reads their scan, and writes the output.
    ulong writes_totals;
    // Along rows on a GPU, 2^sharing_log2 work-items share a tile. Otherwise each takes `tasks_each` tiles or strips.
    ulong sharing_log2, tasks_each;
} Job;

// Elements join a block's total, and blocks a tile's, so that no chain of roundings is long.
#define BLOCK 32

DEFINE_LOAD(load, INPUT, NUMBER)
DEFINE_STORE(store, OUTPUT)

#define BUFFERS const global STORED(INPUT)* input, global NUMBER* totals, global STORED(OUTPUT)* output

#if ALONG_ROWS

DEFINE_JOIN_LANES(join_lanes, NUMBER, JOIN)

#define LAST PASTE(LAST_OF_, WIDTH)
#define LAST_OF_4 s3
#define LAST_OF_8 s7

INLINE NUMBERS scan_lanes(NUMBERS x) {
#if GPU_SHAPE || (defined(__SPIR__) && !defined(__OPTIMIZE__))
    // A GPU's lanes are separate registers. Oclgrind comes here too: shuffles crash its check for uninitialised reads.
    NUMBER lanes[WIDTH];
    VSTORE(WIDTH, x, lanes);
    UNROLL for (int lane = 1; lane < WIDTH; lane++) lanes[lane] = JOIN(lanes[lane - 1], lanes[lane]);
    return VLOAD(WIDTH, lanes);
#else
    const NUMBERS none = IDENTITY;
    x = JOIN((NUMBERS)(none.s0, x.s012, x.s3456), x);
    x = JOIN((NUMBERS)(none.s01, x.s01, x.s2345), x);
    return JOIN((NUMBERS)(none.lo, x.lo), x);
#endif
}

typedef struct { ulong start; int length; NUMBER before; } Tile;

// A tile past the last one is empty.
INLINE Tile find_tile(const Job* job, const global NUMBER* totals, ulong number) {
    const ulong row = job->tiles == 1 ? number : number / job->tiles, first = (number - row * job->tiles) * job->tile;
    const int length = row < job->outer ? min(job->tile, job->length - first) : 0;
    const bool continues = length > 0 && first > 0 && !job->writes_totals;
    const Tile tile = {row * job->length + first, length, continues ? totals[number - 1] : (NUMBER)IDENTITY};
    return tile;
}

#if GPU_SHAPE
// The work-items that share a tile stand abreast and take STEPS strides down it, whose totals are scanned together.
kernel void scan(const Job job, BUFFERS) {
    local ScanScratch scratch;
    const ulong number = GLOBAL_ID >> job.sharing_log2;
    const int sharing = 1 << (int)job.sharing_log2, member = get_local_id(0) & (sharing - 1);
    const Tile tile = find_tile(&job, totals, number);

    NUMBERS held[STEPS];
    NUMBER befores[STEPS], strides[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++)
        held[step] = load(input, job.offset + tile.start, (step * sharing + member) * WIDTH, tile.length, IDENTITY);
    UNROLL for (int step = 0; step < STEPS; step++) {
        held[step] = scan_lanes(held[step]);
        strides[step] = held[step].LAST;
    }
    SCANNED all;
    const SCANNED before = scan_items(&scratch, VLOAD(STEPS, strides), sharing, &all);
    VSTORE(STEPS, before, befores);
    VSTORE(STEPS, all, strides);

    NUMBER done = IDENTITY;
    UNROLL for (int step = 0; step < STEPS; step++) {
        const NUMBERS values = JOIN(tile.before, JOIN(JOIN(done, befores[step]), held[step]));
        if (!job.writes_totals) store(output, tile.start, (step * sharing + member) * WIDTH, tile.length, values);
        done = JOIN(done, strides[step]);
    }
    if (job.writes_totals && member == 0 && tile.length > 0) totals[number] = done;
}
#else
kernel void scan(const Job job, BUFFERS) {
    const ulong first = GLOBAL_ID * job.tasks_each, last = min(job.outer * job.tiles, first + job.tasks_each);
    for (ulong number = first; number < last; number++) {
        const Tile tile = find_tile(&job, totals, number);
        NUMBER done = IDENTITY;
        for (int block = 0; block < tile.length; block += BLOCK * WIDTH) {
            const int end = min(tile.length, block + BLOCK * WIDTH);
            NUMBERS within = IDENTITY;
            if (job.writes_totals) {
                for (int column = block; column < end; column += WIDTH)
                    within = JOIN(within, load(input, job.offset + tile.start, column, tile.length, IDENTITY));
                done = JOIN(done, join_lanes(within));
                continue;
            }
            const NUMBER before = JOIN(tile.before, done);
            for (int column = block; column < end; column += WIDTH) {
                const NUMBERS values = scan_lanes(load(input, job.offset + tile.start, column, tile.length, IDENTITY));
                store(output, tile.start, column, tile.length, JOIN(before, JOIN(within, values)));
                within = JOIN(within, values.LAST);
            }
            done = JOIN(done, within.s0);
        }
        if (job.writes_totals) totals[number] = done;
    }
}
#endif

#else

// The rows whose loads are in flight together.
#define DEPTH (GPU_SHAPE ? 4 : 1)

DEFINE_LOAD(load_totals, TOTAL, NUMBER)
DEFINE_STORE(store_totals, TOTAL)

#define EACH_VECTOR for (int vector = 0, column = 0; vector < STRIP && column < columns; vector++, column += WIDTH)

// A work-item walks down a tile with a strip of lines.
kernel void scan(const Job job, BUFFERS) {
    const ulong strips = (job.inner + STRIP * WIDTH - 1) / (STRIP * WIDTH), first_task = GLOBAL_ID * job.tasks_each;
    for (ulong task = first_task; task < min(job.outer * job.tiles * strips, first_task + job.tasks_each); task++) {
        const ulong number = task / strips, left = (task - number * strips) * (STRIP * WIDTH);
        const ulong outer = number / job.tiles, top = (number - outer * job.tiles) * job.tile;
        const ulong start = (outer * job.length + top) * job.inner + left, own_totals = number * job.inner + left;
        const int rows = min(job.tile, job.length - top), columns = min((ulong)(STRIP * WIDTH), job.inner - left);

        NUMBERS before[STRIP], within[STRIP];
        EACH_VECTOR {
            before[vector] = IDENTITY;
            if (top > 0 && !job.writes_totals)
                before[vector] = load_totals(totals, own_totals - job.inner, column, columns, IDENTITY);
        }
        for (int block = 0; block < rows; block += BLOCK) {
            EACH_VECTOR within[vector] = IDENTITY;
            for (int row = block; row < min(rows, block + BLOCK); row += DEPTH) EACH_VECTOR {
                NUMBERS values[DEPTH];
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    const ulong from = job.offset + start + (row + next) * job.inner;
                    values[next] = load(input, from, column, row + next < rows ? columns : 0, IDENTITY);
                }
                UNROLL for (int next = 0; next < DEPTH; next++) {
                    within[vector] = JOIN(within[vector], values[next]);
                    if (!job.writes_totals && row + next < rows)
                        store(output, start + (row + next) * job.inner, column, columns, JOIN(before[vector], within[vector]));
                }
            }
            EACH_VECTOR before[vector] = JOIN(before[vector], within[vector]);
        }
        if (job.writes_totals) EACH_VECTOR store_totals(totals, own_totals, column, columns, before[vector]);
    }
}

#endif
