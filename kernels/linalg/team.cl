// What the steps of the factorisations share. src/plan/linalg.rs says what each step does, and lists its operands.
//
// Most kernels are written once for a team: the work-items that share a column. It follows common/group_reduce.cl.
//
// REAL       float or double.
// GPU_STYLE  1: a team is a work-group, whose size is a power of two, and its items take a column's elements in turn.
//            0: a team is one work-item, which takes them a vector at a time.
// WIDTH      The lanes of that vector: 8 or 16.
// MAX_GROUP  The largest team.
// IN_LOCAL   1 if the columns that this file's functions take are in local memory, and 0 if they are in global memory.
//
// A team works on column-major matrices. Three rules hold:
//
// - Two sweeps over the same stretch of a column give each item the same elements, so they need nothing between them.
// - In any other case, what one item writes and another reads needs a SYNC between, or a reduction over the team.
// - To skip a sweep, give it a count of zero instead of a branch. End a branch that holds a SYNC with another SYNC.
//   Otherwise PoCL 7 can send every item the way that the first one takes.

#define TYPED(name) PASTE(name##_, REAL)
#define EPSILON_float FLT_EPSILON
#define EPSILON_double DBL_EPSILON
#define TINY_float FLT_MIN
#define TINY_double DBL_MIN

#if IN_LOCAL
#define SPACE local
typedef int Stride;
#else
#define SPACE global
typedef long Stride;
#endif

// An operand's offset, and its stride along each axis.
typedef struct {
    long offset;
    long batch;
    long row;
    long column;
} Place;

typedef struct {
    Place places[4];
    // The sizes of the first operand.
    uint batches;
    uint rows;
    uint columns;
    // The teams or the work-items that share a matrix.
    uint shares;
    // Each kernel that uses these explains them.
    uint flags;
    uint first;
    uint last;
    uint room;
} Job;

#define OPERANDS global REAL* first, global REAL* second, global REAL* third, global REAL* fourth, global REAL* scratch
#define MATRIX(buffer, operand, number) (buffer + (job.places[operand].offset + (number) * job.places[operand].batch))

// SWEEP(count, STEP) runs the macro STEP(kind) over `count` elements of a column. The kind is `one` for an element and
// `many` for a vector. A step moves its element or vector with GET and PUT. TOTAL(sum) declares an accumulator of each
// kind, `sum_one` and `sum_many`, and TEAM_TOTAL reduces those over the team.
#define GET(kind, pointer) GET_##kind(pointer)
#define PUT(kind, pointer, value) PUT_##kind(pointer, value)
#define GET_one(pointer) (pointer)[i]
#define PUT_one(pointer, value) (pointer)[i] = (value)
#define TOTAL(name) TOTAL_FROM(name, 0)
typedef REAL Kind_one;

#if GPU_STYLE
#define ITEM ((uint)get_local_id(0))
#define ITEMS ((uint)get_local_size(0))
#define SYNC barrier(CLK_GLOBAL_MEM_FENCE | CLK_LOCAL_MEM_FENCE)
#define SWEEP(count, STEP) for (uint i = ITEM; i < (count); i += ITEMS) { STEP(one); }
#define TOTAL_FROM(name, start) REAL name##_one = start

typedef struct {
    REAL values[MAX_GROUP];
    REAL partials[16];
} Shared;
#define DECLARE_TEAM     \
    local Shared shared; \
    local Shared* team = &shared
typedef local Shared* Team;

#define DEFINE_TEAM_REDUCE(name, COMBINE)                                                 \
    INLINE REAL name(Team team, REAL value) {                                             \
        ALL_REDUCE(COMBINE, value, team->values, team->partials, uint, ITEM, ITEMS, SYNC) \
        return value;                                                                     \
    }
#define TEAM_TOTAL(reduce, name) reduce(team, name##_one)
#else
#define ITEM 0u
#define ITEMS 1u
#define SYNC ((void)0)
typedef VECTOR(REAL, WIDTH) Kind_many;
#define GET_many(pointer) VLOAD(WIDTH, (pointer) + i)
#define PUT_many(pointer, value) VSTORE(WIDTH, value, (pointer) + i)
#define SWEEP(count, STEP)                                       \
    {                                                            \
        size_t i = 0;                                            \
        for (; i + WIDTH <= (count); i += WIDTH) { STEP(many); } \
        ROLLED for (; i < (count); i++) { STEP(one); }           \
    }
#define ROLLED _Pragma("nounroll")
#define TOTAL_FROM(name, start) \
    REAL name##_one = start;    \
    Kind_many name##_many = start

#define DECLARE_TEAM \
    ALONE;           \
    const Team team = 0
typedef int Team;

#define DEFINE_TEAM_REDUCE(name, COMBINE)                         \
    INLINE REAL name(Team team, REAL value) { return value; }     \
    INLINE REAL name##_with_lanes(REAL value, Kind_many lanes) {  \
        const VECTOR(REAL, 8) eight = EIGHT_OF(COMBINE, lanes);   \
        const VECTOR(REAL, 4) four = COMBINE(eight.lo, eight.hi); \
        const REAL even = COMBINE(four.x, four.z);                \
        const REAL odd = COMBINE(four.y, four.w);                 \
        const REAL all = COMBINE(even, odd);                      \
        return COMBINE(value, all);                               \
    }
#if WIDTH == 16
#define EIGHT_OF(COMBINE, lanes) COMBINE(lanes.lo, lanes.hi)
#else
#define EIGHT_OF(COMBINE, lanes) lanes
#endif
#define TEAM_TOTAL(reduce, name) reduce##_with_lanes(name##_one, name##_many)
#endif

DEFINE_TEAM_REDUCE(team_sum, ADD)
DEFINE_TEAM_REDUCE(team_largest, MAX_PROPAGATING_NAN)

INLINE REAL inner_product(Team team, const SPACE REAL* x, const SPACE REAL* y, uint count) {
    TOTAL(sum);
#define PRODUCT(kind) sum_##kind += GET(kind, x) * GET(kind, y)
    SWEEP(count, PRODUCT)
    return TEAM_TOTAL(team_sum, sum);
}

// The largest absolute value, or NaN if there is one.
INLINE REAL max_abs(Team team, const SPACE REAL* x, uint count) {
    TOTAL(largest);
#define SIZE(kind)                               \
    const Kind_##kind size = fabs(GET(kind, x)); \
    largest_##kind = MAX_PROPAGATING_NAN(size, largest_##kind)
    SWEEP(count, SIZE)
    return TEAM_TOTAL(team_largest, largest);
}

INLINE void clear(SPACE REAL* x, uint count) {
#define CLEAR(kind) PUT(kind, x, (Kind_##kind)0)
    SWEEP(count, CLEAR)
}

INLINE void divide(SPACE REAL* x, REAL divisor, uint count) {
#define DIVIDE(kind) PUT(kind, x, GET(kind, x) / divisor)
    SWEEP(count, DIVIDE)
}

// y -= factor x, an AXPY.
INLINE void subtract_multiple(SPACE REAL* y, const SPACE REAL* x, REAL factor, uint count) {
#define SUBTRACT(kind) PUT(kind, y, GET(kind, y) - GET(kind, x) * factor)
    SWEEP(count, SUBTRACT)
}

// y -= A factors, a GEMV. The `columns` of `a` lie `pitch` apart, and the factors lie `step` apart.
INLINE void subtract_columns(SPACE REAL* y, const SPACE REAL* a, Stride pitch, const SPACE REAL* factors,
                             Stride step, uint columns, uint count) {
#if GPU_STYLE
    // An element stays in a register, so that no load waits for a store.
    for (uint i = ITEM; i < count; i += ITEMS) {
        REAL rest = y[i];
        for (uint column = 0; column < columns; column++) rest -= a[column * pitch + i] * factors[column * step];
        y[i] = rest;
    }
#else
    for (; columns >= 4; columns -= 4, a += 4 * pitch, factors += 4 * step) {
        const REAL p = factors[0];
        const REAL q = factors[step];
        const REAL r = factors[2 * step];
        const REAL s = factors[3 * step];
#define SUBTRACT_FOUR(kind)                                                                                  \
    PUT(kind, y, GET(kind, y) - GET(kind, a) * p - GET(kind, a + pitch) * q - GET(kind, a + 2 * pitch) * r - \
                 GET(kind, a + 3 * pitch) * s)
        SWEEP(count, SUBTRACT_FOUR)
    }
    for (; columns > 0; columns--, a += pitch, factors += step) subtract_multiple(y, a, *factors, count);
#endif
}

// Makes a Householder reflector: a `v` for which I - v v' clears all of `x` but its first element. Gives what that
// element becomes. The signs are LAPACK's. If there is nothing to clear, `v` is left as it is, which must be zero.
// A SYNC must come between the last write to `x` and this call. It ends with a SYNC of its own.
INLINE REAL make_reflector(Team team, const SPACE REAL* x, SPACE REAL* v, uint count) {
    // 1. Find a scale at which no square overflows or underflows.
    const REAL head = x[0];
    const REAL tail = max_abs(team, x + 1, count - 1);
    const REAL unit = fmin(fmax(fmax(tail, fabs(head)), TYPED(TINY)), 1 / TYPED(TINY));
    const REAL scale = 1 / unit;

    // 2. Find the scaled norm of `x`.
    TOTAL(sum);
#define SQUARE(kind)                                 \
    const Kind_##kind scaled = GET(kind, x) * scale; \
    sum_##kind += scaled * scaled
    SWEEP(count, SQUARE)
    const REAL norm = copysign(sqrt(TEAM_TOTAL(team_sum, sum)), head);

    // 3. `v` is `x` with its norm added to its first element, at a length of sqrt(2).
    const REAL peak = head * scale + norm;
    const REAL factor = 1 / sqrt(norm * peak);
#define NORMALIZE(kind) PUT(kind, v, GET(kind, x) * scale * factor)
    SWEEP(tail != 0 ? count : 0, NORMALIZE)
    if (ITEM == 0 && tail != 0) v[0] = peak * factor;
    SYNC;
    return tail == 0 ? head : -norm * unit;
}
