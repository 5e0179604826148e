// The multiply of gemv_gpu.cl: one work-item takes a few rows of a times a few columns of b, straight from global
// memory.
//
// ROWS       the most rows of a.
// COLUMNS    the columns of b: B_PIECE unless B_ALONG_K.
// STEP       neighbouring positions of k that are taken at a time: B_PIECE if B_ALONG_K.
// A_PIECE    STEP if the rows of a consist of aligned pieces that long; else 1.
//
// Rows and columns past the edge repeat earlier ones, and their accumulators must be dropped.

// The column of b that is read for column `first + j`, which may lie past the edge.
INLINE int b_column(const b_Operand* b, int first, int j) {
    return B_ALONG_K ? min(first + j, b->count - 1) : min(first, b->count - COLUMNS) + j;
}

// Adds STEP positions of k, from `k` on, for the columns from `first` on.
INLINE void multiply_step(ACC acc[ROWS][COLUMNS], const a_Operand* a, const b_Operand* b, int first, long k) {
    ACC right[STEP][COLUMNS];
    UNROLL for (int line = 0; line < (B_ALONG_K ? COLUMNS : STEP); line++) {
        const ACC_VECTOR(B_PIECE) piece =
            b_piece(b, b_column(b, first, B_ALONG_K ? line : 0), B_ALONG_K ? k : k + line);
        UNROLL for (int e = 0; e < B_PIECE; e++)
            right[B_ALONG_K ? e : line][B_ALONG_K ? line : e] = PART(B_PIECE, piece, e);
    }
    UNROLL for (int i = 0; i < ROWS; i++) {
        UNROLL for (int s = 0; s < STEP; s += A_PIECE) {
            const ACC_VECTOR(A_PIECE) piece = a_piece(a, min(i, a->count - 1), k + s);
            UNROLL for (int e = 0; e < A_PIECE; e++) {
                const ACC left = PART(A_PIECE, piece, e);
                UNROLL for (int j = 0; j < COLUMNS; j++) acc[i][j] += left * right[s + e][j];
            }
        }
    }
}

// Adds one position of k.
INLINE void multiply_one(ACC acc[ROWS][COLUMNS], const a_Operand* a, const b_Operand* b, int first, long k) {
    ACC right[COLUMNS];
    UNROLL for (int j = 0; j < COLUMNS; j++) right[j] = b_element(b, b_column(b, first, j), k);
    UNROLL for (int i = 0; i < ROWS; i++) {
        const ACC left = a_element(a, min(i, a->count - 1), k);
        UNROLL for (int j = 0; j < COLUMNS; j++) acc[i][j] += left * right[j];
    }
}
