// The loader that takes ROWS rows of a straight into one work-item's registers, for packed.cl. Needs an operand.
//
// PIECE   4 if the rows are aligned and go along k, and otherwise 1.
// OFFSET  int, or long if a work tile spans 2^31 elements.
//
// It goes through k in "runs", within which each row's elements are evenly spaced. A matrix has one run, and a window
// has one for each tap. Rows past the work tile's edge repeat the last one.

#define A_FOUR VECTOR(STORED(A_DTYPE), 4)

// All the work-items share `from`, so a GPU can keep it in scalar registers, and add 32-bit offsets to it.
typedef struct {
    global const OF(Element)* from;
    OFFSET offsets[ROWS];
    OFFSET step;
    uint padding; // a bit for each row that is zeros in this run
} OF(Rows);

// Moves to the run that position `k` lies in, and gives how many of the `depth` positions from there on it has.
INLINE int OF(start_run)(OF(Rows)* rows, const OF(Operand)* operand, int row, int k, int depth) {
    rows->padding = 0;
#if IS_WINDOW
    Spot tap;
    const int channel = find_element(&tap, operand->window, operand->element + k);
    UNROLL for (int i = 0; i < ROWS; i++) {
        Spot position;
        find_position(&position, operand->window, operand->position + min(row + i, operand->count - 1));
        const bool inside = is_inside(operand->window, &position, &tap);
        rows->offsets[i] = inside ? position.offset + tap.offset : 0;
        rows->padding |= (uint)!inside << i;
    }
    rows->from = operand->corner;
    rows->step = 1;
    return min((int)operand->window->channels.count - channel, depth);
#else
    UNROLL for (int i = 0; i < ROWS; i++)
        rows->offsets[i] = min(row + i, operand->count - 1) * (OFFSET)operand->across_stride;
    rows->from = OF(address)(operand, 0, k);
    rows->step = operand->k_stride;
    return depth;
#endif
}

// The next element of row `i`, or the one `ahead` of it, as it is stored.
INLINE OF(Element) OF(next_one)(const OF(Rows)* rows, const int i, const int ahead) {
    const OF(Element) bits = (rows->from + ahead * rows->step)[rows->offsets[i]];
    return rows->padding & 1u << i ? 0 : bits;
}

// The next four elements of row `i`, as they are stored.
INLINE A_FOUR OF(next_four)(const OF(Rows)* rows, const int i) {
#if PIECE == 4
    const A_FOUR bits = READ_PIECE(STORED(A_DTYPE), 4, rows->from + rows->offsets[i]);
    return rows->padding & 1u << i ? (A_FOUR)0 : bits;
#else
    return (A_FOUR)(OF(next_one)(rows, i, 0), OF(next_one)(rows, i, 1), OF(next_one)(rows, i, 2),
                    OF(next_one)(rows, i, 3));
#endif
}

INLINE void OF(advance)(OF(Rows)* rows, const int count) { rows->from += count * rows->step; }
