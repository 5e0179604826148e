// A few rows times a large matrix on a CPU device, at the speed of memory. Prepend blocks.cl.
//
// B_ALONG_K  1 if b's columns are contiguous, 0 if its rows are.
// MOST_ROWS  the most rows in a block.
// MOST_SUMS  the most sums in a block, with each row rounded up to 16.
// DOT_ROWS   rows whose dot products with four columns fit in the registers.
//
// Packing b would cost more than the arithmetic, so it is read where it lies, once and in order.

#if B_ALONG_K

#define TOTAL_2(v) (v.x + v.y)
#define TOTAL_4(v) TOTAL_2((v.lo + v.hi))
#define TOTAL_8(v) TOTAL_4((v.lo + v.hi))
#define TOTAL_16(v) TOTAL_8((v.lo + v.hi))
#define TOTAL(v) PASTE(TOTAL_, WIDTH)(v)

// Adds the dot products of `rows` packed rows of a with four columns of b.
INLINE void add_dots(SPACE SUM* sums, int stride, SPACE const SUM* a, int pitch,
                     global const Element* b[4], int depth, const int rows) {
#define EACH_ROW UNROLL for (int i = 0; i < DOT_ROWS; i++) if (i < rows)
    SUMS(4) totals[DOT_ROWS];
    EACH_ROW totals[i] = 0;
    long k = 0;
    if (depth >= WIDTH) {
        Sums dots[DOT_ROWS][4];
        EACH_ROW UNROLL for (int j = 0; j < 4; j++) dots[i][j] = 0;
        ROLLED for (; k + WIDTH <= depth; k += WIDTH)
            UNROLL for (int j = 0; j < 4; j++) {
                const Sums right = LOAD_VECTOR(b[j] + k);
                EACH_ROW dots[i][j] += AT(a + i * pitch + k) * right;
            }
        EACH_ROW totals[i] = (SUMS(4))(TOTAL(dots[i][0]), TOTAL(dots[i][1]), TOTAL(dots[i][2]), TOTAL(dots[i][3]));
    }
    ROLLED for (; k < depth; k++) {
        const SUMS(4) right = TO_SUMS(4, (ELEMENTS(4))(b[0][k], b[1][k], b[2][k], b[3][k]));
        EACH_ROW totals[i] += a[i * pitch + k] * right;
    }
    EACH_ROW *(SPACE SUMS(4)*)(sums + i * stride) += totals[i];
}

#else

#define RUN 8 // rows of b that are added in one pass over the sums
#define EACH_K UNROLL for (int k = 0; k < RUN; k++) if (k < run)
#define ADD_COLUMNS(width)                                                                 \
    ROLLED for (; column + width <= own.columns; column += width) {                        \
        SUMS(width) right[RUN];                                                            \
        EACH_K right[k] = LOAD(width, b + k * p.b.row + column);                           \
        ROLLED for (int row = 0; row < own.rows; row++) {                                  \
            SPACE SUMS(width)* place = (SPACE SUMS(width)*)(sums + row * stride + column); \
            SUMS(width) sum = *place;                                                      \
            EACH_K sum += left[row][k] * right[k];                                         \
            *place = sum;                                                                  \
        }                                                                                  \
    }

// Adds multiples of `run` rows of b to each row of sums, which stay in the first-level cache.
INLINE void add_rows(SPACE SUM* sums, int stride, global const Element* a, global const Element* b,
                     const Product p, const Block own, const int run) {
    SUM left[MOST_ROWS][RUN];
    ROLLED for (int row = 0; row < own.rows; row++) EACH_K left[row][k] = LOAD(1, a + row * p.a.row + k * p.a.column);
    int column = 0;
    ADD_COLUMNS(WIDTH)
    ADD_COLUMNS(1)
}

#endif

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    WORKSPACE(sums, MOST_SUMS);
    const Block own = own_block(p, p.block_rows, p.block_columns);
    const int stride = ROUND_UP(own.columns, 16);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;
    for (int i = 0; i < own.rows * stride; i += WIDTH) AT(sums + i) = 0;

#if B_ALONG_K
    WORKSPACE(a_block, MOST_SUMS);
    const int most_depth = MOST_SUMS / 16 / own.rows * 16;
    for (long k = 0; k < own.depth; k += most_depth) {
        const int depth = min(own.depth - k, (long)most_depth), pitch = ROUND_UP(depth, WIDTH);
        for (int row = 0; row < own.rows; row++)
            pack(a_block + row * pitch, MOST_SUMS, 0, a + row * p.a.row + k * p.a.column, 0, p.a.column, 1, depth);
        for (int column = 0; column < own.columns; column += 4) {
            global const Element* right[4];
            UNROLL for (int j = 0; j < 4; j++) right[j] = b + min(column + j, own.columns - 1) * p.b.column + k;
            int row = 0;
            for (; row + DOT_ROWS <= own.rows; row += DOT_ROWS)
                add_dots(sums + row * stride + column, stride, a_block + row * pitch, pitch, right, depth, DOT_ROWS);
            for (; row < own.rows; row++)
                add_dots(sums + row * stride + column, stride, a_block + row * pitch, pitch, right, depth, 1);
        }
    }
#else
    long k = 0;
    for (; k + RUN <= own.depth; k += RUN) add_rows(sums, stride, a + k * p.a.column, b + k * p.b.row, p, own, RUN);
    for (; k < own.depth; k++) add_rows(sums, stride, a + k * p.a.column, b + k * p.b.row, p, own, 1);
#endif
    finish_block(OWN_TARGET(own), own.rows, own.columns, sums, stride);
}
