// The largest value under a sliding window, and the way back. Needs window.cl.
//
// DTYPE  a float.
// WIDTH  the channels that are handled together. It divides their number, and on a GPU every stride.
//
// A work-item takes `each` pieces of WIDTH channels, in the order of its output: one on a GPU, and a stretch on a CPU.
// Any work-group size will do. On a GPU, large windows are cut along one axis into `shares`, each of `span` taps. Every share
// then has an output of its own, and `join` picks among those.

typedef VECTOR(VALUE(DTYPE), WIDTH) Values;
typedef VECTOR(int, WIDTH) Pixels;
#define CHOOSE(type, comparison, x, y) (CONVERT(MASK(type), WIDTH, comparison) != 0 ? (x) : (y))

#if GPU_STYLE
#define READ(type, pointer) READ_ALIGNED(type, WIDTH, pointer)
#define WRITE(type, value, pointer) WRITE_ALIGNED(type, WIDTH, value, pointer)
#else
#define READ(type, pointer) VLOAD(WIDTH, pointer)
#define WRITE(type, value, pointer) VSTORE(WIDTH, value, pointer)
#endif

typedef struct {
    Window window;
    ulong offset, pieces;
    uint each, finds_winners, shares, cut_axis, span, unused;
} Job;

// Loops over the work-item's pieces. `place` is the position or pixel of each.
#define FOR_EACH_PIECE(item, piece, place, channel)                                                         \
    const uint channels = job.window.channels.count;                                                        \
    const ulong first = (item) * job.each, end = min(first + job.each, job.pieces);                         \
    uint place = first * WIDTH / channels, channel = first * WIDTH - (ulong)place * channels;               \
    for (ulong piece = first; piece < end;                                                                  \
         piece++, channel += WIDTH, place += channel == channels, channel = channel == channels ? 0 : channel)

// The distances of a share's first tap, and of the one past its last.
INLINE int2 taps_of(const WindowAxis* axis, bool is_cut, uint share, uint span) {
    const uint first = is_cut ? share * span : 0, end = is_cut ? min(first + span, axis->taps.count) : axis->taps.count;
    return (int2)(first, end) * axis->dilation;
}

// The first of equals wins, or the last NaN. A winner is the row-major number of a pixel in its image.
kernel void max_pool(const Job job, global const STORED(DTYPE)* restrict images, global STORED(DTYPE)* values,
                     global int* winners) {
    const WindowAxis *x = &job.window.axes[0], *y = &job.window.axes[1], *z = &job.window.axes[2];
    const uint share = GPU_STYLE && job.shares > 1 ? (uint)(GLOBAL_ID / job.pieces) : 0;
    if (share >= job.shares) return;
    const ulong before = share * job.pieces;
    const int2 across = taps_of(x, job.cut_axis == 0, share, job.span), down = taps_of(y, job.cut_axis == 1, share, job.span);
    const int2 deep = taps_of(z, job.cut_axis == 2, share, job.span);
    FOR_EACH_PIECE(GLOBAL_ID - before, piece, position, channel) {
        Spot corner;
        find_position(&corner, &job.window, position);
        Values largest = -INFINITY;
        Pixels winner = -1;
        for (int i = deep.x; i < deep.y; i += z->dilation) {
            if ((uint)(corner.at[2] + i) >= (uint)z->size) continue;
            for (int j = down.x; j < down.y; j += y->dilation) {
                if ((uint)(corner.at[1] + j) >= (uint)y->size) continue;
                const long line = job.offset + corner.offset + i * z->stride + j * y->stride + channel;
                const int pixel = ((corner.at[2] + i) * y->size + corner.at[1] + j) * x->size + corner.at[0];
                for (int k = across.x; k < across.y; k += x->dilation) {
                    if ((uint)(corner.at[0] + k) >= (uint)x->size) continue;
                    const Values value = UNPACK(DTYPE, WIDTH, READ(STORED(DTYPE), images + (line + k * x->stride)));
                    winner = winner < 0 ? (Pixels)(pixel + k) : winner;
                    winner = CHOOSE(int, value > largest || value != value, (Pixels)(pixel + k), winner);
                    largest = value > largest || value != value ? value : largest;
                }
            }
        }
        WRITE(STORED(DTYPE), PACK(DTYPE, WIDTH, largest), values + (before + piece) * WIDTH);
        if (job.finds_winners) WRITE(int, winner, winners + (before + piece) * WIDTH);
    }
}

#if GPU_STYLE
// A work-item takes one channel. Shares of an inner axis are not in the pixels' order, so their winners settle ties.
kernel void join(const Job job, global const STORED(DTYPE)* restrict shared_values, global const int* restrict shared_winners,
                 global STORED(DTYPE)* values, global int* winners) {
    const ulong place = GLOBAL_ID, count = job.pieces * WIDTH;
    if (place >= count) return;
    VALUE(DTYPE) largest = -INFINITY;
    int winner = -1;
    for (ulong at = place; at < job.shares * count; at += count) {
        const VALUE(DTYPE) value = UNPACK(DTYPE, 1, shared_values[at]);
        const int pixel = shared_winners[at];
        // As unsigned, the -1 of a share that has only padding comes last.
        const bool is_better = value > largest || (value == largest && (uint)pixel < (uint)winner);
        if (value != value ? largest == largest || pixel > winner : is_better) largest = value, winner = pixel;
    }
    values[place] = PACK(DTYPE, 1, largest);
    if (job.finds_winners) winners[place] = winner;
}
#endif

// Takes a pixel's coordinate on an axis from `*pixel`, and gives the first and the last position that reach over it.
INLINE int2 positions_over(const WindowAxis* axis, uint* pixel) {
    const int from_start = (int)REST(*pixel, (uint)axis->size) - axis->start;
    const int reach = (axis->taps.count - 1) * axis->dilation;
    *pixel /= axis->size;
    const int first = max(from_start - reach + axis->step - 1, 0) / axis->step;
    return (int2)(first, min(from_start / axis->step, (int)axis->positions.count - 1));
}

// For each pixel, the sum of the values at the positions where it has won. All three are dense.
kernel void unpool(const Job job, global const STORED(DTYPE)* restrict values, global const int* restrict winners,
                   global STORED(DTYPE)* restrict sums) {
    const WindowAxis *x = &job.window.axes[0], *y = &job.window.axes[1], *z = &job.window.axes[2];
    FOR_EACH_PIECE(GLOBAL_ID, piece, pixel, channel) {
        uint image = pixel;
        const int2 across = positions_over(x, &image), down = positions_over(y, &image), deep = positions_over(z, &image);
        const int own = pixel - image * z->size * y->size * x->size;
        Values sum = 0;
        for (int i = deep.x; i <= deep.y; i++) for (int j = down.x; j <= down.y; j++) {
            const uint line = ((image * z->positions.count + i) * y->positions.count + j) * x->positions.count;
            for (int k = across.x; k <= across.y; k++) {
                const ulong at = (ulong)(line + k) * channels + channel;
                const Values value = UNPACK(DTYPE, WIDTH, READ(STORED(DTYPE), values + at));
                sum += CHOOSE(VALUE(DTYPE), READ(int, winners + at) == own, value, (Values)0);
            }
        }
        WRITE(STORED(DTYPE), PACK(DTYPE, WIDTH, sum), sums + piece * WIDTH);
    }
}
