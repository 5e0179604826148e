// The implicit QR iteration on a symmetric tridiagonal or an upper bidiagonal matrix. It follows team.cl.
//
// The iteration is serial, so a work-item takes a whole matrix: its diagonal `d` and its off-diagonal `e`. It only
// lists the Givens rotations that the eigenvectors or singular vectors need, and rotate_columns.cl applies them to all
// rows at once. The host alternates the two kernels for a fixed number of rounds. A matrix that has converged lists
// nothing.
//
// The job's `first` is this round, and `last` is the final one. Its `flags` holds SIDES and IS_SYMMETRIC.
//
// For each matrix, the scratch has a state and then a list of `room` entries for each side. A sweep adds a header to a
// list, with its first column and its signed number of steps, and then the cosine and the sine of each step.

// The sides that have vectors to rotate: none, the left, or both.
#define SIDES (job.flags & 3)
#define IS_SYMMETRIC (job.flags & 4)

typedef VECTOR(REAL, 2) Entry;
// The state has two entries: (the entries in use, the last row that has not converged), and (the start of the current
// block, the direction of its sweeps).
#define STATE 2
#define STATE_OF(batch) ((global Entry*)scratch + (batch) * (STATE + SIDES * (ulong)job.room))

// The matrix has been scaled to a norm of about 1. An off-diagonal element below FLOOR is negligible beside that, and
// products of a few numbers above FLOOR are still normal. LIFT scales up numbers whose squares would underflow.
#define FLOOR_float 1e-14f
#define FLOOR_double 1e-100
#define LIFT_float 0x1p80f
#define LIFT_double 0x1p600

// The cosine and the sine of the Givens rotation that turns (x, y) into (*length, 0).
INLINE Entry givens(REAL x, REAL y, REAL* length) {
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

// An unreduced block, seen from the end at which a sweep starts. It converges at the other end, `steps` away.
typedef struct {
    global REAL* d;
    global REAL* e;
    // Where the sweep lists its rotations.
    global Entry* left;
    global Entry* right;
    // 1 down the matrix, or -1 up it.
    int direction;
    int steps;
} Block;
#define D(i) block->d[(i) * block->direction]
#define E(i) block->e[(i) * block->direction]
#define RECORD(side, i, entry) if (records) block->side[i] = entry

// One implicit QR step on a tridiagonal block.
INLINE void sweep_symmetric(const Block* block, bool records) {
    const int steps = block->steps;

    // 1. The Wilkinson shift.
    const REAL corner = E(steps - 1);
    const REAL gap = (D(steps - 1) - D(steps)) / 2;
    const REAL shift = D(steps) - corner * (corner / (gap + copysign(sqrt(gap * gap + corner * corner), gap)));

    // 2. Chase the bulge to the end of the block.
    REAL diagonal = D(0);
    REAL off_diagonal = E(0);
    REAL x = diagonal - shift;
    REAL bulge = off_diagonal;
    for (int i = 0; i < steps; i++) {
        REAL length;
        const Entry rotation = givens(x, bulge, &length);
        RECORD(left, i, rotation);
        if (i > 0) E(i - 1) = length;
        const REAL next = D(i + 1);
        const REAL change = rotation.y * (next - diagonal) + 2 * rotation.x * off_diagonal;
        const REAL further = i + 1 < steps ? E(i + 1) : 0;
        D(i) = diagonal + rotation.y * change;
        diagonal = next - rotation.y * change;
        x = rotation.x * change - off_diagonal;
        bulge = rotation.y * further;
        off_diagonal = rotation.x * further;
    }
    D(steps) = diagonal;
    E(steps - 1) = x;
}

// One Golub-Kahan SVD step on a bidiagonal block. It chases the bulge with a rotation on each side in turn.
INLINE void sweep_bidiagonal(const Block* block, REAL shift, bool records) {
    REAL diagonal = D(0);
    REAL off_diagonal = E(0);
    REAL x = (fabs(diagonal) - shift) * (copysign((REAL)1, diagonal) + shift / diagonal);
    REAL bulge = off_diagonal;
    for (int i = 0; i < block->steps; i++) {
        REAL length;
        const Entry right = givens(x, bulge, &length);
        if (i > 0) E(i - 1) = length;
        const REAL above = right.x * off_diagonal - right.y * diagonal;
        const REAL next = D(i + 1);
        const REAL further = i + 1 < block->steps ? E(i + 1) : 0;
        const Entry left = givens(right.x * diagonal + right.y * off_diagonal, right.y * next, &length);
        D(i) = length;
        x = left.x * above + left.y * (right.x * next);
        diagonal = left.x * (right.x * next) - left.y * above;
        bulge = left.y * further;
        off_diagonal = left.x * further;
        RECORD(left, i, left);
        RECORD(right, i, right);
    }
    D(block->steps) = diagonal;
    E(block->steps - 1) = x;
}

// Demmel and Kahan's zero-shift QR step. It subtracts nothing, and moves a zero on the diagonal to the end.
INLINE void sweep_without_shift(const Block* block, bool records) {
    Entry left = (Entry)(1, 0);
    Entry right = left;
    for (int i = 0; i < block->steps; i++) {
        REAL length;
        right = givens(D(i) * right.x, E(i), &length);
        if (i > 0) E(i - 1) = left.y * length;
        left = givens(left.x * length, D(i + 1) * right.y, &length);
        D(i) = length;
        RECORD(left, i, left);
        RECORD(right, i, right);
    }
    const REAL rest = D(block->steps) * right.x;
    D(block->steps) = rest * left.x;
    E(block->steps - 1) = rest * left.y;
}

// The Wilkinson shift for an SVD step, or zero if rounding would lose that. It is the singular value of the last 2 x 2
// corner whose square is nearer to that of the last element. Always taking the lesser one can stall.
INLINE REAL singular_shift(const Block* block) {
    REAL least = fabs(D(block->steps));
    REAL largest = least;
    for (int i = 0; i < block->steps; i++) {
        least = fmin(least, fabs(D(i)));
        largest = fmax(largest, fmax(fabs(D(i)), fabs(E(i))));
    }
    const REAL p = fabs(D(block->steps - 1));
    const REAL q = E(block->steps - 1);
    const REAL r = fabs(D(block->steps));
    const REAL greater = (sqrt((p + r) * (p + r) + q * q) + sqrt((p - r) * (p - r) + q * q)) / 2;
    const REAL shift = r * r > p * p + q * q ? greater : p * (r / greater);
    return least <= TYPED(EPSILON) * largest || shift * shift <= TYPED(EPSILON) * D(0) * D(0) ? 0 : shift;
}

kernel void diagonalize(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID;
    if (batch >= job.batches) return;
    global REAL* d = MATRIX(first, 0, batch);
    global REAL* e = d + job.places[0].column;
    global Entry* state = STATE_OF(batch);
    global Entry* lists = state + STATE;

    // 1. Take up the state of the round before.
    int end = job.rows - 1;
    int last_start = job.rows;
    int direction = 1;
    if (job.first > 0) {
        end = (int)state[0].y;
        last_start = (int)state[1].x;
        direction = (int)state[1].y;
    }

    // COUPLES says that e[i] is not negligible. NaN counts as negligible, so it ends the iteration.
    const REAL tolerance = TYPED(EPSILON) * (IS_SYMMETRIC ? (REAL)0.5f : 2);
#define COUPLES(i) (fabs(e[i]) > tolerance * (fabs(d[i]) + fabs(d[(i) + 1])) + TYPED(FLOOR))
    uint used = 0;
    while (end > 0) {
        // 2. Deflate, and find the last unreduced block.
        int start = end;
        while (start > 0 && COUPLES(start - 1)) start--;
        if (start > 0) e[start - 1] = 0;
        if (start == end) {
            end--;
            continue;
        }
        const int steps = end - start;
        if (used + 1 + steps > job.room) break;

        // 3. Choose the direction, and write the headers. A new block is swept from its larger end, which suits graded
        // matrices.
        if (end < last_start) {
            direction = fabs(d[start]) >= fabs(d[end]) ? 1 : -1;
            last_start = start;
        }
        const int from = direction > 0 ? start : end;
        for (uint side = 0; side < SIDES; side++)
            lists[side * job.room + used] = (Entry)((REAL)from, (REAL)(direction * steps));

        // 4. Sweep. Read backwards, a bidiagonal matrix is its transpose, so the sides change places.
        global Entry* left = lists + used + 1;
        global Entry* right = left + (SIDES == 2 ? job.room : 0);
        const Block block = {
            .d = d + from,
            .e = e + from - (direction < 0),
            .left = direction > 0 ? left : right,
            .right = direction > 0 ? right : left,
            .direction = direction,
            .steps = steps,
        };
        if (IS_SYMMETRIC) {
            sweep_symmetric(&block, SIDES > 0);
        } else {
            const REAL shift = singular_shift(&block);
            if (shift == 0) sweep_without_shift(&block, SIDES > 0);
            else sweep_bidiagonal(&block, shift, SIDES > 0);
        }
        used += 1 + steps;
    }

    // 5. Save the state. A matrix that has not converged by the final round is marked with NaN.
    state[0] = (Entry)((REAL)used, (REAL)end);
    state[1] = (Entry)((REAL)last_start, (REAL)direction);
    if (job.first == job.last && end > 0) d[0] = NAN;
}
