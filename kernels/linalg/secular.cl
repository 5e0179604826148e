// Solves the secular equation of a merge: 1 + sum of z^2 / (pole - root) = 0. It follows team.cl.
//
// There is a root above each distinct pole, and below the next. For singular values, poles and roots enter squared.

// The pole of a slot that takes no part. It is above every root.
#define FAR ((REAL)16)
// A root takes about five steps. One that has not converged after these is NaN.
#define MOST_STEPS 128

// Each array has an element for each slot. merge.cl explains the slots, and fills the arrays.
typedef struct {
    global REAL* poles;
    global REAL* z;
    // -1 where a singular value came in negative, and otherwise 1.
    global REAL* signs;
    // The roots. A slot that has none has an offset of zero.
    global REAL* origins;
    global REAL* offsets;
    // `z` over the norm of its group's `z`.
    global REAL* normalized_z;
    global REAL* exact_z;
    // The one number that the block was divided by.
    global REAL* unit;
    uint size;
    // 1 for singular values, and 0 for eigenvalues.
    REAL is_squared;
} Problem;

// A root is kept as its offset from the nearest pole, so that its distance from every pole has full precision.
typedef struct {
    REAL origin;
    REAL offset;
} Root;

// a - b, or the difference of their squares.
#define DIFFERENCE(problem, a, b) (((a) - (b)) * (((a) + (b)) * (problem)->is_squared + (1 - (problem)->is_squared)))

INLINE REAL value_of(const Problem* problem, Root root) {
    return problem->is_squared != 0 ? sqrt(root.origin * root.origin + root.offset) : root.origin + root.offset;
}

// The terms of the equation at a distance `x` from the origin, towards another pole that is `gap` away.
typedef struct {
    // The magnitudes of the sums over the poles that are behind `x`, and ahead of it.
    REAL behind;
    REAL ahead;
    // The weights that would give those sums their slopes, if the origin and the other pole were the only poles.
    REAL near_weight;
    REAL far_weight;
} Terms;

// `direction` is 1 if `x` is above the origin, and -1 if it is below.
INLINE Terms terms_at(Team team, const Problem* problem, REAL origin, REAL direction, REAL x, REAL gap) {
    TOTAL(behind);
    TOTAL(ahead);
    TOTAL(near);
    TOTAL(far);
#define TERM(kind)                                                                                             \
    const Kind_##kind z = GET(kind, problem->z);                                                               \
    const Kind_##kind quotient = z / (DIFFERENCE(problem, GET(kind, problem->poles), origin) * direction - x); \
    const Kind_##kind term = quotient * z;                                                                     \
    const Kind_##kind near_root = term < 0 ? quotient * x : (Kind_##kind)0;                                    \
    const Kind_##kind far_root = term < 0 ? (Kind_##kind)0 : quotient * (gap - x);                             \
    behind_##kind -= term < 0 ? term : (Kind_##kind)0;                                                         \
    ahead_##kind += term < 0 ? (Kind_##kind)0 : term;                                                          \
    near_##kind += near_root * near_root;                                                                      \
    far_##kind += far_root * far_root
    SWEEP(problem->size, TERM)
    Terms terms;
    terms.behind = TEAM_TOTAL(team_sum, behind);
    terms.ahead = TEAM_TOTAL(team_sum, ahead);
    terms.near_weight = TEAM_TOTAL(team_sum, near);
    terms.far_weight = TEAM_TOTAL(team_sum, far);
    return terms;
}

// Li's "middle way": the root of the equation with two poles that has the same value and slopes at `x`. It gives the
// new `x` and not a step, which would cancel when the root is far closer to the origin.
INLINE REAL middle_way(Terms terms, REAL value, REAL x, REAL gap) {
    const REAL near = terms.near_weight;
    const REAL far = terms.far_weight;
    const REAL rest = (value + near / x - far / (gap - x)) * gap;
    const REAL linear = rest + near + far;
    const REAL root = sqrt((rest - near + far) * (rest - near + far) + 4 * near * far);
    return gap * (linear > 0 ? 2 * near / (linear + root) : (linear - root) / (2 * rest));
}

// The least pole above this one, or FAR.
INLINE REAL next_pole(Team team, const Problem* problem, REAL pole, uint count) {
    TOTAL_FROM(negated, -FAR);
#define NEXT(kind)                                       \
    const Kind_##kind other = GET(kind, problem->poles); \
    negated_##kind = other > pole && -other > negated_##kind ? -other : negated_##kind
    SWEEP(count, NEXT)
    return -TEAM_TOTAL(team_largest, negated);
}

// The root above `pole`. If it is not wanted, the team only passes the barriers, and the offset means nothing.
INLINE Root find_root(Team team, const Problem* problem, REAL pole, bool is_wanted) {
    // 1. Start half way to the next pole. The last root is within z'z of its pole, so it starts there.
    const uint count = is_wanted ? problem->size : 0;
    const REAL next = next_pole(team, problem, pole, count);
    const REAL all_weight = inner_product(team, problem->z, problem->z, count);
    const REAL gap = next == FAR ? 2 * all_weight : DIFFERENCE(problem, next, pole);
    const REAL tolerance = 4 * TYPED(EPSILON);
    REAL direction = 1;
    REAL x = gap / 2;
    // Deflation keeps every root further from its pole than this.
    REAL low = TYPED(TINY) / TYPED(EPSILON);
    REAL high = x;
    bool is_done = !is_wanted;
    for (uint step = 0; step < MOST_STEPS && !is_done; step++) {
        const Terms seen = terms_at(team, problem, direction > 0 ? pole : next, direction, x, gap);

        // 2. If the root is in the upper half, measure down from the next pole. That mirrors the terms.
        const bool turns = step == 0 && next != FAR && 1 + seen.ahead < seen.behind;
        const Terms terms = {
            .behind = turns ? seen.ahead : seen.behind,
            .ahead = turns ? seen.behind : seen.ahead,
            .near_weight = turns ? seen.far_weight : seen.near_weight,
            .far_weight = turns ? seen.near_weight : seen.far_weight,
        };
        direction = turns ? -1 : direction;

        // 3. The value rises with `x`. Narrow the bracket, and bisect its exponents if the next guess is outside it.
        const REAL value = direction + (terms.ahead - terms.behind);
        low = value > 0 ? low : x;
        high = value > 0 ? x : high;
        const REAL guess = middle_way(terms, value, x, gap);
        const bool is_within_rounding = fabs(value) <= tolerance * (1 + terms.ahead + terms.behind);
        is_done = is_within_rounding || fabs(guess - x) <= tolerance * x || high - low <= tolerance * x;
        x = guess > low && guess < high ? guess : is_done ? x : sqrt(low) * sqrt(high);
    }
    const Root root = {direction > 0 ? pole : next, is_done ? direction * x : (REAL)NAN};
    return root;
}
