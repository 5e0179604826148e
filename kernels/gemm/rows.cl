// A few rows times a large matrix on a GPU, at the speed of memory. Prepend product.cl.
//
// ROWS        the most rows of a.
// B_ALONG_K   1 if neighbouring work-items should read b along k, 0 if along n.
// B_WIDTH     elements in one load of b: above 1 only if b consists of aligned pieces that long in that direction.
// COLUMNS     columns of b that a work-item reads: B_WIDTH unless B_ALONG_K.
// STEP        neighbouring positions of k that it reads at a time: B_WIDTH if B_ALONG_K.
// A_WIDTH     STEP if the rows of a consist of aligned pieces that long; else 1, for any strides.
// MOST_ITEMS  the largest work-group. Any power of two up to that will do.
//
// The work-items form teams, each of which owns COLUMNS columns. The lanes of a team take turns along k, and add
// their sums in a fixed order at the end. Each element of b is read once, straight into registers.

#define EACH_ROW UNROLL for (int i = 0; i < ROWS; i++)
#define EACH_COLUMN UNROLL for (int j = 0; j < COLUMNS; j++)
#define EACH_STEP UNROLL for (int s = 0; s < STEP; s++)

// Spreads one aligned load over an array, `stride` apart.
#define SPREAD(width, to, stride, from)                                                                   \
    {                                                                                                     \
        const union { SUMS(width) all; SUM each[width]; } piece = {TO_SUMS(width, ALIGNED(width, from))}; \
        UNROLL for (int e = 0; e < width; e++) (to)[e * (stride)] = piece.each[e];                        \
    }

kernel void product(PRODUCT_ARGUMENTS) {
    local SUM shared[MOST_ITEMS * (COLUMNS + 1)];
    const uint item = get_local_id(0), items = get_local_size(0);
    const uint teams = p.block_columns / COLUMNS, lanes = items / teams;
    const uint team = B_ALONG_K ? item / lanes : REST(item, teams), lane = B_ALONG_K ? REST(item, lanes) : item / teams;
    const Block own = own_block(p, ROWS, p.block_columns);
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    // Rows and columns past the edge repeat the last one, and their sums are dropped.
#define A_ROW(i) (a + min(i, own.rows - 1) * p.a.row)
    global const Element* column[COLUMNS];
    const int first = team * COLUMNS;
    EACH_COLUMN column[j] =
        b + (B_ALONG_K ? min(first + j, own.columns - 1) : min(first, own.columns - COLUMNS) + j) * p.b.column;

    SUM sum[ROWS][COLUMNS];
    EACH_ROW EACH_COLUMN sum[i][j] = 0;

    long k = lane * STEP;
    ROLLED for (; k + STEP <= own.depth; k += lanes * STEP) {
        SUM right[STEP * COLUMNS], left[STEP];
#if B_ALONG_K
        EACH_COLUMN SPREAD(B_WIDTH, right + j, COLUMNS, column[j] + k * (B_WIDTH > 1 ? 1 : p.b.row))
#else
        EACH_STEP SPREAD(B_WIDTH, right + s * COLUMNS, 1, column[0] + (k + s) * p.b.row)
#endif
        EACH_ROW {
#if A_WIDTH > 1
            SPREAD(A_WIDTH, left, 1, A_ROW(i) + k)
#else
            EACH_STEP left[s] = LOAD(1, A_ROW(i) + (k + s) * p.a.column);
#endif
            EACH_STEP EACH_COLUMN sum[i][j] += left[s] * right[s * COLUMNS + j];
        }
    }
    // Only the lane whose turn is cut short by the end of k gets here with something left.
    ROLLED for (; k < own.depth; k++) EACH_ROW {
        const SUM left = LOAD(1, A_ROW(i) + k * p.a.column);
        EACH_COLUMN sum[i][j] += left * LOAD(1, column[j] + k * p.b.row);
    }

    const Target to = OWN_TARGET(own);
    const uint pitch = p.block_columns + 1; // odd, so that neighbouring lanes use different banks
    ROLLED for (int row = 0; row < own.rows; row++) {
        EACH_COLUMN shared[lane * pitch + first + j] = sum[0][j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int place = item; place < own.columns; place += items) {
            SUM total = 0;
            for (uint from = 0; from < lanes; from++) total += shared[from * pitch + place];
            finish(to, row, place, total);
        }
        // The rows move up past one copy of the code, because an index that varies would put them in memory.
        UNROLL for (int i = 1; i < ROWS; i++) EACH_COLUMN sum[i - 1][j] = sum[i][j];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
