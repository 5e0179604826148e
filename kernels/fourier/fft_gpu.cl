// The FFT's GPU style. It follows butterflies.cl.
//
// A work-group has `lines_each` lines end to end in its tile. That number and the group's size are powers of two.

// One stage of butterflies over the whole tile, which the work-items take in turn.
INLINE void stage(int radix, local Point* tile, uint points, uint span, const global Factor* roots) {
    const uint reciprocal = 0x7FFFFFFFu / span + 1; // divides exactly, since a tile is small
    for (uint number = get_local_id(0); number * radix < points; number += get_local_size(0)) {
        const uint start = mul_hi(2 * number, reciprocal) * span;
        const uint place = number - start;
        butterfly(tile, radix, start * radix + place, span, place, roots);
    }
}

// Whether neighbouring lines are nearer in memory than the points of one.
#define IS_STRIDED(side) (side.step > 2 || side.step < -2)

// Loops over this work-item's lines, of which it takes every `k_step`-th point from `k_first`. To coalesce their
// accesses, neighbouring work-items take neighbouring lines if the side is strided, and otherwise neighbouring points.
#define EACH_LINE(side, line, k_first, k_step)                                                           \
    const uint k_step = IS_STRIDED(side) ? max(items / job.lines_each, 1u) : min(items, items_per_line); \
    const uint line_step = items / k_step;                                                               \
    const uint k_first = IS_STRIDED(side) ? item / line_step : item & (k_step - 1);                      \
    for (uint line = IS_STRIDED(side) ? item & (line_step - 1) : item / k_step; line < lines; line += line_step)

INLINE Point read_point(const Side* side, const global REAL* re, const global REAL* im, long start, uint k,
                        uint position) {
    const long place = start + k * side->step;
    return (Point)(position < side->counts[0] ? re[side->offsets[0] + place] : 0,
                   position < side->counts[1] ? im[side->offsets[1] + place] : 0);
}

kernel void fft(const Job job, BUFFERS, local Point* tile) {
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);
    const uint length = job.length;
    const uint first = (uint)GROUP_ID * job.lines_each;
    const uint lines = min(job.lines_each, job.lines - first);
    // Few work-items share a short line, so that each has several points to repay its call of `find_line`.
    const uint items_per_line = 1u << (31 - clz(max(length / 4, min(length, 8u))));

    // 1. Load the lines into the tile, with the step that comes before the transform.
    {
        EACH_LINE(job.from, number, k_first, k_step) {
            const Line line = find_line(&job, first + number);
            for (uint k = k_first; k < length; k += k_step) {
                const uint position = k * job.middles + (uint)line.middle;
                Point z = read_point(&job.from, from_re, from_im, line.from, k, position);
                if (job.before == FOLD) {
                    Point mirror = read_point(&job.from, from_re, from_im, line.from, length - k, length - k);
                    if (k == 0) {
                        z = (Point)(z.x, 0);
                        mirror = (Point)(mirror.x, 0);
                    }
                    z = fold(mirror, z, before[k]);
                } else if (job.before == MULTIPLY && position < job.from.counts[0]) {
                    z = times(z, before[position]);
                }
                tile[slot(number * length + k)] = z;
            }
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Run a stage for each radix.
    uint span = length;
    for (const global uint* radices = places + length + 1; span > 1; radices++) {
        const uint radix = *radices;
        span /= radix;
        WITH_RADIX(radix, stage, tile, lines * length, span, roots)
        roots += radix + (radix - 1) * span;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    // 3. Store the frequencies in order, with the step that comes after the transform.
    EACH_LINE(job.to, number, k_first, k_step) {
        const Line line = find_line(&job, first + number);
        for (uint k = k_first; k < length + (job.after == FOLD); k += k_step) {
            const uint position = k * job.middles + (uint)line.middle;
            if (position >= max(job.to.counts[0], job.to.counts[1])) break;
            Point z = tile[slot(number * length + places[k == length ? 0 : k])];
            if (job.after == FOLD)
                z = fold(z, tile[slot(number * length + places[k == 0 ? 0 : length - k])], after[k]);
            else if (job.after != NOTHING)
                z = times(z, job.after == MULTIPLY ? after[position] : conjugate(after[position]));
            const long place = line.to + k * job.to.step;
            if (position < job.to.counts[0]) to[job.to.offsets[0] + place] = z.x * SCALE(job);
            if (position < job.to.counts[1]) to[job.to.offsets[1] + place] = z.y * SCALE(job);
        }
    }
}
