// The FFT's CPU style. It follows butterflies.cl.
//
// A work-group is one item. It takes its lines LANES at a time, as the lanes of its vectors, so that no butterfly needs
// a shuffle. The tile has one point more than a line, for the Nyquist frequency of a real FFT.

// The LANES lines that are transformed together. Lanes past the last line repeat it.
typedef struct {
    long starts[LANES];
    long middles[LANES];
} Bundle;

// The distance between neighbouring lanes, if it is the same for all, and otherwise -1.
INLINE long spacing(const long* starts) {
    long gap = starts[1] - starts[0];
    for (int lane = 2; lane < LANES; lane++) gap = starts[lane] - starts[lane - 1] == gap ? gap : -1;
    return gap;
}

#if LANES == 8
#define LOW_PAIRS(a, b) (Part)(a.s0, b.s0, a.s1, b.s1, a.s4, b.s4, a.s5, b.s5)
#define HIGH_PAIRS(a, b) (Part)(a.s2, b.s2, a.s3, b.s3, a.s6, b.s6, a.s7, b.s7)
#endif

// Transposes LANES vectors, in steps for which x86 has single instructions.
INLINE void transpose(Part* rows) {
    Part mixed[LANES];
#if LANES == 8
    UNROLL for (int row = 0; row < 8; row += 4) {
        const Part a = LOW_PAIRS(rows[row], rows[row + 1]);
        const Part b = LOW_PAIRS(rows[row + 2], rows[row + 3]);
        const Part c = HIGH_PAIRS(rows[row], rows[row + 1]);
        const Part d = HIGH_PAIRS(rows[row + 2], rows[row + 3]);
        mixed[row] = (Part)(a.s01, b.s01, a.s45, b.s45);
        mixed[row + 1] = (Part)(a.s23, b.s23, a.s67, b.s67);
        mixed[row + 2] = (Part)(c.s01, d.s01, c.s45, d.s45);
        mixed[row + 3] = (Part)(c.s23, d.s23, c.s67, d.s67);
    }
#else
    UNROLL for (int row = 0; row < 4; row += 2) {
        mixed[row] = (Part)(rows[row].s0, rows[row + 1].s0, rows[row].s2, rows[row + 1].s2);
        mixed[row + 1] = (Part)(rows[row].s1, rows[row + 1].s1, rows[row].s3, rows[row + 1].s3);
    }
#endif
    UNROLL for (int row = 0; row < LANES / 2; row++) {
        rows[row] = (Part)(mixed[row].lo, mixed[row + LANES / 2].lo);
        rows[row + LANES / 2] = (Part)(mixed[row].hi, mixed[row + LANES / 2].hi);
    }
}

// How many points of a line have positions below `count`.
INLINE uint points_below(uint count, uint middle, uint middles, uint length) {
    return min(count > middle ? (count - middle - 1) / middles + 1 : 0, length);
}

// The real or the imaginary parts of a bundle's lines, in global memory.
typedef struct {
    // The distance between the points of a line.
    long step;
    // The `spacing` of the lines.
    long gap;
    // The points that each line has, the fewest of those, and the most.
    uint counts[LANES];
    uint common;
    uint end;
} Stream;

INLINE void open_stream(Stream* stream, const Bundle* bundle, long step, uint count, uint middles, uint length) {
    stream->step = step;
    stream->gap = spacing(bundle->starts);
    stream->common = length;
    stream->end = 0;
    for (int lane = 0; lane < LANES; lane++) {
        stream->counts[lane] = points_below(count, bundle->middles[lane], middles, length);
        stream->common = min(stream->common, stream->counts[lane]);
        stream->end = max(stream->end, stream->counts[lane]);
    }
}

// Whether a side's real and imaginary parts are interleaved. They then move as a single stream of twice the length.
INLINE bool is_interleaved(const Job* job, const Side* side, bool is_one_buffer) {
    return job->middles == 1 && side->step == 2 && side->offsets[1] == side->offsets[0] + 1 &&
           side->counts[0] - side->counts[1] <= 1 && is_one_buffer;
}

// Reads point k into `parts[k * pitch]`. It has fast paths for lines that are neighbours, lines that are two apart, and
// contiguous lines. The points that those leave are read a lane at a time.
INLINE void read_stream(local Part* parts, uint pitch, uint length, const global REAL* from, const long* starts,
                        const Stream* stream) {
    const long step = stream->step;
    uint k = 0;
    if (stream->gap == 1) {
        for (; k < stream->common; k++) parts[k * pitch] = VLOAD(LANES, from + starts[0] + k * step);
    } else if (stream->gap == 2) {
        for (; k < stream->common; k++) {
            const global REAL* row = from + starts[0] + k * step;
            parts[k * pitch] = (Part)(VLOAD(LANES, row).even, VLOAD(LANES, row + LANES - 1).odd);
        }
    } else if (step == 1) {
        for (; k + LANES <= stream->common; k += LANES) {
            Part rows[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) rows[lane] = VLOAD(LANES, from + starts[lane] + k);
            transpose(rows);
            UNROLL for (int row = 0; row < LANES; row++) parts[(k + row) * pitch] = rows[row];
        }
    }
    for (; k < stream->end; k++)
        for (int lane = 0; lane < LANES; lane++)
            ((local REAL*)(parts + k * pitch))[lane] = k < stream->counts[lane] ? from[starts[lane] + k * step] : 0;
    for (; k < length; k++) parts[k * pitch] = 0;
}

// Point k of an output stream. If that is `interleaved`, its points are the tile's real and imaginary parts in turn.
#define RESULT(k) parts[2 * places[(k) >> interleaved] + ((k) & interleaved)]

INLINE void write_stream(const local Part* parts, uint interleaved, const global uint* places, REAL scale,
                         global REAL* to, const long* starts, const Stream* stream) {
    const long step = stream->step;
    uint k = 0;
    if (stream->gap == 1) {
        for (; k < stream->common; k++) VSTORE(LANES, RESULT(k) * scale, to + starts[0] + k * step);
    } else if (step == 1) {
        for (; k + LANES <= stream->common; k += LANES) {
            Part rows[LANES];
            UNROLL for (int row = 0; row < LANES; row++) rows[row] = RESULT(k + row) * scale;
            transpose(rows);
            UNROLL for (int lane = 0; lane < LANES; lane++) VSTORE(LANES, rows[lane], to + starts[lane] + k);
        }
    }
    for (; k < stream->end; k++)
        for (int lane = 0; lane < LANES; lane++)
            if (k < stream->counts[lane]) to[starts[lane] + k * step] = ((const local REAL*)&RESULT(k))[lane] * scale;
}

// Multiplies the points whose positions are below `count` by a table, or with a `sign` of -1 by its conjugate. If
// `places` is null, the tile is in natural order.
INLINE void multiply(local Point* tile, const global uint* places, const Job* job, const Bundle* bundle, uint count,
                     const global Factor* table, REAL sign) {
    const long gap = spacing(bundle->middles);
    for (uint k = 0, row = 0; k < job->length && row < count; k++, row += job->middles) {
        const uint first = row + bundle->middles[0];
        Part re;
        Part im;
        if (gap == 0 && first < count) {
            re = table[first].x;
            im = table[first].y;
        } else if (gap == 1 && first + LANES <= count) {
            const Point factors = VLOAD(POINT_WIDTH, (const global REAL*)(table + first));
            re = factors.even;
            im = factors.odd;
        } else {
            REAL res[LANES];
            REAL ims[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                const Factor factor = table[min(row + (uint)bundle->middles[lane], count - 1)];
                res[lane] = factor.x;
                ims[lane] = factor.y;
            }
            re = FROM_LANES(REAL, LANES, res);
            im = FROM_LANES(REAL, LANES, ims);
        }
        local Point* point = tile + (places ? places[k] : k);
        *point = *point * (Point)(re, re) - times_minus_i(*point) * ((Point)(im, im) * sign);
    }
}

INLINE void stage(int radix, local Point* tile, uint points, uint span, const global Factor* roots) {
    for (uint start = 0; start < points; start += radix * span)
        for (uint place = 0; place < span; place++) butterfly(tile, radix, start + place, span, place, roots);
}

kernel void fft(const Job job, BUFFERS, local Point* tile) {
    ALONE;
    const uint length = job.length;
    const uint first = (uint)GROUP_ID * job.lines_each;
    const uint lines = min(job.lines_each, job.lines - first);
    for (uint done = 0; done < lines; done += LANES) {
        // 1. Find the lines of a bundle.
        Bundle input;
        Bundle output;
        for (uint lane = 0; lane < LANES; lane++) {
            const Line line = find_line(&job, first + min(done + lane, lines - 1));
            input.starts[lane] = line.from;
            output.starts[lane] = line.to;
            input.middles[lane] = output.middles[lane] = line.middle;
        }
        Stream stream;

        // 2. Load them into the tile, and apply the step that comes before the transform.
        uint interleaved = is_interleaved(&job, &job.from, job.is_one_buffer);
        uint points = (length + (job.before == FOLD)) << interleaved;
        for (uint part = 0; part < 2 - interleaved; part++) {
            const uint count = job.from.counts[part] + interleaved * job.from.counts[1];
            open_stream(&stream, &input, interleaved ? 1 : job.from.step, count, job.middles, points);
            const global REAL* from = (part ? from_im : from_re) + job.from.offsets[part];
            read_stream((local Part*)tile + part, 2 - interleaved, points, from, input.starts, &stream);
        }
        if (job.before == MULTIPLY) multiply(tile, 0, &job, &input, job.from.counts[0], before, 1);
        if (job.before == FOLD) {
            ((local Part*)tile)[1] = ((local Part*)tile)[2 * length + 1] = 0;
            for (uint k = 0; 2 * k <= length; k++) {
                const Point z = tile[k];
                const Point mirror = tile[length - k];
                tile[length - k] = fold(z, mirror, before[length - k]);
                tile[k] = fold(mirror, z, before[k]);
            }
        }

        // 3. Run a stage for each radix.
        const global Factor* stage_roots = roots;
        uint span = length;
        for (const global uint* radices = places + length + 1; span > 1; radices++) {
            const uint radix = *radices;
            span /= radix;
            WITH_RADIX(radix, stage, tile, length, span, stage_roots)
            stage_roots += radix + (radix - 1) * span;
        }

        // 4. Apply the step that comes after the transform, and store the frequencies in order.
        if (job.after == FOLD) {
            tile[length] = tile[0];
            for (uint k = 0; 2 * k <= length; k++) {
                const Point z = tile[places[k]];
                const Point mirror = tile[places[length - k]];
                tile[places[length - k]] = fold(mirror, z, after[length - k]);
                tile[places[k]] = fold(z, mirror, after[k]);
            }
        } else if (job.after != NOTHING) {
            const uint count = max(job.to.counts[0], job.to.counts[1]);
            multiply(tile, places, &job, &output, count, after, job.after == MULTIPLY ? 1 : -1);
        }
        interleaved = is_interleaved(&job, &job.to, true);
        points = (length + (job.after == FOLD)) << interleaved;
        for (uint part = 0; part < 2 - interleaved; part++) {
            const uint count = job.to.counts[part] + interleaved * job.to.counts[1];
            open_stream(&stream, &output, interleaved ? 1 : job.to.step, count, job.middles, points);
            write_stream((local Part*)tile + part, interleaved, places, SCALE(job), to + job.to.offsets[part],
                         output.starts, &stream);
        }
    }
}
