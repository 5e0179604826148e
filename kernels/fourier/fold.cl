// The `fold` of a real FFT as a launch of its own, for lengths whose complex FFT takes several launches. It follows
// butterflies.cl, with one lane.
//
// Each line of the job is a single result, and its middle coordinate is the frequency.

INLINE Point read_frequency(const Side* side, const global REAL* re, const global REAL* im, long start, uint k,
                            bool is_real) {
    const long place = start + k * side->step;
    return (Point)(k < side->counts[0] ? re[side->offsets[0] + place] : 0,
                   k < side->counts[1] && !is_real ? im[side->offsets[1] + place] : 0);
}

kernel void fold_halves(const Job job, const global REAL* from_re, const global REAL* from_im, global REAL* to,
                        const global Factor* restrict roots) {
    const ulong first = GLOBAL_ID * job.lines_each;
    for (ulong number = first; number < min(first + job.lines_each, (ulong)job.lines); number++) {
        const Line line = find_line(&job, (uint)number);
        const uint k = (uint)line.middle;
        const uint n = job.length;
        const bool is_before = job.before == FOLD;
        const bool is_end = k == 0 || k == n;
        const uint own = is_before ? n - k : is_end ? 0 : k;
        const uint mirror = is_before ? k : is_end ? 0 : n - k;
        // The imaginary parts of a real FFT's frequencies 0 and n are taken as zero.
        const bool is_real = is_before && is_end;
        const Point z = fold(read_frequency(&job.from, from_re, from_im, line.from, own, is_real),
                             read_frequency(&job.from, from_re, from_im, line.from, mirror, is_real), roots[k]);
        to[job.to.offsets[0] + line.to] = z.x;
        to[job.to.offsets[1] + line.to] = z.y;
    }
}
