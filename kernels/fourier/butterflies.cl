// What both shapes of the Fourier transform share: the job, complex arithmetic and the butterflies.
//
// REAL   float or double.
// LANES  The lines that one number of the tile holds: 1 on a GPU. POINT_WIDTH is twice that.
//
// A launch transforms many short lines, each in place in a tile of local memory, by decimation in frequency. That leaves
// frequency k at `places[k]`. The radices follow in that table, so a new length compiles nothing.

// The real parts of LANES lines, and then their imaginary parts.
typedef VECTOR(REAL, POINT_WIDTH) Point;
typedef VECTOR(REAL, LANES) Part;
typedef VECTOR(REAL, 2) Factor;

// A line has three coordinates. A long transform is several launches, and point k of a line whose middle coordinate is
// `m` then has the position `k * middles + m` in it. Each part holds the positions below its count, and zeros past it.
typedef struct { long offsets[2], strides[3], step; uint counts[2]; } Side;

// What is done to the points on their way in or out, with a table that has an entry for each position.
#define NOTHING 0
#define MULTIPLY 1
#define MULTIPLY_BY_CONJUGATE 2
#define FOLD 3

typedef struct {
    Side from, to;
    ulong scale;
    uint lines, middles, inners, length;
    uint before, after;
    // The lines of a work-group.
    uint abreast;
    // Whether both parts come from one buffer.
    uint is_one_buffer;
} Job;

#define BUFFERS                                                                                                    \
    const global REAL* from_re, const global REAL* from_im, global REAL* to, const global Factor* restrict roots,  \
    const global uint* restrict places, const global Factor* restrict before, const global Factor* restrict after

#define SCALE(job) PASTE(FROM_WORD_, REAL)((job).scale)

// Where a line starts on both sides, without the offsets, and its middle coordinate.
typedef struct { long from, to; ulong middle; } Line;

INLINE Line find_line(const Job* job, uint number) {
    const uint pairs = job->inners == 1 ? number : number / job->inners, inner = number - abs(pairs) * job->inners;
    const uint outer = job->middles == 1 ? pairs : pairs / job->middles, middle = pairs - abs(outer) * job->middles;
    const Line line = {
        outer * job->from.strides[0] + middle * job->from.strides[1] + inner * job->from.strides[2],
        outer * job->to.strides[0] + middle * job->to.strides[1] + inner * job->to.strides[2], middle,
    };
    return line;
}

// Times -i.
INLINE Point turned(Point z) { return (Point)(z.hi, -z.lo); }
INLINE Point conjugate(Point z) { return (Point)(z.lo, -z.hi); }
INLINE Point times(Point z, Factor w) { return z * w.x - turned(z) * w.y; }

// Between the transform of 2n reals and that of the n complex numbers which their pairs form. Given frequencies k and
// n - k of the second, and the k-th root of order 2n, this is twice frequency k of the first. Given n - k and k of the
// first, it is point k of a line whose forward transform is the pairs.
INLINE Point fold(Point z, Point mirror, Factor root) {
    return z + conjugate(mirror) + turned(times(z - conjugate(mirror), root));
}

#if GPU_STYLE
// Work-items whose points are any power of two apart then use different banks.
INLINE uint slot(uint index) { return index ^ ((index >> 4 ^ index >> 8) & 15); }
#else
#define slot(index) (index)
#endif

INLINE void transform_four(Point* a, Point* b, Point* c, Point* d) {
    const Point sum = *a + *c, difference = *a - *c, other_sum = *b + *d, other_difference = turned(*b - *d);
    *a = sum + other_sum;
    *b = difference + other_difference;
    *c = sum - other_sum;
    *d = difference - other_difference;
}

// Transforms `radix` points that lie `span` apart from `first`, which is `place` into its block. The radix must be a
// constant. A stage's `roots` are those of its radix, and then for each result but the first, `span` twiddles.
INLINE void butterfly(local Point* tile, int radix, uint first, uint span, uint place, const global Factor* roots) {
    Point x[8], y[8];
    UNROLL for (int k = 0; k < 8; k++) x[k] = y[k] = k < radix ? tile[slot(first + k * span)] : (Point)0;
    if (radix == 2) {
        y[0] = x[0] + x[1];
        y[1] = x[0] - x[1];
    } else if (radix == 4) {
        transform_four(y, y + 1, y + 2, y + 3);
    } else if (radix == 8) {
        UNROLL for (int k = 0; k < 4; k++) {
            y[2 * k] = x[k] + x[k + 4];
            y[2 * k + 1] = x[k] - x[k + 4];
        }
        const REAL root_of_half = roots[1].x;
        y[3] = (turned(y[3]) + y[3]) * root_of_half;
        y[5] = turned(y[5]);
        y[7] = (turned(y[7]) - y[7]) * root_of_half;
        transform_four(y, y + 2, y + 4, y + 6);
        transform_four(y + 1, y + 3, y + 5, y + 7);
    } else {
        // Points q and radix - q meet every root and its conjugate, so only their sum and difference matter.
        UNROLL for (int q = 1; q < 4; q++) if (2 * q < radix) {
            const Point sum = x[q] + x[radix - q];
            x[radix - q] = turned(x[radix - q] - x[q]);
            x[q] = sum;
            y[0] += sum;
        }
        UNROLL for (int k = 1; k < 4; k++) if (2 * k < radix) {
            Point even = x[0], odd = 0;
            UNROLL for (int q = 1; q < 4; q++) if (2 * q < radix) {
                even += x[q] * roots[q * k % radix].x;
                odd += x[radix - q] * roots[q * k % radix].y;
            }
            y[k] = even + odd;
            y[radix - k] = even - odd;
        }
    }
    if (span > 1) {
        UNROLL for (int k = 1; k < 8; k++) if (k < radix) y[k] = times(y[k], roots[radix + (k - 1) * span + place]);
    }
    UNROLL for (int k = 0; k < 8; k++) if (k < radix) tile[slot(first + k * span)] = y[k];
}

// Calls `stage(radix, ...)` with a constant.
#define WITH_RADIX(radix, stage, tile, points, span, roots)      \
    switch (radix) {                                             \
        case 2: stage(2, tile, points, span, roots); break;      \
        case 3: stage(3, tile, points, span, roots); break;      \
        case 4: stage(4, tile, points, span, roots); break;      \
        case 5: stage(5, tile, points, span, roots); break;      \
        case 7: stage(7, tile, points, span, roots); break;      \
        default: stage(8, tile, points, span, roots);            \
    }
