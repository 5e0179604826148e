// The micro-kernel: the multiply for a CPU's vector units, from packed panels. Needs workspace.cl.
//
// MICRO_ROWS, MICRO_VECTORS  the accumulators that stay in registers: so many rows of so many vectors.

#define MICRO_COLUMNS (MICRO_VECTORS * WIDTH)

// A statement for each of the accumulators that are in use. Constant bounds let a compiler unroll before it inlines.
#define FOR_EACH_REGISTER(i, j)                        \
    UNROLL for (int i = 0; i < MICRO_ROWS; i++)        \
        UNROLL for (int j = 0; j < MICRO_VECTORS; j++) \
            if (i < rows && j < vectors)

// The positions of k in one turn of the main loop. A turn prefetches at the first of them, in every TURN-th column.
#define TURN 4

// Multiplies `rows` rows of a by the first `vectors` vectors of a panel of b. The product is added to `acc`, or
// replaces it if it `is_first`. The rows of a are `a_stride` apart, and its positions of k `a_step`.
//
// Meanwhile it prefetches a part of the panel `ahead`, which may be null. With few rows, packing b is mostly a wait for
// memory. A burst of prefetches between two calls would wait just as long.
INLINE void micro_kernel(WORKSPACE ACC* acc, const int acc_stride, WORKSPACE const ACC* a, const int a_stride,
                         const int a_step, WORKSPACE const ACC* b, long depth, bool is_first, const int rows,
                         const int vectors, const Lookahead* ahead) {
    AccVec registers[MICRO_ROWS][MICRO_VECTORS];
#ifdef PAIR_DOT
    // The panels hold pairs of integers, as pair_dot.cl describes. The sums are exact, and are then scaled.
    IntVec sums[MICRO_ROWS][MICRO_VECTORS];
    FOR_EACH_REGISTER(i, j) sums[i][j] = 0;
    ROLLED for (long pair = 0; pair < depth / 2; pair++)
        FOR_EACH_REGISTER(i, j)
            sums[i][j] += pair_dot((AccVec)a[i * a_stride + pair], VECTOR_OF(b + pair * MICRO_COLUMNS + j * WIDTH));
    FOR_EACH_REGISTER(i, j)
        registers[i][j] = CONVERT(ACC, WIDTH, sums[i][j]) * VECTOR_OF(b + ROW_OF_SCALES * MICRO_COLUMNS + j * WIDTH);
#else
#define ADD_PRODUCTS(k)     \
    FOR_EACH_REGISTER(i, j) \
        registers[i][j] += a[i * a_stride + (k) * a_step] * VECTOR_OF(b + (k) * MICRO_COLUMNS + j * WIDTH)
    FOR_EACH_REGISTER(i, j) registers[i][j] = 0;
    long k = 0;
    ROLLED for (; k + TURN <= depth; k += TURN) {
        if (ahead && ahead->exists)
            UNROLL for (int column = 0; column < MICRO_COLUMNS; column += TURN)
                PREFETCH(ahead->corner + column * ahead->across_stride + k * ahead->k_stride);
        UNROLL for (int step = 0; step < TURN; step++) ADD_PRODUCTS(k + step);
    }
    ROLLED for (; k < depth; k++) ADD_PRODUCTS(k);
#endif

    if (!is_first) FOR_EACH_REGISTER(i, j) registers[i][j] += VECTOR_OF(acc + i * acc_stride + j * WIDTH);
    FOR_EACH_REGISTER(i, j) VECTOR_OF(acc + i * acc_stride + j * WIDTH) = registers[i][j];
}
