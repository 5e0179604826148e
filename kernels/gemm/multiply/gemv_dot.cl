// The multiply of gemv_cpu.cl for a column-major b: dot products of a few packed rows of a with columns of b, which it
// reads in order. Needs workspace.cl, and an operand b whose pieces are WIDTH positions of k.
//
// DOT_ROWS  rows whose dot products with four columns fit in the registers.

#define AHEAD_BYTES 2048

#define LANE_SUM_2(v) (v.x + v.y)
#define LANE_SUM_4(v) LANE_SUM_2((v.lo + v.hi))
#define LANE_SUM_8(v) LANE_SUM_4((v.lo + v.hi))
#define LANE_SUM_16(v) LANE_SUM_8((v.lo + v.hi))
#define LANE_SUM(v) PASTE(LANE_SUM_, WIDTH)(v)

// Adds the dot products of `rows` rows, `pitch` apart, with four columns of b from `column` on, at `depth` positions
// of k from `first_k` on. Columns past the edge repeat the last one.
INLINE void add_dots(WORKSPACE ACC* acc, int stride, WORKSPACE const ACC* a, int pitch, const int rows,
                     const b_Operand* b, int column, long first_k, int depth) {
    int columns[4];
    UNROLL for (int j = 0; j < 4; j++) columns[j] = min(column + j, b->count - 1);
    ACC_VECTOR(4) totals[DOT_ROWS];
    UNROLL for (int i = 0; i < DOT_ROWS; i++) totals[i] = 0;

    // Whole vectors of k.
    long k = 0;
    if (depth >= WIDTH) {
        // The prefetch takes the next four columns as one stream, which they are in a dense b.
        global const b_Element* ahead = b_address(b, column + 4, first_k) + AHEAD_BYTES / sizeof(b_Element);
        AccVec dots[DOT_ROWS][4];
        UNROLL for (int i = 0; i < DOT_ROWS; i++)
            UNROLL for (int j = 0; j < 4; j++) dots[i][j] = 0;
        ROLLED for (; k + WIDTH <= depth; k += WIDTH)
            UNROLL for (int j = 0; j < 4; j++) {
                const AccVec right = b_piece(b, columns[j], first_k + k);
                if (j * WIDTH * sizeof(b_Element) % 64 == 0) PREFETCH(ahead + 4 * k + j * WIDTH);
                UNROLL for (int i = 0; i < DOT_ROWS; i++)
                    if (i < rows) dots[i][j] += VECTOR_OF(a + i * pitch + k) * right;
            }
        UNROLL for (int i = 0; i < DOT_ROWS; i++)
            if (i < rows)
                totals[i] = (ACC_VECTOR(4))(LANE_SUM(dots[i][0]), LANE_SUM(dots[i][1]),
                                            LANE_SUM(dots[i][2]), LANE_SUM(dots[i][3]));
    }

    // The remaining positions of k.
    ROLLED for (; k < depth; k++) {
        const ACC_VECTOR(4) right =
            (ACC_VECTOR(4))(b_element(b, columns[0], first_k + k), b_element(b, columns[1], first_k + k),
                            b_element(b, columns[2], first_k + k), b_element(b, columns[3], first_k + k));
        UNROLL for (int i = 0; i < DOT_ROWS; i++) if (i < rows) totals[i] += a[i * pitch + k] * right;
    }
    UNROLL for (int i = 0; i < DOT_ROWS; i++)
        UNROLL for (int j = 0; j < 4; j++)
            if (i < rows) acc[i * stride + column + j] += PART(4, totals[i], j);
}
