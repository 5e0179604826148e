// The micro-kernel: the multiply for a CPU's vector units, from packed panels. Needs workspace.cl.
//
// MICRO_ROWS, MICRO_VECTORS  the accumulators that stay in registers: so many rows of so many vectors.

#define MICRO_COLUMNS (MICRO_VECTORS * WIDTH)

// Multiplies MICRO_ROWS rows of a by the first `vectors` vectors of a panel of b. The product is added to `acc`, or
// replaces it if it `is_first`. The rows of a are `a_stride` apart, and its positions of k `a_step`.
INLINE void micro_kernel(WORKSPACE ACC* acc, const int acc_stride, WORKSPACE const ACC* a, const int a_stride,
                         const int a_step, WORKSPACE const ACC* b, long depth, bool is_first, const int vectors) {
    AccVec registers[MICRO_ROWS][MICRO_VECTORS];
#ifdef PAIR_DOT
    // The panels hold pairs of integers, as pair_dot.cl describes. The sums are exact, and are then scaled.
    IntVec sums[MICRO_ROWS][MICRO_VECTORS];
    UNROLL for (int i = 0; i < MICRO_ROWS; i++)
        UNROLL for (int j = 0; j < MICRO_VECTORS; j++) sums[i][j] = 0;
    ROLLED for (long pair = 0; pair < depth / 2; pair++)
        UNROLL for (int i = 0; i < MICRO_ROWS; i++)
            UNROLL for (int j = 0; j < MICRO_VECTORS; j++)
                if (j < vectors)
                    sums[i][j] +=
                        pair_dot((AccVec)a[i * a_stride + pair], VECTOR_OF(b + pair * MICRO_COLUMNS + j * WIDTH));
    UNROLL for (int i = 0; i < MICRO_ROWS; i++)
        UNROLL for (int j = 0; j < MICRO_VECTORS; j++)
            if (j < vectors)
                registers[i][j] =
                    CONVERT(ACC, WIDTH, sums[i][j]) * VECTOR_OF(b + ROW_OF_SCALES * MICRO_COLUMNS + j * WIDTH);
#else
    UNROLL for (int i = 0; i < MICRO_ROWS; i++)
        UNROLL for (int j = 0; j < MICRO_VECTORS; j++) registers[i][j] = 0;
    _Pragma("unroll 4") for (long k = 0; k < depth; k++)
        UNROLL for (int i = 0; i < MICRO_ROWS; i++)
            UNROLL for (int j = 0; j < MICRO_VECTORS; j++)
                if (j < vectors)
                    registers[i][j] += a[i * a_stride + k * a_step] * VECTOR_OF(b + k * MICRO_COLUMNS + j * WIDTH);
#endif

    if (!is_first)
        UNROLL for (int i = 0; i < MICRO_ROWS; i++)
            UNROLL for (int j = 0; j < MICRO_VECTORS; j++)
                if (j < vectors) registers[i][j] += VECTOR_OF(acc + i * acc_stride + j * WIDTH);
    UNROLL for (int i = 0; i < MICRO_ROWS; i++)
        UNROLL for (int j = 0; j < MICRO_VECTORS; j++)
            if (j < vectors) VECTOR_OF(acc + i * acc_stride + j * WIDTH) = registers[i][j];
}
