// The multiply for a CPU that adds multiples of the rows of b, which it reads in order, to a few rows of sums.
// Needs workspace.cl, a source for a, and one for b whose pieces are WIDTH columns.
//
// MOST_ROWS  the most rows of a.

#define RUN 8 // rows of b that are added in one pass over the sums, which stay in the first-level cache

// Adds `run` rows of b from `first_k` on.
INLINE void add_multiples(WORKSPACE SUM* sums, int stride, const a_Source* a, const b_Source* b,
                          long first_k, const int run) {
    SUM left[MOST_ROWS][RUN];
    ROLLED for (int row = 0; row < a->count; row++)
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) left[row][k] = a_element(a, row, first_k + k);
    int column = 0;
    ROLLED for (; column + WIDTH <= b->count; column += WIDTH) {
        Sums right[RUN];
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) right[k] = b_piece(b, column, first_k + k);
        ROLLED for (int row = 0; row < a->count; row++) {
            Sums sum = VECTOR_OF(sums + row * stride + column);
            UNROLL for (int k = 0; k < RUN; k++) if (k < run) sum += left[row][k] * right[k];
            VECTOR_OF(sums + row * stride + column) = sum;
        }
    }
    ROLLED for (; column < b->count; column++) {
        SUM right[RUN];
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) right[k] = b_element(b, column, first_k + k);
        ROLLED for (int row = 0; row < a->count; row++) {
            SUM sum = sums[row * stride + column];
            UNROLL for (int k = 0; k < RUN; k++) if (k < run) sum += left[row][k] * right[k];
            sums[row * stride + column] = sum;
        }
    }
}
