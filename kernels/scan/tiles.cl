// What the scans share. They run along the middle axis of a contiguous [outer, length, inner] array.
//
// A line that is longer than a tile takes two launches. The first writes each tile's total. The host has those scanned
// in the same way, and the second starts each tile from the result. So no work-group waits for another.
//
// INPUT, OUTPUT  The dtypes. Integers give u64, which wraps.
// TOTAL          The dtype that OUTPUT is computed in.
// ALONG_ROWS     1 if `inner` is 1. Then a vector holds neighbours in one line, and otherwise it crosses WIDTH lines.
// WIDTH          8, or on a GPU 4.
// STEPS          Along rows, the vectors that a GPU's work-item takes.
// STRIP          Across lines, the vectors that a work-item takes abreast.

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
    // Whether the input and the output are themselves totals.
    ulong of_totals;
} Job;

DEFINE_LOAD(load, INPUT, NUMBER)
DEFINE_STORE(store, OUTPUT)

// `continues` says that it starts from the total before its own.
typedef struct { ulong start; int length; int continues; } Tile;

// Along rows. A tile past the last one is empty.
INLINE Tile find_tile(const Job* job, ulong number) {
    const ulong row = job->tiles == 1 ? number : number / job->tiles, first = (number - row * job->tiles) * job->tile;
    const int length = row < job->outer ? min(job->tile, job->length - first) : 0;
    const Tile tile = {row * job->length + first, length, length > 0 && first > 0 && !job->writes_totals};
    return tile;
}

// A tile of several lines side by side, and where their totals lie.
typedef struct { ulong start, totals; int rows, columns; long continues; } Strip;

#define STRIPS(job) (((job).inner + STRIP * WIDTH - 1) / (STRIP * WIDTH))

INLINE Strip find_strip(const Job* job, ulong task) {
    const ulong number = task / STRIPS(*job), left = (task - number * STRIPS(*job)) * (STRIP * WIDTH);
    const ulong outer = number / job->tiles, top = (number - outer * job->tiles) * job->tile;
    const Strip strip = {
        (outer * job->length + top) * job->inner + left, number * job->inner + left,
        min(job->tile, job->length - top), min((ulong)(STRIP * WIDTH), job->inner - left), top > 0 && !job->writes_totals,
    };
    return strip;
}

#define EACH_TASK(task)                                                                                       \
    for (ulong task = GLOBAL_ID * job.tasks_each, last = min(job.outer * job.tiles * STRIPS(job), task + job.tasks_each); \
         task < last; task++)
#define EACH_VECTOR for (int vector = 0, column = 0; vector < STRIP && column < strip.columns; vector++, column += WIDTH)
