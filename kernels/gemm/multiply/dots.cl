// The multiply for a CPU that takes dot products of a few packed rows of a with columns of b, which it reads in order.
// Needs workspace.cl, and a source for b whose pieces are WIDTH positions of k.
//
// DOT_ROWS  rows whose dot products with four columns fit in the registers.

#define TOTAL_2(v) (v.x + v.y)
#define TOTAL_4(v) TOTAL_2((v.lo + v.hi))
#define TOTAL_8(v) TOTAL_4((v.lo + v.hi))
#define TOTAL_16(v) TOTAL_8((v.lo + v.hi))
#define TOTAL(v) PASTE(TOTAL_, WIDTH)(v)

// Adds the dot products of `rows` rows, `pitch` apart, with four columns of b, `gap` apart from `column` on, at `depth`
// positions of k from `first_k` on. Columns past the edge repeat the last one.
INLINE void add_dots(WORKSPACE SUM* sums, int stride, WORKSPACE const SUM* a, int pitch, const int rows,
                     const b_Source* b, int column, int gap, long first_k, int depth) {
    int columns[4];
    UNROLL for (int j = 0; j < 4; j++) columns[j] = min(column + j * gap, b->count - 1);
    SUMS(4) totals[DOT_ROWS];
    UNROLL for (int i = 0; i < DOT_ROWS; i++) totals[i] = 0;
    long k = 0;
    if (depth >= WIDTH) {
        Sums dots[DOT_ROWS][4];
        UNROLL for (int i = 0; i < DOT_ROWS; i++) UNROLL for (int j = 0; j < 4; j++) dots[i][j] = 0;
        ROLLED for (; k + WIDTH <= depth; k += WIDTH)
            UNROLL for (int j = 0; j < 4; j++) {
                const Sums right = b_piece(b, columns[j], first_k + k);
                UNROLL for (int i = 0; i < DOT_ROWS; i++)
                    if (i < rows) dots[i][j] += VECTOR_OF(a + i * pitch + k) * right;
            }
        UNROLL for (int i = 0; i < DOT_ROWS; i++)
            if (i < rows)
                totals[i] = (SUMS(4))(TOTAL(dots[i][0]), TOTAL(dots[i][1]), TOTAL(dots[i][2]), TOTAL(dots[i][3]));
    }
    ROLLED for (; k < depth; k++) {
        const SUMS(4) right = (SUMS(4))(b_element(b, columns[0], first_k + k), b_element(b, columns[1], first_k + k),
                                        b_element(b, columns[2], first_k + k), b_element(b, columns[3], first_k + k));
        UNROLL for (int i = 0; i < DOT_ROWS; i++) if (i < rows) totals[i] += a[i * pitch + k] * right;
    }
    UNROLL for (int i = 0; i < DOT_ROWS; i++) UNROLL for (int j = 0; j < 4; j++)
        if (i < rows) sums[i * stride + column + j * gap] += PART(4, totals[i], j);
}
