// The multiply of gemv_cpu.cl for a row-major b: it adds multiples of the rows of b, in order, to a few rows of
// accumulators. Needs workspace.cl, an operand a, and an operand b whose pieces are WIDTH columns.
//
// MAX_ROWS  the most rows of a.

#define RUN 8 // rows of b that are added in one pass over the accumulators, which stay in the first-level cache

// Adds `run` rows of b from `first_k` on.
INLINE void axpy(WORKSPACE ACC* acc, int stride, const a_Operand* a, const b_Operand* b, long first_k, const int run) {
    ACC left[MAX_ROWS][RUN];
    ROLLED for (int row = 0; row < a->count; row++)
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) left[row][k] = a_element(a, row, first_k + k);

    // Whole vectors of columns.
    int column = 0;
    ROLLED for (; column + WIDTH <= b->count; column += WIDTH) {
        AccVec right[RUN];
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) right[k] = b_piece(b, column, first_k + k);
        ROLLED for (int row = 0; row < a->count; row++) {
            AccVec sum = VECTOR_OF(acc + row * stride + column);
            UNROLL for (int k = 0; k < RUN; k++) if (k < run) sum += left[row][k] * right[k];
            VECTOR_OF(acc + row * stride + column) = sum;
        }
    }

    // The remaining columns.
    ROLLED for (; column < b->count; column++) {
        ACC right[RUN];
        UNROLL for (int k = 0; k < RUN; k++) if (k < run) right[k] = b_element(b, column, first_k + k);
        ROLLED for (int row = 0; row < a->count; row++) {
            ACC sum = acc[row * stride + column];
            UNROLL for (int k = 0; k < RUN; k++) if (k < run) sum += left[row][k] * right[k];
            acc[row * stride + column] = sum;
        }
    }
}
