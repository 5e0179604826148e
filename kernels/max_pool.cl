// Max pooling of NHWC images, and its backward pass. It follows common/window.cl.
//
// DTYPE  A float dtype.
// WIDTH  The channels in a vector. It divides their number, and on a GPU every stride.
//
// A work-item takes `vectors_each` vectors, in the order of its output: one on a GPU, and a stretch on a CPU. Any
// work-group size will do.
//
// A winner is the pixel that holds a window's maximum, as its row-major number in its image. Of equal values the first
// wins, and of NaNs the last.
//
// A few large windows would leave a GPU idle, so it splits them along one axis. Each split then has an output of its
// own, and `join` picks among those.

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
    ulong offset;
    // In the output of one split.
    ulong vectors;
    uint vectors_each;
    uint finds_winners;
    // The window is cut along `split_axis` into `splits`, each of `split_taps` taps.
    uint splits;
    uint split_axis;
    uint split_taps;
    uint unused;
} Job;

// Loops over the work-item's vectors of the output. `place` is the position or the pixel of each.
#define FOR_EACH_VECTOR(item, vector, place, channel)             \
    const uint channels = job.window.channels.count;              \
    const ulong first = (item) * job.vectors_each;                \
    const ulong end = min(first + job.vectors_each, job.vectors); \
    uint place = first * WIDTH / channels;                        \
    uint channel = first * WIDTH - (ulong)place * channels;       \
    for (ulong vector = first; vector < end;                      \
         vector++, channel += WIDTH, place += channel == channels, channel = channel == channels ? 0 : channel)

// The range of a split's taps along one axis, as distances from the window's first cell. The end is exclusive.
INLINE int2 taps_of(const WindowAxis* axis, bool is_split, uint split, uint split_taps) {
    const uint first = is_split ? split * split_taps : 0;
    const uint end = is_split ? min(first + split_taps, axis->taps.count) : axis->taps.count;
    return (int2)(first, end) * axis->dilation;
}

kernel void max_pool(const Job job, global const STORED(DTYPE)* restrict images, global STORED(DTYPE)* values,
                     global int* winners) {
    const WindowAxis* x = &job.window.axes[0];
    const WindowAxis* y = &job.window.axes[1];
    const WindowAxis* z = &job.window.axes[2];

    // 1. Find this work-item's split, and its taps.
    const uint split = GPU_STYLE && job.splits > 1 ? (uint)(GLOBAL_ID / job.vectors) : 0;
    if (split >= job.splits) return;
    const ulong split_start = split * job.vectors;
    const int2 across = taps_of(x, job.split_axis == 0, split, job.split_taps);
    const int2 down = taps_of(y, job.split_axis == 1, split, job.split_taps);
    const int2 deep = taps_of(z, job.split_axis == 2, split, job.split_taps);

    // 2. For each vector of the output, visit the taps that are inside the image.
    FOR_EACH_VECTOR(GLOBAL_ID - split_start, vector, position, channel) {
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
        WRITE(STORED(DTYPE), PACK(DTYPE, WIDTH, largest), values + (split_start + vector) * WIDTH);
        if (job.finds_winners) WRITE(int, winner, winners + (split_start + vector) * WIDTH);
    }
}

#if GPU_STYLE
// Picks the best of the splits' results, with a work-item for each element. The splits of an inner axis are not in the
// pixels' order, so ties are settled by comparing the winners.
kernel void join(const Job job, global const STORED(DTYPE)* restrict split_values,
                 global const int* restrict split_winners, global STORED(DTYPE)* values, global int* winners) {
    const ulong place = GLOBAL_ID;
    const ulong count = job.vectors * WIDTH;
    if (place >= count) return;
    VALUE(DTYPE) largest = -INFINITY;
    int winner = -1;
    for (ulong at = place; at < job.splits * count; at += count) {
        const VALUE(DTYPE) value = UNPACK(DTYPE, 1, split_values[at]);
        const int pixel = split_winners[at];
        // As unsigned, the -1 of a split that has only padding comes last.
        const bool is_better = value > largest || (value == largest && (uint)pixel < (uint)winner);
        if (value != value ? largest == largest || pixel > winner : is_better) {
            largest = value;
            winner = pixel;
        }
    }
    values[place] = PACK(DTYPE, 1, largest);
    if (job.finds_winners) winners[place] = winner;
}
#endif

// Divides `*pixel` by the size of an axis, whose coordinate is the remainder. Gives the first and the last position
// whose windows reach over that coordinate.
INLINE int2 positions_over(const WindowAxis* axis, uint* pixel) {
    const int from_start = (int)REST(*pixel, (uint)axis->size) - axis->start;
    const int reach = (axis->taps.count - 1) * axis->dilation;
    *pixel /= axis->size;
    const int first = max(from_start - reach + axis->step - 1, 0) / axis->step;
    return (int2)(first, min(from_start / axis->step, (int)axis->positions.count - 1));
}

// The backward pass, as a gather: each pixel sums `values` over the positions where it has won. All buffers are dense.
kernel void unpool(const Job job, global const STORED(DTYPE)* restrict values, global const int* restrict winners,
                   global STORED(DTYPE)* restrict sums) {
    const WindowAxis* x = &job.window.axes[0];
    const WindowAxis* y = &job.window.axes[1];
    const WindowAxis* z = &job.window.axes[2];
    FOR_EACH_VECTOR(GLOBAL_ID, vector, pixel, channel) {
        uint image = pixel;
        const int2 across = positions_over(x, &image);
        const int2 down = positions_over(y, &image);
        const int2 deep = positions_over(z, &image);
        const int own = pixel - image * z->size * y->size * x->size;
        Values sum = 0;
        for (int i = deep.x; i <= deep.y; i++) {
            for (int j = down.x; j <= down.y; j++) {
                const uint line = ((image * z->positions.count + i) * y->positions.count + j) * x->positions.count;
                for (int k = across.x; k <= across.y; k++) {
                    const ulong at = (ulong)(line + k) * channels + channel;
                    const Values value = UNPACK(DTYPE, WIDTH, READ(STORED(DTYPE), values + at));
                    sum += CHOOSE(VALUE(DTYPE), READ(int, winners + at) == own, value, (Values)0);
                }
            }
        }
        WRITE(STORED(DTYPE), PACK(DTYPE, WIDTH, sum), sums + vector * WIDTH);
    }
}
