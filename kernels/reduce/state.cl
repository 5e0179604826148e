// The arithmetic of each reduction. A State is the partial result of some values: its `value`, and an `other` field
// that some reductions need. States holds WIDTH of them as vectors.
//
// TAKES_SUM  Or TAKES_PROD, _MAX, _MIN, _ARGMAX, _ARGMIN, _VARIANCE or _NORM: one of these is defined.
// VALUES     The dtype that is reduced, in its value type. Integer sums and products are given u64, which wraps.
// FLOATING   1 if that is a float.
// IDENTITY   A value that changes no result.
// RESULT     The output's dtype.
//
// Each reduction has a section below, which defines:
//
//   COMBINE(width, a, b)  Statements that combine the state `b` into the state `a`.
//   FINISH(state)         The result.
//   OTHER, NO_OTHER       The type of `other`, and what it holds for no values.
//   OTHER_OF              What it holds for one value at a position, unless `states_of` has a case of its own.

#define NUMBER VALUE(VALUES)

#if defined(TAKES_MAX) || defined(TAKES_ARGMAX)
#define BEYOND >
#define SUB_GROUP_EXTREME sub_group_reduce_max
#else
#define BEYOND <
#define SUB_GROUP_EXTREME sub_group_reduce_min
#endif
// Whether x is strictly more extreme than y. NaN is the most extreme.
#define BEATS(x, y) (x BEYOND y || (x != x && y == y))

#if defined(TAKES_SUM)
#define COMBINE(width, a, b) a.value += b.value;
#if FLOATING
#define FINISH(state) state.value / FROM_WORD(VALUES, space->divisor)
#endif

#elif defined(TAKES_PROD) && FLOATING
// The value is a significand from 1 to 2 and `other` is its exponent, so no group of factors overflows or underflows.
#define COMBINE(width, a, b)                               \
    a.value *= b.value;                                    \
    a.other += fabs(a.value) >= 2 ? b.other + 1 : b.other; \
    a.value = fabs(a.value) >= 2 ? a.value / 2 : a.value;
#define FINISH(state) ldexp(state.value, (int)clamp(state.other, (NUMBER)(-4096), (NUMBER)4096))

#elif defined(TAKES_PROD)
#define COMBINE(width, a, b) a.value *= b.value;

#elif defined(TAKES_MAX) || defined(TAKES_MIN)
#define COMBINE(width, a, b) a.value = b.value BEYOND a.value || b.value != b.value ? b.value : a.value;

#elif defined(TAKES_ARGMAX) || defined(TAKES_ARGMIN)
// `other` is the value's position. Of equal values, the earlier wins.
#define OTHER INDEX
#define NO_OTHER ((INDEX)(-1))
#define OTHER_OF(value, position) (position)
#define COMBINE(width, a, b)                                                                                   \
    const VECTOR(MASK(NUMBER), width) earlier = CONVERT(MASK(NUMBER), width, b.other < a.other);               \
    const VECTOR(MASK(NUMBER), width) take = BEATS(b.value, a.value) || (earlier && !BEATS(a.value, b.value)); \
    a.value = take ? b.value : a.value;                                                                        \
    a.other = CONVERT(MASK(INDEX), width, take) ? b.other : a.other;
#define FINISH(state) (long)state.other

#elif defined(TAKES_VARIANCE)
// The corrected two-pass algorithm. The values are distances from a rounded mean, and `other` sums their squares.
// Their own sum would be zero but for that rounding, and corrects for it.
#define OTHER_OF(value, position) ((value) * (value))
#define COMBINE(width, a, b) \
    a.value += b.value;      \
    a.other += b.other;
#define FINISH(state) \
    corrected_squares(state.value, state.other, FROM_WORD(VALUES, space->count)) / FROM_WORD(VALUES, space->divisor)
static inline NUMBER corrected_squares(NUMBER sum, NUMBER squares, NUMBER count) {
    const NUMBER corrected = isinf(squares) ? squares : squares - sum / count * sum;
    return corrected < 0 ? 0 : corrected;
}

#elif defined(TAKES_NORM)
// A scaled sum of squares with three ranges, as in Blue's algorithm. Before it is squared, a value is multiplied by
// a scale, which `other` holds: SCALE for a value below SMALL, 1 / SCALE for one above LARGE, and otherwise 1.
#define OTHER NUMBER
#define NO_OTHER SCALE
// 2^exponent for a float, and 2^(8 exponent) for a double, whose range is eight times as wide.
#define POWER(exponent) PASTE(POWER_OF_, NUMBER)(exponent)
#define POWER_OF_float(exponent) as_float((127 + exponent) << 23)
#define POWER_OF_double(exponent) as_double((1023 + 8L * exponent) << 52)
#define SMALL POWER(-36)
#define LARGE POWER(48)
#define SCALE POWER(84)
#define INVERSE_SCALE POWER(-84)
// Moves a sum of squares to a scale that is no larger. From two ranges away, nothing of it is left.
#define RESCALE(width, squares, from, to)                                                                             \
    {                                                                                                                 \
        const VECTOR(NUMBER, width) zero = 0;                                                                         \
        const VECTOR(NUMBER, width) ratio = from == to ? zero + 1 : from == to * SCALE ? zero + INVERSE_SCALE : zero; \
        squares = squares * ratio * ratio;                                                                            \
    }
// Brings two states to the scale of the one with the larger values, and declares that as `scale`.
#define ALIGN(width, a, b)                                                     \
    const VECTOR(NUMBER, width) scale = b.other < a.other ? b.other : a.other; \
    RESCALE(width, a.value, a.other, scale)                                    \
    RESCALE(width, b.value, b.other, scale)                                    \
    a.other = b.other = scale;
#define COMBINE(width, a, b) \
    ALIGN(width, a, b)       \
    a.value += b.value;
#define FINISH(state) sqrt(state.value) * (state.other == 1 ? 1 : state.other < 1 ? SCALE : INVERSE_SCALE)
#endif

// What a section leaves undefined.
#ifndef OTHER
#define OTHER NUMBER
#define NO_OTHER 0
#endif
#ifndef OTHER_OF
#define OTHER_OF(value, position) 0
#endif
#ifndef FINISH
#define FINISH(state) (VALUE(RESULT)) state.value
#endif

// A Total takes states one after another. For float sums this is compensated summation: Knuth's TwoSum collects what
// each addition rounds away, so the error does not grow with the length. A total that is not finite is not corrected.
#if FLOATING && (defined(TAKES_SUM) || defined(TAKES_VARIANCE) || defined(TAKES_NORM))
#define ADD_ROUNDING_ERROR(width, error, before, added, after) \
    {                                                          \
        const VECTOR(NUMBER, width) taken = after - before;    \
        error += (before - (after - taken)) + (added - taken); \
    }
#define CORRECT(total, error) total = error - error == 0 ? total + error : total;
#else
#define ADD_ROUNDING_ERROR(width, error, before, added, after)
#define CORRECT(total, error)
#endif

// PREPARE comes before an addition to a Total. OTHER_IS_SUM says whether `other` needs compensating too.
#ifdef TAKES_NORM
#define PREPARE(width, total, added)                       \
    const VECTOR(NUMBER, width) earlier = total.sum.other; \
    ALIGN(width, total.sum, added)                         \
    RESCALE(width, total.value_error, earlier, scale)
#define OTHER_IS_SUM 0
#else
#define PREPARE(width, total, added)
#define OTHER_IS_SUM 1
#endif

// Defines a State and a Total of `width` lanes, and their functions. The errors are not kept as a second State, which
// Intel's compiler would put in private memory.
#define DEFINE_STATE(State, Total, suffix, width)                                                    \
    typedef struct {                                                                                 \
        VECTOR(NUMBER, width) value;                                                                 \
        VECTOR(OTHER, width) other;                                                                  \
    } State;                                                                                         \
    typedef struct {                                                                                 \
        State sum;                                                                                   \
        VECTOR(NUMBER, width) value_error;                                                           \
        VECTOR(OTHER, width) other_error;                                                            \
    } Total;                                                                                         \
    INLINE State identity##suffix(void) {                                                            \
        const State state = {(VECTOR(NUMBER, width))(IDENTITY), (VECTOR(OTHER, width))(NO_OTHER)};   \
        return state;                                                                                \
    }                                                                                                \
    INLINE State combine##suffix(State a, State b) {                                                 \
        COMBINE(width, a, b)                                                                         \
        return a;                                                                                    \
    }                                                                                                \
    INLINE Total empty_total##suffix(void) {                                                         \
        const Total total = {identity##suffix(), (VECTOR(NUMBER, width))0, (VECTOR(OTHER, width))0}; \
        return total;                                                                                \
    }                                                                                                \
    INLINE Total add##suffix(Total total, State added) {                                             \
        PREPARE(width, total, added)                                                                 \
        const State after = combine##suffix(total.sum, added);                                       \
        ADD_ROUNDING_ERROR(width, total.value_error, total.sum.value, added.value, after.value)      \
        if (OTHER_IS_SUM) {                                                                          \
            ADD_ROUNDING_ERROR(width, total.other_error, total.sum.other, added.other, after.other)  \
        }                                                                                            \
        total.sum = after;                                                                           \
        return total;                                                                                \
    }                                                                                                \
    INLINE State corrected##suffix(Total total) {                                                    \
        CORRECT(total.sum.value, total.value_error)                                                  \
        CORRECT(total.sum.other, total.other_error)                                                  \
        return total.sum;                                                                            \
    }
DEFINE_STATE(State, Total, _one, 1)
DEFINE_STATE(States, Totals, _all, WIDTH)

// A state for each value. `positions` say where each lies among the values of its result.
INLINE States states_of(WIDE(NUMBER) values, WIDE(INDEX) positions) {
#if defined(TAKES_PROD) && FLOATING
#define BITS_OF(x) AS(UNSIGNED(NUMBER), WIDTH, (WIDE(NUMBER))(x))
    // `frexp` on the bits. Values below 1 are first raised by 2^64, so that no denormal is left.
    const uint digits = sizeof(NUMBER) == 4 ? 23 : 52;
    const int bias = sizeof(NUMBER) == 4 ? 127 : 1023;
    const WIDE(NUMBER) raised = fabs(values) < 1 ? values * 0x1p64f : values;
    const WIDE(UNSIGNED(NUMBER)) exponents = BITS_OF(raised) & BITS_OF(INFINITY);
    const WIDE(NUMBER) significands = AS(NUMBER, WIDTH, BITS_OF(raised) ^ exponents | BITS_OF(1));
    const WIDE(NUMBER) powers = CONVERT(NUMBER, WIDTH, CONVERT(int, WIDTH, exponents >> digits) - bias);
    const WIDE(MASK(NUMBER)) is_plain = raised != 0 && fabs(raised) < INFINITY;
    const States states = {is_plain ? significands : values, fabs(values) < 1 ? powers - 64 : powers};
#elif defined(TAKES_NORM)
    const WIDE(NUMBER) one = 1;
    const WIDE(NUMBER) scales = fabs(values) > LARGE ? one * INVERSE_SCALE : fabs(values) < SMALL ? one * SCALE : one;
    const States states = {values * scales * (values * scales), scales};
#else
    const States states = {values, (WIDE(OTHER))(OTHER_OF(values, positions))};
#endif
    return states;
}

// Splits States into an array of WIDTH.
INLINE void separate(States states, State* lanes) {
    NUMBER values[WIDTH];
    OTHER others[WIDTH];
    TO_LANES(NUMBER, WIDTH, states.value, values)
    TO_LANES(OTHER, WIDTH, states.other, others)
    UNROLL for (int lane = 0; lane < WIDTH; lane++) {
        lanes[lane].value = values[lane];
        lanes[lane].other = others[lane];
    }
}

// Combines the states of a sub-group, and gives all of it the answer. OpenCL has no such operation for products.
#if SUB_GROUPS && !defined(TAKES_PROD)
INLINE State combine_sub_group(State state) {
#if defined(TAKES_NORM)
    const NUMBER scale = sub_group_reduce_min(state.other);
    RESCALE(1, state.value, state.other, scale)
    state.value = sub_group_reduce_add(state.value);
    state.other = scale;
#elif defined(TAKES_SUM) || defined(TAKES_VARIANCE)
    state.value = sub_group_reduce_add(state.value);
#ifdef TAKES_VARIANCE
    state.other = sub_group_reduce_add(state.other);
#endif
#else
    // OpenCL does not say what these builtins do with NaN, so they never see one, and `sub_group_any` finds it.
    const NUMBER own = state.value;
    state.value = SUB_GROUP_EXTREME(own == own ? own : IDENTITY);
#if FLOATING
    if (sub_group_any(own != own)) state.value = NAN;
#endif
#if defined(TAKES_ARGMAX) || defined(TAKES_ARGMIN)
    state.other = sub_group_reduce_min(own == state.value || own != own ? state.other : NO_OTHER);
#endif
#endif
    return state;
}
#endif
