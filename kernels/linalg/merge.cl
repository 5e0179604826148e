// One merge of divide and conquer, after Cuppen, and Gu and Eisenstat. It follows secular.cl.
//
// In the basis of its two halves' vectors, a block is diag(poles) + z z' if it is symmetric. A bidiagonal block is
// diag(poles) with `z` as its middle row. The kernels run in the order of this file. A team takes a whole block in the
// first, and one *slot* of it in the others: a pole, and the value and the vector that replace it.
//
// Nothing is sorted or compacted, so no step is serial. There are two kinds of deflation:
//
// - A slot whose `z` is negligible keeps its value and its vector. It gets a `z` of zero, and the pole FAR.
// - Poles are rounded to a grid, so those that are too close become equal. The first slot of such a group *leads* it,
//   and takes its one root. The others keep their values, and take vectors that are orthogonal to the group's `z`.
//
// The null vectors of two bidiagonal halves are such a group, with a pole of zero. So the last slot is null again.
//
// The job's `flags` is 1 for a symmetric block. The scratch has `room` reals for each block, which hold a Problem.

// For a block that has been scaled to a norm of about 1.
#define NEGLIGIBLE (2 * TYPED(EPSILON))
#define GRID (TYPED(EPSILON) / 2)

#define IS_SYMMETRIC (job.flags != 0)
#define BLOCK (GROUP_ID / job.shares)
#define SLOT ((uint)REST((ulong)GROUP_ID, (ulong)job.shares))

INLINE Problem problem_at(global REAL* start, uint size, bool is_symmetric) {
    const Problem problem = {
        .poles = start,
        .z = start + size,
        .signs = start + 2 * size,
        .origins = start + 3 * size,
        .offsets = start + 4 * size,
        .normalized_z = start + 5 * size,
        .exact_z = start + 6 * size,
        .unit = start + 7 * size,
        .size = size,
        .is_squared = is_symmetric ? 0 : 1,
    };
    return problem;
}
#define DECLARE_PROBLEM const Problem problem = problem_at(scratch + BLOCK * job.room, job.rows, IS_SYMMETRIC)

kernel void merge_deflate(const Job job, OPERANDS) {
    DECLARE_TEAM;
    DECLARE_PROBLEM;
    const uint middle = job.rows / 2;
    global REAL* values = MATRIX(first, 0, BLOCK);
    const global REAL* edges = MATRIX(second, 1, BLOCK);
    const REAL beta = values[job.places[0].column + middle - 1];
    const REAL alpha = IS_SYMMETRIC ? beta : values[2 * job.places[0].column + middle - 1];

    // 1. Scale by a power of two. All of a block that is zero or not finite deflates, so a NaN stays among the values.
    const REAL largest_value = max_abs(team, values, job.rows);
    const REAL largest = fmax(largest_value, fmax(fabs(alpha), fabs(beta)));
    const bool is_usable = isfinite(largest_value + alpha + beta) && largest >= TYPED(TINY);
    const REAL unit = is_usable ? ldexp((REAL)1, ilogb(largest)) : 0;
    const REAL scale = is_usable ? 1 / unit : 0;
    if (ITEM == 0) *problem.unit = unit;

    // 2. `z` is the last row of the upper half's vectors and the first row of the lower half's, each times a factor.
    const REAL root = sqrt(fabs(beta * scale));
    const REAL upper_factor = IS_SYMMETRIC ? root : alpha * scale;
    const REAL lower_factor = IS_SYMMETRIC ? copysign(root, beta) : beta * scale;
    for (uint slot = ITEM; slot < job.rows; slot += ITEMS) {
        const bool is_lower = slot >= middle;
        const uint place = is_lower ? slot - middle : slot;
        const REAL edge = edges[place * job.places[1].row + (is_lower ? job.places[1].column : 0)];
        const REAL z = edge * (is_lower ? lower_factor : upper_factor);
        const bool matters = fabs(z) * (IS_SYMMETRIC ? root : 1) > NEGLIGIBLE;

        // 3. The sign of a singular value moves to its left vector. Only null vectors have a pole of zero.
        const bool is_flipped = !IS_SYMMETRIC && values[slot] < 0;
        const REAL value = is_flipped ? -values[slot] : values[slot];
        const REAL rounded = rint(value * scale * (1 / GRID)) * GRID;
        const REAL pole = IS_SYMMETRIC ? rounded : place == middle - 1 ? 0 : fmax(rounded, GRID);

        // 4. The middle row of a bidiagonal block never deflates.
        const bool is_kept = !IS_SYMMETRIC && slot == middle - 1;
        values[slot] = value;
        problem.signs[slot] = is_flipped ? -1 : 1;
        problem.poles[slot] = matters || is_kept ? pole : FAR;
        problem.z[slot] = matters ? z : is_kept ? NEGLIGIBLE : 0;
    }
}

// The sum of z squared over those of the first `count` slots that have this pole.
INLINE REAL weight_of_pole(Team team, const Problem* problem, REAL pole, uint count) {
    TOTAL(weight);
#define WEIGH(kind)                              \
    const Kind_##kind z = GET(kind, problem->z); \
    weight_##kind += GET(kind, problem->poles) == pole ? z * z : (Kind_##kind)0
    SWEEP(count, WEIGH)
    return TEAM_TOTAL(team_sum, weight);
}

kernel void merge_roots(const Job job, OPERANDS) {
    DECLARE_TEAM;
    DECLARE_PROBLEM;
    const uint slot = SLOT;
    const REAL pole = problem.poles[slot];
    const bool is_live = pole != FAR;
    const REAL weight = weight_of_pole(team, &problem, pole, is_live ? job.rows : 0);
    const REAL weight_before = weight_of_pole(team, &problem, pole, is_live ? slot : 0);
    const bool leads = is_live && weight_before == 0;
    const Root root = find_root(team, &problem, pole, leads);
    if (ITEM == 0) {
        problem.normalized_z[slot] = is_live ? problem.z[slot] / sqrt(weight) : 0;
        problem.origins[slot] = root.origin;
        problem.offsets[slot] = leads ? root.offset : 0;
        if (leads) MATRIX(first, 0, BLOCK)[slot] = value_of(&problem, root) * *problem.unit;
    }
}

#define MULTIPLY(x, y) ((x) * (y))
DEFINE_TEAM_REDUCE(team_product, MULTIPLY)

// Finds the `z` for which the computed roots are exact, by Loewner's formula. That keeps the vectors orthogonal. Each
// root is divided by the pole below it, so that no part of the product leaves the range of f32.
kernel void merge_exact_z(const Job job, OPERANDS) {
    DECLARE_TEAM;
    DECLARE_PROBLEM;
    const uint slot = SLOT;
    const REAL pole = problem.poles[slot];
    TOTAL_FROM(product, 1);
#define RATIO(kind)                                                                                 \
    const Kind_##kind other = GET(kind, problem.poles);                                             \
    const Kind_##kind offset = GET(kind, problem.offsets);                                          \
    const Kind_##kind to_root = DIFFERENCE(&problem, GET(kind, problem.origins), pole) + offset;    \
    const Kind_##kind to_pole = other == pole ? (Kind_##kind)1 : DIFFERENCE(&problem, other, pole); \
    product_##kind *= offset == 0 ? (Kind_##kind)1 : to_root / to_pole
    SWEEP(pole != FAR ? job.rows : 0, RATIO)
    const REAL weight = TEAM_TOTAL(team_product, product);
    if (ITEM == 0) problem.exact_z[slot] = problem.normalized_z[slot] * sqrt(fabs(weight));
}

// Writes `count` elements of a root's vectors. Only a bidiagonal block has one on the left.
INLINE void write_root_vectors(Team team, const Problem* problem, Root root, global REAL* left, global REAL* right,
                               uint count) {
    // 1. An element is z / (pole - root). Times the root's offset, it is at most `z`, so its square cannot overflow.
    TOTAL(sum);
#define RIGHT(kind)                                                                                         \
    const Kind_##kind distance = DIFFERENCE(problem, GET(kind, problem->poles), root.origin) - root.offset; \
    const Kind_##kind element = GET(kind, problem->exact_z) * (root.offset / distance);                     \
    PUT(kind, right, element);                                                                              \
    sum_##kind += element * element
    SWEEP(count, RIGHT)
    const REAL norm = sqrt(TEAM_TOTAL(team_sum, sum));

    // 2. The left vector is the block times the right one, over the singular value.
    const uint left_count = problem->is_squared != 0 ? count : 0;
    const REAL inverse = 1 / value_of(problem, root);
    TOTAL(left_sum);
#define LEFT(kind)                                                                      \
    const Kind_##kind element = GET(kind, problem->poles) * inverse * GET(kind, right); \
    PUT(kind, left, GET(kind, problem->signs) * element);                               \
    left_sum_##kind += element * element
    SWEEP(left_count, LEFT)
    const REAL middle = -root.offset * inverse;
    const REAL left_norm = sqrt(TEAM_TOTAL(team_sum, left_sum) + middle * middle);

    // 3. Normalise both.
#define NORMALIZE_RIGHT(kind) PUT(kind, right, GET(kind, right) * (1 / norm))
    SWEEP(count, NORMALIZE_RIGHT)
#define NORMALIZE_LEFT(kind) PUT(kind, left, GET(kind, left) * (1 / left_norm))
    SWEEP(left_count, NORMALIZE_LEFT)
    SYNC;
    if (ITEM == 0 && left_count > 0) left[problem->size / 2 - 1] = middle / left_norm;
}

// Writes `count` elements of a deflated slot's vectors. They are its column of the Householder reflector that turns its
// group's `z` towards the leader. If it has no `z`, that is a column of the identity.
INLINE void write_deflated_vectors(Team team, const Problem* problem, uint slot, global REAL* left, global REAL* right,
                                   uint count) {
    const REAL pole = problem->poles[slot];
    TOTAL(sum);
#define MIRROR(kind)                                                                                          \
    const Kind_##kind z = GET(kind, problem->normalized_z);                                                   \
    const Kind_##kind lead = GET(kind, problem->offsets) == 0 ? (Kind_##kind)0 : copysign((Kind_##kind)1, z); \
    const Kind_##kind element = GET(kind, problem->poles) == pole ? z + lead : (Kind_##kind)0;                \
    PUT(kind, right, element);                                                                                \
    sum_##kind += element * element
    SWEEP(count, MIRROR)
    const REAL square = TEAM_TOTAL(team_sum, sum);
    const REAL factor = square > 0 ? -2 * problem->normalized_z[slot] / square : 0;
#define REFLECT_RIGHT(kind) PUT(kind, right, GET(kind, right) * factor)
    SWEEP(count, REFLECT_RIGHT)

    // Null vectors are mixed only on the right.
    const uint left_count = problem->is_squared != 0 ? count : 0;
    const REAL mixes = pole != 0 ? 1 : 0;
#define REFLECT_LEFT(kind) PUT(kind, left, GET(kind, right) * GET(kind, problem->signs) * mixes)
    SWEEP(left_count, REFLECT_LEFT)
    SYNC;
    if (ITEM == 0 && count > 0) right[slot] += 1;
    if (ITEM == 0 && left_count > 0) left[slot] += problem->signs[slot];
}

kernel void merge_vectors(const Job job, OPERANDS) {
    DECLARE_TEAM;
    DECLARE_PROBLEM;
    const uint slot = SLOT;
    global REAL* left = MATRIX(third, 2, BLOCK) + slot * job.places[2].column;
    global REAL* right = IS_SYMMETRIC ? left : MATRIX(fourth, 3, BLOCK) + slot * job.places[3].column;
    const Root root = {problem.origins[slot], problem.offsets[slot]};
    const bool leads = root.offset != 0;
    write_root_vectors(team, &problem, root, left, right, leads ? job.rows : 0);
    write_deflated_vectors(team, &problem, slot, left, right, leads ? 0 : job.rows);
}
