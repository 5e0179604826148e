// The implicit QR iteration on a symmetric tridiagonal or an upper bidiagonal matrix. It follows team.cl.
//
// That is serial, so `diagonalize` gives a work-item a matrix, and only lists its rotations. Then `rotate_columns` applies them
// to all rows at once. The host alternates the two for a fixed number of rounds, and a finished matrix lists nothing.
// `first` is the round, and `last` the final one. A round has `room` entries.
//
// The scratch has for each matrix a state, and a list for each side that has vectors. A list has for each sweep its first
// column and its signed length, and then a cosine and a sine for each step.

#define SIDES (job.flags & 3)
#define IS_SYMMETRIC (job.flags & 4)

typedef VECTOR(REAL, 2) Entry;
// The entries in use and the last row that is not done; then the start of the current block, and its direction.
#define STATE 2
#define STATE_OF(batch) ((global Entry*)scratch + (batch) * (STATE + SIDES * (ulong)job.room))

// The matrix has a size of about 1. Beside that, products of a few numbers above the floor are still normal.
#define FLOOR_float 1e-14f
#define FLOOR_double 1e-100
#define LIFT_float 0x1p80f
#define LIFT_double 0x1p600

// The cosine and the sine that turn (x, y) into (*length, 0).
INLINE Entry rotation(REAL x, REAL y, REAL* length) {
    const REAL square = x * x + y * y;
    if (square > TYPED(TINY) / TYPED(EPSILON)) {
        *length = sqrt(square);
        return (Entry)(x, y) / *length;
    }
    const Entry lifted = (Entry)(x, y) * TYPED(LIFT);
    const REAL root = sqrt(lifted.x * lifted.x + lifted.y * lifted.y);
    *length = root / TYPED(LIFT);
    return root > 0 ? lifted / root : (Entry)(1, 0);
}

// A block seen from the end at which a sweep starts. It converges at the other, `steps` away.
typedef struct { global REAL *d, *e; global Entry *left, *right; int way, steps; } Block;
#define D(i) block->d[(i) * block->way]
#define E(i) block->e[(i) * block->way]
#define NOTE(side, i, entry) if (records) block->side[i] = entry

INLINE void sweep_symmetric(const Block* block, bool records) {
    const int steps = block->steps;
    // Wilkinson's shift.
    const REAL corner = E(steps - 1), gap = (D(steps - 1) - D(steps)) / 2;
    const REAL shift = D(steps) - corner * (corner / (gap + copysign(sqrt(gap * gap + corner * corner), gap)));
    REAL own = D(0), beside = E(0), x = own - shift, bulge = beside;
    for (int i = 0; i < steps; i++) {
        REAL length;
        const Entry turn = rotation(x, bulge, &length);
        NOTE(left, i, turn);
        if (i > 0) E(i - 1) = length;
        const REAL next = D(i + 1), change = turn.y * (next - own) + 2 * turn.x * beside, further = i + 1 < steps ? E(i + 1) : 0;
        D(i) = own + turn.y * change;
        own = next - turn.y * change;
        x = turn.x * change - beside;
        bulge = turn.y * further, beside = turn.x * further;
    }
    D(steps) = own, E(steps - 1) = x;
}

INLINE void sweep_bidiagonal(const Block* block, REAL shift, bool records) {
    REAL own = D(0), beside = E(0), x = (fabs(own) - shift) * (copysign((REAL)1, own) + shift / own), bulge = beside;
    for (int i = 0; i < block->steps; i++) {
        REAL length;
        const Entry right = rotation(x, bulge, &length);
        if (i > 0) E(i - 1) = length;
        const REAL above = right.x * beside - right.y * own, next = D(i + 1), further = i + 1 < block->steps ? E(i + 1) : 0;
        const Entry left = rotation(right.x * own + right.y * beside, right.y * next, &length);
        D(i) = length;
        x = left.x * above + left.y * (right.x * next);
        own = left.x * (right.x * next) - left.y * above;
        bulge = left.y * further, beside = left.x * further;
        NOTE(left, i, left);
        NOTE(right, i, right);
    }
    D(block->steps) = own, E(block->steps - 1) = x;
}

// Demmel and Kahan's form, which subtracts nothing, and so moves a zero on the diagonal to the end.
INLINE void sweep_without_shift(const Block* block, bool records) {
    Entry left = (Entry)(1, 0), right = left;
    for (int i = 0; i < block->steps; i++) {
        REAL length;
        right = rotation(D(i) * right.x, E(i), &length);
        if (i > 0) E(i - 1) = left.y * length;
        left = rotation(left.x * length, D(i + 1) * right.y, &length);
        D(i) = length;
        NOTE(left, i, left);
        NOTE(right, i, right);
    }
    const REAL rest = D(block->steps) * right.x;
    D(block->steps) = rest * left.x, E(block->steps - 1) = rest * left.y;
}

// The lesser singular value of the last corner, or zero where a shift would be lost.
INLINE REAL singular_shift(const Block* block) {
    REAL least = fabs(D(block->steps)), largest = least;
    for (int i = 0; i < block->steps; i++) least = fmin(least, fabs(D(i))), largest = fmax(largest, fmax(fabs(D(i)), fabs(E(i))));
    const REAL p = fabs(D(block->steps - 1)), q = E(block->steps - 1), r = fabs(D(block->steps));
    const REAL shift = p * (2 * r / (sqrt((p + r) * (p + r) + q * q) + sqrt((p - r) * (p - r) + q * q)));
    return least <= TYPED(EPSILON) * largest || shift * shift <= TYPED(EPSILON) * D(0) * D(0) ? 0 : shift;
}

kernel void diagonalize(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID;
    if (batch >= job.batches) return;
    global REAL *d = MATRIX(first, 0, batch), *e = d + job.places[0].column;
    global Entry *state = STATE_OF(batch), *lists = state + STATE;
    int end = job.rows - 1, last_start = job.rows, way = 1;
    if (job.first > 0) end = (int)state[0].y, last_start = (int)state[1].x, way = (int)state[1].y;
    // NaN counts as negligible, so it ends the iteration.
    const REAL tolerance = TYPED(EPSILON) * (IS_SYMMETRIC ? (REAL)0.5f : 2);
#define COUPLES(i) (fabs(e[i]) > tolerance * (fabs(d[i]) + fabs(d[(i) + 1])) + TYPED(FLOOR))
    uint used = 0;
    while (end > 0) {
        int start = end;
        while (start > 0 && COUPLES(start - 1)) start--;
        if (start > 0) e[start - 1] = 0;
        if (start == end) {
            end--;
            continue;
        }
        const int steps = end - start;
        if (used + 1 + steps > job.room) break;
        // A new block is swept from its larger end, which suits graded matrices.
        if (end < last_start) way = fabs(d[start]) >= fabs(d[end]) ? 1 : -1, last_start = start;
        const int from = way > 0 ? start : end;
        for (uint side = 0; side < SIDES; side++) lists[side * job.room + used] = (Entry)((REAL)from, (REAL)(way * steps));
        // Read backwards, a bidiagonal matrix is its transpose.
        global Entry *left = lists + used + 1, *right = left + (SIDES == 2 ? job.room : 0);
        const Block block = {d + from, e + from - (way < 0), way > 0 ? left : right, way > 0 ? right : left, way, steps};
        if (IS_SYMMETRIC) {
            sweep_symmetric(&block, SIDES > 0);
        } else {
            const REAL shift = singular_shift(&block);
            if (shift == 0) sweep_without_shift(&block, SIDES > 0);
            else sweep_bidiagonal(&block, shift, SIDES > 0);
        }
        used += 1 + steps;
    }
    state[0] = (Entry)((REAL)used, (REAL)end), state[1] = (Entry)((REAL)last_start, (REAL)way);
    if (job.first == job.last && end > 0) d[0] = NAN;
}

#if GPU_STYLE
// Applies a list to a row. Its elements are loaded AHEAD at a time, so that their latencies overlap.
#define AHEAD 8
INLINE void rotate_row(global REAL* row, long pitch, const global Entry* list, uint used) {
    for (uint at = 0; at < used;) {
        const Entry header = list[at++];
        const long step = header.y > 0 ? pitch : -pitch;
        const uint steps = (uint)fabs(header.y);
        global REAL* first = row + (int)header.x * pitch;
        REAL held = *first;
        for (uint done = 0; done < steps; done += AHEAD) {
            REAL next[AHEAD];
            Entry turns[AHEAD];
            UNROLL for (uint i = 0; i < AHEAD; i++) {
                const uint number = min(done + i, steps - 1);
                next[i] = first[(number + 1) * step], turns[i] = list[at + number];
            }
            UNROLL for (uint i = 0; i < AHEAD; i++) if (done + i < steps) {
                first[(done + i) * step] = held * turns[i].x + next[i] * turns[i].y;
                held = next[i] * turns[i].x - held * turns[i].y;
            }
        }
        first[steps * step] = held;
        at += steps;
    }
}
#else
// Applies a list to `vectors` pieces of each column, where a piece is a `kind`. A column that one rotation finishes is
// stored, and the other stays in registers for the next.
#define DEFINE_ROTATE(name, kind, width, vectors)                                                       \
    INLINE void name(global REAL* rows, long pitch, const global Entry* list, uint used) {              \
        for (uint at = 0; at < used;) {                                                                 \
            const Entry header = list[at++];                                                            \
            const long step = header.y > 0 ? pitch : -pitch;                                            \
            global REAL* column = rows + (int)header.x * pitch;                                         \
            Kind_##kind held[vectors];                                                                  \
            UNROLL for (int i = 0; i < vectors * width; i += width) held[i / width] = GET(kind, column); \
            for (const uint end = at + (uint)fabs(header.y); at < end; at++, column += step) {          \
                const Entry turn = list[at];                                                            \
                UNROLL for (int i = 0; i < vectors * width; i += width) {                               \
                    const Kind_##kind next = GET(kind, column + step);                                  \
                    PUT(kind, column, held[i / width] * turn.x + next * turn.y);                        \
                    held[i / width] = next * turn.x - held[i / width] * turn.y;                         \
                }                                                                                       \
            }                                                                                           \
            UNROLL for (int i = 0; i < vectors * width; i += width) PUT(kind, column, held[i / width]); \
        }                                                                                               \
    }
DEFINE_ROTATE(rotate_row, one, 1, 1)
DEFINE_ROTATE(rotate_vector, many, WIDTH, 1)
DEFINE_ROTATE(rotate_strip, many, WIDTH, (ABREAST / WIDTH))
#endif

// A work-item takes ABREAST rows of one side. The left has `columns` rows, and the right has `rows`.
kernel void rotate_columns(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint share = (uint)REST(GLOBAL_ID, (ulong)job.shares), of_left = (job.columns + ABREAST - 1) / ABREAST;
    const bool is_right = share >= of_left;
    const uint top = (is_right ? share - of_left : share) * ABREAST, count = min((is_right ? job.rows : job.columns) - top, (uint)ABREAST);
    global REAL* rows = (is_right ? MATRIX(third, 2, batch) : MATRIX(second, 1, batch)) + top;
    const long pitch = is_right ? job.places[2].column : job.places[1].column;
    const global Entry *state = STATE_OF(batch), *list = state + STATE + (is_right ? job.room : 0);
    const uint used = (uint)state[0].x;
    uint done = 0;
#if !GPU_STYLE
    if (count == ABREAST) rotate_strip(rows, pitch, list, used), done = count;
    for (; done + WIDTH <= count; done += WIDTH) rotate_vector(rows + done, pitch, list, used);
#endif
    for (; done < count; done++) rotate_row(rows + done, pitch, list, used);
}
