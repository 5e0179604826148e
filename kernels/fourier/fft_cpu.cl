// The Fourier transform's CPU style. It follows butterflies.cl.
//
// A work-group is one item. It takes its lines LANES at a time, as the lanes of its vectors, so that no butterfly needs
// a shuffle. The tile has one point more than a line, for the middle frequency of a real transform.

// The last line is repeated in the lanes past the end.
typedef struct { long starts[LANES], middles[LANES]; } Bundle;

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

// In the steps that x86 has single instructions for.
INLINE void transpose(Part* rows) {
    Part mixed[LANES];
#if LANES == 8
    UNROLL for (int row = 0; row < 8; row += 4) {
        const Part a = LOW_PAIRS(rows[row], rows[row + 1]), b = LOW_PAIRS(rows[row + 2], rows[row + 3]);
        const Part c = HIGH_PAIRS(rows[row], rows[row + 1]), d = HIGH_PAIRS(rows[row + 2], rows[row + 3]);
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

// The points of a line that lie below the position `count`.
INLINE uint points_below(uint count, uint middle, uint middles, uint length) {
    return min(count > middle ? (count - middle - 1) / middles + 1 : 0, length);
}

// One part of a bundle's lines in global memory. All lanes have the first `common` points, and none has point `end`.
typedef struct { long step, gap; uint counts[LANES], common, end; } Stream;

INLINE void open_stream(Stream* stream, const Bundle* bundle, long step, uint count, uint middles, uint length) {
    stream->step = step, stream->gap = spacing(bundle->starts), stream->common = length, stream->end = 0;
    for (int lane = 0; lane < LANES; lane++) {
        stream->counts[lane] = points_below(count, bundle->middles[lane], middles, length);
        stream->common = min(stream->common, stream->counts[lane]);
        stream->end = max(stream->end, stream->counts[lane]);
    }
}

// Whether a side's two parts alternate in one run of reals, which then moves as a single stream.
INLINE bool is_one_run(const Job* job, const Side* side, bool is_one_buffer) {
    return job->middles == 1 && side->step == 2 && side->offsets[1] == side->offsets[0] + 1 &&
           side->counts[0] - side->counts[1] <= 1 && is_one_buffer;
}

// Point k goes to `parts[k * pitch]`.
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

// With `both`, the stream's points are the tile's real and imaginary parts in turn.
#define RESULT(k) parts[2 * places[(k) >> both] + ((k) & both)]

INLINE void write_stream(const local Part* parts, uint both, const global uint* places, REAL scale, global REAL* to,
                         const long* starts, const Stream* stream) {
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

// Multiplies the points below the position `count` by a table. Without `places` they are in order.
INLINE void multiply(local Point* tile, const global uint* places, const Job* job, const Bundle* bundle, uint count,
                     const global Factor* table, REAL sign) {
    const long gap = spacing(bundle->middles);
    for (uint k = 0, row = 0; k < job->length && row < count; k++, row += job->middles) {
        const uint first = row + bundle->middles[0];
        Part re, im;
        if (gap == 0 && first < count) {
            re = table[first].x, im = table[first].y;
        } else if (gap == 1 && first + LANES <= count) {
            const Point factors = VLOAD(POINT_WIDTH, (const global REAL*)(table + first));
            re = factors.even, im = factors.odd;
        } else {
            REAL res[LANES], ims[LANES];
            UNROLL for (int lane = 0; lane < LANES; lane++) {
                const Factor factor = table[min(row + (uint)bundle->middles[lane], count - 1)];
                res[lane] = factor.x, ims[lane] = factor.y;
            }
            re = FROM_LANES(REAL, LANES, res), im = FROM_LANES(REAL, LANES, ims);
        }
        local Point* point = tile + (places ? places[k] : k);
        *point = *point * (Point)(re, re) - turned(*point) * ((Point)(im, im) * sign);
    }
}

INLINE void stage(int radix, local Point* tile, uint points, uint span, const global Factor* roots) {
    for (uint start = 0; start < points; start += radix * span)
        for (uint place = 0; place < span; place++) butterfly(tile, radix, start + place, span, place, roots);
}

kernel void fft(const Job job, BUFFERS, local Point* tile) {
    ALONE;
    const uint length = job.length, first = (uint)GROUP_ID * job.abreast, lines = min(job.abreast, job.lines - first);
    for (uint done = 0; done < lines; done += LANES) {
        Bundle input, output;
        for (uint lane = 0; lane < LANES; lane++) {
            const Line line = find_line(&job, first + min(done + lane, lines - 1));
            input.starts[lane] = line.from, output.starts[lane] = line.to;
            input.middles[lane] = output.middles[lane] = line.middle;
        }
        Stream stream;

        uint both = is_one_run(&job, &job.from, job.is_one_buffer), points = (length + (job.before == FOLD)) << both;
        for (uint part = 0; part < 2 - both; part++) {
            const uint count = job.from.counts[part] + both * job.from.counts[1];
            open_stream(&stream, &input, both ? 1 : job.from.step, count, job.middles, points);
            const global REAL* from = (part ? from_im : from_re) + job.from.offsets[part];
            read_stream((local Part*)tile + part, 2 - both, points, from, input.starts, &stream);
        }
        if (job.before == MULTIPLY) multiply(tile, 0, &job, &input, job.from.counts[0], before, 1);
        if (job.before == FOLD) {
            ((local Part*)tile)[1] = ((local Part*)tile)[2 * length + 1] = 0;
            for (uint k = 0; 2 * k <= length; k++) {
                const Point z = tile[k], mirror = tile[length - k];
                tile[length - k] = fold(z, mirror, before[length - k]);
                tile[k] = fold(mirror, z, before[k]);
            }
        }

        const global Factor* stage_roots = roots;
        uint span = length;
        for (const global uint* radices = places + length + 1; span > 1; radices++) {
            const uint radix = *radices;
            span /= radix;
            WITH_RADIX(radix, stage, tile, length, span, stage_roots)
            stage_roots += radix + (radix - 1) * span;
        }

        if (job.after == FOLD) {
            tile[length] = tile[0];
            for (uint k = 0; 2 * k <= length; k++) {
                const Point z = tile[places[k]], mirror = tile[places[length - k]];
                tile[places[length - k]] = fold(mirror, z, after[length - k]);
                tile[places[k]] = fold(z, mirror, after[k]);
            }
        } else if (job.after != NOTHING) {
            const uint count = max(job.to.counts[0], job.to.counts[1]);
            multiply(tile, places, &job, &output, count, after, job.after == MULTIPLY ? 1 : -1);
        }
        both = is_one_run(&job, &job.to, true), points = (length + (job.after == FOLD)) << both;
        for (uint part = 0; part < 2 - both; part++) {
            const uint count = job.to.counts[part] + both * job.to.counts[1];
            open_stream(&stream, &output, both ? 1 : job.to.step, count, job.middles, points);
            write_stream((local Part*)tile + part, both, places, SCALE(job), to + job.to.offsets[part], output.starts, &stream);
        }
    }
}
