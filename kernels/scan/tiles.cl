// What the scans share. They run along the middle axis of a contiguous [outer, length, inner] array.
//
// A line that is longer than a tile is scanned by reduce-then-scan. A first launch writes each tile's total. The host
// has those scanned in the same way, and a second launch starts each tile from the total of the tiles before it. So no
// work-group waits for another.
//
// INPUT, OUTPUT  The dtypes. Integers give u64, which wraps.
// TOTAL          The dtype that OUTPUT is computed in.
// ALONG_ROWS     1 if `inner` is 1. Then a vector holds neighbours in one line, and otherwise it crosses WIDTH lines.
// WIDTH          The lanes of a vector: 4 or 8.
// STEPS          Along rows, the vectors that a GPU's work-item takes.
// STRIP          Across lines, the vectors that a work-item takes side by side.

#define NUMBER VALUE(TOTAL)
#define NUMBERS WIDE(NUMBER)

typedef struct {
    ulong outer;
    ulong length;
    ulong inner;
    ulong offset;
    // Each line has `tiles` tiles, of `tile` elements.
    ulong tile;
    ulong tiles;
    // Whether this launch writes the totals. Otherwise it reads their scan, and writes the output.
    ulong writes_totals;
    // Along rows on a GPU, 2^sharing_log2 work-items share a tile.
    ulong sharing_log2;
    // In the other cases, a work-item takes this many tiles or strips.
    ulong tasks_each;
    // Whether the input and the output are themselves totals.
    ulong of_totals;
} Job;

DEFINE_LOAD(load, INPUT, NUMBER)
DEFINE_STORE(store, OUTPUT)

// A stretch of one line, along rows.
typedef struct {
    ulong start;
    int length;
    // Whether it starts from the total of the tiles before it.
    int continues;
} Tile;

// A tile past the last one is empty.
INLINE Tile find_tile(const Job* job, ulong number) {
    const ulong row = job->tiles == 1 ? number : number / job->tiles;
    const ulong first = (number - row * job->tiles) * job->tile;
    const int length = row < job->outer ? min(job->tile, job->length - first) : 0;
    const Tile tile = {row * job->length + first, length, length > 0 && first > 0 && !job->writes_totals};
    return tile;
}

// The same stretch of several neighbouring lines, across lines.
typedef struct {
    ulong start;
    // The position of its first line's total.
    ulong totals;
    int rows;
    int columns;
    long continues;
} Strip;

#define STRIPS(job) (((job).inner + STRIP * WIDTH - 1) / (STRIP * WIDTH))

INLINE Strip find_strip(const Job* job, ulong task) {
    const ulong number = task / STRIPS(*job);
    const ulong left = (task - number * STRIPS(*job)) * (STRIP * WIDTH);
    const ulong outer = number / job->tiles;
    const ulong top = (number - outer * job->tiles) * job->tile;
    const Strip strip = {
        .start = (outer * job->length + top) * job->inner + left,
        .totals = number * job->inner + left,
        .rows = min(job->tile, job->length - top),
        .columns = min((ulong)(STRIP * WIDTH), job->inner - left),
        .continues = top > 0 && !job->writes_totals,
    };
    return strip;
}

#define EACH_TASK(task)                                                                \
    for (ulong task = GLOBAL_ID * job.tasks_each,                                      \
               last = min(job.outer * job.tiles * STRIPS(job), task + job.tasks_each); \
         task < last; task++)
#define EACH_VECTOR \
    for (int vector = 0, column = 0; vector < STRIP && column < strip.columns; vector++, column += WIDTH)
