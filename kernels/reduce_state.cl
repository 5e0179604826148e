// What each reduction keeps while it runs, for one result (State) and for WIDTH of them (States).
//
// One of TAKES_SUM, _PROD, _MAX, _MIN, _ARGMAX, _ARGMIN and _VARIANCE is defined.
// VALUES    The dtype that is reduced, in its value type. Integer sums and products are given u64, which wraps.
// FLOATING  Whether that is a float.
// IDENTITY  A value that changes no result.
// RESULT    The output's dtype.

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

// Beside its value, a state keeps a position, a sum of squares, a power of two, or nothing.
#if defined(TAKES_ARGMAX) || defined(TAKES_ARGMIN)
#define OTHER INDEX
#define NO_OTHER ((INDEX)(-1))
#define OTHER_OF(value, position) (position)
#define COMBINE(width, a, b)                                                                                   \
    const VECTOR(MASK(NUMBER), width) earlier = CONVERT(MASK(NUMBER), width, b.other < a.other);               \
    const VECTOR(MASK(NUMBER), width) take = BEATS(b.value, a.value) || (earlier && !BEATS(a.value, b.value)); \
    a.value = take ? b.value : a.value;                                                                        \
    a.other = CONVERT(MASK(INDEX), width, take) ? b.other : a.other;
#define FINISH(state) (long)state.other
#else
#define OTHER NUMBER
#define NO_OTHER 0
#endif

#if defined(TAKES_VARIANCE)
#define OTHER_OF(value, position) ((value) * (value))
#define COMBINE(width, a, b) a.value += b.value; a.other += b.other;
#define FINISH(state) spread(state.value, state.other, FROM_WORD(VALUES, space->count)) / FROM_WORD(VALUES, space->divisor)
static inline NUMBER spread(NUMBER sum, NUMBER squares, NUMBER count) {
    const NUMBER corrected = isinf(squares) ? squares : squares - sum / count * sum;
    return corrected < 0 ? 0 : corrected;
}
#elif !defined(OTHER_OF)
#define OTHER_OF(value, position) 0
#endif

#if defined(TAKES_SUM)
#define COMBINE(width, a, b) a.value += b.value;
#elif defined(TAKES_PROD) && FLOATING
// The value is a fraction from 1 to 2, so that no group of factors can overflow or underflow.
#define COMBINE(width, a, b)                               \
    a.value *= b.value;                                    \
    a.other += fabs(a.value) >= 2 ? b.other + 1 : b.other; \
    a.value = fabs(a.value) >= 2 ? a.value / 2 : a.value;
#define FINISH(state) ldexp(state.value, (int)clamp(state.other, (NUMBER)(-4096), (NUMBER)4096))
#elif defined(TAKES_PROD)
#define COMBINE(width, a, b) a.value *= b.value;
#elif defined(TAKES_MAX) || defined(TAKES_MIN)
#define COMBINE(width, a, b) a.value = b.value BEYOND a.value || b.value != b.value ? b.value : a.value;
#endif

#if defined(TAKES_SUM) && FLOATING
#define FINISH(state) state.value / FROM_WORD(VALUES, space->divisor)
#elif !defined(FINISH)
#define FINISH(state) (VALUE(RESULT)) state.value
#endif

// A running total takes states one after another. For float sums it also gathers what each addition rounds away
// (Knuth's two-sum), so that its error does not grow with its length. That is dropped if the total is not finite.
#if FLOATING && (defined(TAKES_SUM) || defined(TAKES_VARIANCE))
#define GATHER_ERROR(width, error, before, added, after)       \
    {                                                          \
        const VECTOR(NUMBER, width) taken = after - before;    \
        error += (before - (after - taken)) + (added - taken); \
    }
#define CORRECT(total, error) total = error - error == 0 ? total + error : total;
#else
#define GATHER_ERROR(width, error, before, added, after)
#define CORRECT(total, error)
#endif

// The errors are no State of their own, which Intel's compiler would keep in private memory.
#define DEFINE_STATE(State, Total, suffix, width)                                                             \
    typedef struct { VECTOR(NUMBER, width) value; VECTOR(OTHER, width) other; } State;                        \
    typedef struct { State sum; VECTOR(NUMBER, width) value_error; VECTOR(OTHER, width) other_error; } Total; \
    INLINE State identity##suffix(void) {                                                                     \
        const State state = {(VECTOR(NUMBER, width))(IDENTITY), (VECTOR(OTHER, width))(NO_OTHER)};            \
        return state;                                                                                         \
    }                                                                                                         \
    INLINE State combine##suffix(State a, State b) {                                                          \
        COMBINE(width, a, b)                                                                                  \
        return a;                                                                                             \
    }                                                                                                         \
    INLINE Total no_total##suffix(void) {                                                                     \
        const Total total = {identity##suffix(), (VECTOR(NUMBER, width))0, (VECTOR(OTHER, width))0};          \
        return total;                                                                                         \
    }                                                                                                         \
    INLINE Total add##suffix(Total total, State added) {                                                      \
        const State after = combine##suffix(total.sum, added);                                                \
        GATHER_ERROR(width, total.value_error, total.sum.value, added.value, after.value)                     \
        GATHER_ERROR(width, total.other_error, total.sum.other, added.other, after.other)                     \
        total.sum = after;                                                                                    \
        return total;                                                                                         \
    }                                                                                                         \
    INLINE State settle##suffix(Total total) {                                                                \
        CORRECT(total.sum.value, total.value_error)                                                           \
        CORRECT(total.sum.other, total.other_error)                                                           \
        return total.sum;                                                                                     \
    }
DEFINE_STATE(State, Total, _one, 1)
DEFINE_STATE(States, Totals, _all, WIDTH)

// The states of some values, which have these positions among those of their results.
INLINE States states_of(WIDE(NUMBER) values, WIDE(INDEX) positions) {
#if defined(TAKES_PROD) && FLOATING
#define BITS_OF(x) AS(UNSIGNED(NUMBER), WIDTH, (WIDE(NUMBER))(x))
    const uint digits = sizeof(NUMBER) == 4 ? 23 : 52;
    const WIDE(NUMBER) raised = fabs(values) < 1 ? values * 0x1p64f : values;
    const WIDE(UNSIGNED(NUMBER)) exponents = BITS_OF(raised) & BITS_OF(INFINITY);
    const WIDE(NUMBER) fractions = AS(NUMBER, WIDTH, BITS_OF(raised) ^ exponents | BITS_OF(1));
    const WIDE(NUMBER) powers = CONVERT(NUMBER, WIDTH, CONVERT(int, WIDTH, exponents >> digits) - (sizeof(NUMBER) == 4 ? 127 : 1023));
    const WIDE(MASK(NUMBER)) is_plain = raised != 0 && fabs(raised) < INFINITY;
    const States states = {is_plain ? fractions : values, fabs(values) < 1 ? powers - 64 : powers};
#else
    const States states = {values, (WIDE(OTHER))(OTHER_OF(values, positions))};
#endif
    return states;
}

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
#if defined(TAKES_SUM) || defined(TAKES_VARIANCE)
    state.value = sub_group_reduce_add(state.value);
#ifdef TAKES_VARIANCE
    state.other = sub_group_reduce_add(state.other);
#endif
#else
    // What the extremes do with NaN is not specified, so it is looked for apart.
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
