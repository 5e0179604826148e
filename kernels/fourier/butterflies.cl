// What both styles of the FFT share: the job, complex arithmetic and the butterflies.
//
// REAL         float or double.
// LANES        The lines that one Point holds: 1 on a GPU.
// POINT_WIDTH  Twice LANES.
//
// A launch transforms many short lines, each in place in a tile of local memory. It is a mixed-radix Cooley-Tukey FFT
// by decimation in frequency, which leaves the frequencies in digit-reversed order: frequency k is at `places[k]`. The
// radices follow in that table, so a new length compiles nothing.

// The real parts of LANES lines, and then their imaginary parts.
typedef VECTOR(REAL, POINT_WIDTH) Point;
typedef VECTOR(REAL, LANES) Part;
typedef VECTOR(REAL, 2) Factor;

// Where the input or the output lies. The real and the imaginary parts each have an offset and a count.
//
// A line has an outer, a middle and an inner coordinate. A long transform takes several launches, whose short lines
// interleave: point k of the line with the middle coordinate m has the position `k * middles + m` in the long one.
typedef struct {
    long offsets[2];
    // Along the three coordinates of a line.
    long strides[3];
    // Between the points of a line.
    long step;
    // A part holds the positions below its count. The others read as zero, and are not written.
    uint counts[2];
} Side;

// What is done to the points before or after the transform, with a table that has an entry for each position. The
// multiplications apply twiddle factors, or Bluestein's chirp or filter. For FOLD, see `fold`.
#define NOTHING 0
#define MULTIPLY 1
#define MULTIPLY_BY_CONJUGATE 2
#define FOLD 3

typedef struct {
    Side from;
    Side to;
    // What the results are multiplied by, as a word.
    ulong scale;
    // The number of lines, the sizes of their middle and inner coordinates, and their length.
    uint lines;
    uint middles;
    uint inners;
    uint length;
    // Each is NOTHING, MULTIPLY, MULTIPLY_BY_CONJUGATE or FOLD.
    uint before;
    uint after;
    // The lines that a work-group takes, or in fold.cl a work-item.
    uint lines_each;
    // Whether both parts of the input come from one buffer.
    uint is_one_buffer;
} Job;

#define BUFFERS                                                                                                   \
    const global REAL* from_re, const global REAL* from_im, global REAL* to, const global Factor* restrict roots, \
    const global uint* restrict places, const global Factor* restrict before, const global Factor* restrict after

#define SCALE(job) PASTE(FROM_WORD_, REAL)((job).scale)

// Where a line starts on both sides, without the offsets, and its middle coordinate.
typedef struct {
    long from;
    long to;
    ulong middle;
} Line;

INLINE Line find_line(const Job* job, uint number) {
    // The `abs` is there for Oclgrind, as in the prelude's REST.
    const uint pairs = job->inners == 1 ? number : number / job->inners;
    const uint inner = number - abs(pairs) * job->inners;
    const uint outer = job->middles == 1 ? pairs : pairs / job->middles;
    const uint middle = pairs - abs(outer) * job->middles;
    const Line line = {
        .from = outer * job->from.strides[0] + middle * job->from.strides[1] + inner * job->from.strides[2],
        .to = outer * job->to.strides[0] + middle * job->to.strides[1] + inner * job->to.strides[2],
        .middle = middle,
    };
    return line;
}

INLINE Point times_minus_i(Point z) { return (Point)(z.hi, -z.lo); }
INLINE Point conjugate(Point z) { return (Point)(z.lo, -z.hi); }
INLINE Point times(Point z, Factor w) { return z * w.x - times_minus_i(z) * w.y; }

// A real FFT of length 2n is a complex FFT of length n, whose points are pairs of the reals, and this step. `root` is
// the k-th root of unity of order 2n.
//
// After a forward transform: given the complex FFT's frequencies k and n - k, it gives twice the real FFT's frequency
// k.
// Before an inverse one: given the real FFT's frequencies n - k and k, it gives point k of a line whose forward
// transform is the pairs.
INLINE Point fold(Point z, Point mirror, Factor root) {
    return z + conjugate(mirror) + times_minus_i(times(z - conjugate(mirror), root));
}

// Where a point lies in the tile.
#if GPU_STYLE
// An XOR swizzle, which avoids bank conflicts between work-items whose points are any power of two apart.
INLINE uint slot(uint index) { return index ^ ((index >> 4 ^ index >> 8) & 15); }
#else
#define slot(index) (index)
#endif

// The radix-4 butterfly, in place.
INLINE void transform_four(Point* a, Point* b, Point* c, Point* d) {
    const Point sum = *a + *c;
    const Point difference = *a - *c;
    const Point other_sum = *b + *d;
    const Point other_difference = times_minus_i(*b - *d);
    *a = sum + other_sum;
    *b = difference + other_difference;
    *c = sum - other_sum;
    *d = difference - other_difference;
}

// Transforms the `radix` points that lie `span` apart from `first`, which is `place` points into its block. The radix
// must be a constant. A stage's `roots` are the roots of unity of its radix, and then `span` twiddle factors for each
// result but the first.
INLINE void butterfly(local Point* tile, int radix, uint first, uint span, uint place, const global Factor* roots) {
    // 1. Load the points.
    Point x[8];
    Point y[8];
    UNROLL for (int k = 0; k < 8; k++) x[k] = y[k] = k < radix ? tile[slot(first + k * span)] : (Point)0;

    // 2. Transform them.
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
        const REAL sqrt_half = roots[1].x;
        y[3] = (times_minus_i(y[3]) + y[3]) * sqrt_half;
        y[5] = times_minus_i(y[5]);
        y[7] = (times_minus_i(y[7]) - y[7]) * sqrt_half;
        transform_four(y, y + 2, y + 4, y + 6);
        transform_four(y + 1, y + 3, y + 5, y + 7);
    } else {
        // An odd radix. Points q and radix - q are multiplied by conjugate roots, so only their sum and their
        // difference are needed.
        UNROLL for (int q = 1; q < 4; q++) if (2 * q < radix) {
            const Point sum = x[q] + x[radix - q];
            x[radix - q] = times_minus_i(x[radix - q] - x[q]);
            x[q] = sum;
            y[0] += sum;
        }
        UNROLL for (int k = 1; k < 4; k++) if (2 * k < radix) {
            Point even = x[0];
            Point odd = 0;
            UNROLL for (int q = 1; q < 4; q++) if (2 * q < radix) {
                even += x[q] * roots[q * k % radix].x;
                odd += x[radix - q] * roots[q * k % radix].y;
            }
            y[k] = even + odd;
            y[radix - k] = even - odd;
        }
    }

    // 3. Apply the twiddle factors, which are all 1 in the last stage, and store.
    if (span > 1) {
        UNROLL for (int k = 1; k < 8; k++) if (k < radix) y[k] = times(y[k], roots[radix + (k - 1) * span + place]);
    }
    UNROLL for (int k = 0; k < 8; k++) if (k < radix) tile[slot(first + k * span)] = y[k];
}

// Calls `stage` with its radix as a constant.
#define WITH_RADIX(radix, stage, tile, points, span, roots) \
    switch (radix) {                                        \
        case 2: stage(2, tile, points, span, roots); break; \
        case 3: stage(3, tile, points, span, roots); break; \
        case 4: stage(4, tile, points, span, roots); break; \
        case 5: stage(5, tile, points, span, roots); break; \
        case 7: stage(7, tile, points, span, roots); break; \
        default: stage(8, tile, points, span, roots);       \
    }
