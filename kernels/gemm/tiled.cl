// The matrix product for GPUs, in plain OpenCL C 1.2. Prepend product.cl.
//
// TILE_M, TILE_N        the block of the result that a work-group owns.
// TILE_K                positions of k that pass through local memory at a time.
// REG_M, REG_N          the part of the block that a work-item owns: multiples of 4.
// ITEMS                 work-items in a work-group: one for each such part.
// A_ALONG_K, B_ALONG_K  1 if neighbouring work-items should read along k, 0 if along m or n.
// A_WIDTH, B_WIDTH      4 if the operand consists of aligned pieces of four in that direction; else 1, for any strides.
// OFFSET                int, or long if one tile of an operand spans 2^31 elements.
//
// A work-item's part is made of 4 x 4 pieces, so that local-memory reads are 16 bytes wide and free of bank conflicts.
// Both global -> local and local -> register copies run one step ahead of the arithmetic.
//
// The main loop tests no bounds. Rows and columns past the edge repeat the last one, and their sums are dropped.
// The tile that k does not fill comes first, before the loop.

#define LANES_M 4 // 32 neighbouring work-items form a LANES_M x LANES_N grid
#define LANES_N 8

// The macros below serve both operands: X is A or B, and "across" is the direction of m or n.
#define A_ACROSS TILE_M
#define B_ACROSS TILE_N
#define LOADS(X) (X##_ACROSS * TILE_K / X##_WIDTH / ITEMS)
#define PER_LINE(X) ((X##_ALONG_K ? TILE_K : X##_ACROSS) / X##_WIDTH)
#define LINE(X, i) (item / PER_LINE(X) + (i) * (ITEMS / PER_LINE(X)))
#define IN_LINE(X) (item % PER_LINE(X) * X##_WIDTH)
#define K_OF(X, i) (int)(X##_ALONG_K ? IN_LINE(X) : LINE(X, i))
#define ACROSS_OF(X, i) (int)(X##_ALONG_K ? LINE(X, i) : IN_LINE(X))
#define EACH_LOAD(X) UNROLL for (int i = 0; i < LOADS(X); i++)

#if LOADS(A) < 1 || LOADS(B) < 1 || ITEMS % PER_LINE(A) != 0 || ITEMS % PER_LINE(B) != 0 || ITEMS % 32 != 0
#error "the work-items' loads must cover each tile exactly"
#endif

// Works out where this work-item reads, fetches the first tile, and leaves `from` one whole tile before the second.
// Where there is no second, the fetch in the loop is pointed at the first element.
#define FETCH_FIRST(X, from, count, across_stride, k_stride)                                  \
    EACH_LOAD(X) {                                                                            \
        const int across = min(ACROSS_OF(X, i), count - (X##_ALONG_K ? 1 : X##_WIDTH));       \
        const OFFSET offset = across * (OFFSET)across_stride + K_OF(X, i) * (OFFSET)k_stride; \
        X##_offset[i] = tiles_left > 0 ? offset : 0;                                          \
        X##_next[i] = 0;                                                                      \
        if (K_OF(X, i) < first_depth) X##_next[i] = ALIGNED(X##_WIDTH, from + offset);        \
    }                                                                                         \
    if (tiles_left > 0) from += (first_depth - TILE_K) * k_stride;

#define FETCH(X, from) EACH_LOAD(X) X##_next[i] = ALIGNED(X##_WIDTH, from + X##_offset[i]);

// Tiles are stored with k outermost, so that a work-item's four rows or columns are neighbours.
#define STORE(X) EACH_LOAD(X) PASTE(store_, X##_WIDTH)(&X##_tile[stage][K_OF(X, i)][ACROSS_OF(X, i)], X##_next[i], \
                                                       X##_ALONG_K ? PITCH(X) : 1);
#define PITCH(X) (X##_ACROSS + 4 * X##_ALONG_K)

INLINE void store_1(local SUM* to, Element bits, const int stride) { *to = TO_SUMS(1, bits); }

INLINE void store_4(local SUM* to, ELEMENTS(4) bits, const int stride) {
    const SUMS(4) piece = TO_SUMS(4, bits);
    if (stride == 1) {
        *(local SUMS(4)*)to = piece;
    } else {
        to[0] = piece.x;
        to[stride] = piece.y;
        to[2 * stride] = piece.z;
        to[3 * stride] = piece.w;
    }
}

#define LOAD_REGISTERS(slot, k)                                                       \
    UNROLL for (int i = 0; i < REG_M / 4; i++)                                        \
        a_reg[slot][i] = *(local SUMS(4)*)&A_tile[stage][k][own_m + i * LANES_M * 4]; \
    UNROLL for (int j = 0; j < REG_N / 4; j++)                                        \
        b_reg[slot][j] = *(local SUMS(4)*)&B_tile[stage][k][own_n + j * LANES_N * 4];

#define PART(piece, i) ((i) == 0 ? piece.x : (i) == 1 ? piece.y : (i) == 2 ? piece.z : piece.w)
#define PIECES (REG_N / 4)
#define ROW(i) (own_m + (i) / 4 * LANES_M * 4 + (i) % 4)
#define COLUMN(j) (own_n + (j) * LANES_N * 4)

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void product(PRODUCT_ARGUMENTS) {
    local SUM A_tile[2][TILE_K][PITCH(A)] __attribute__((aligned(4 * SUM_BYTES)));
    local SUM B_tile[2][TILE_K][PITCH(B)] __attribute__((aligned(4 * SUM_BYTES)));

    const uint item = get_local_id(0), warp = item / 32, lane = item % 32;
    const uint warps_n = TILE_N / (LANES_N * REG_N);
    const int own_m = warp / warps_n * LANES_M * REG_M + lane % LANES_M * 4;
    const int own_n = warp % warps_n * LANES_N * REG_N + lane / LANES_M * 4;
    const Block own = own_block(p, TILE_M, TILE_N);
    const int first_depth = (own.depth - 1 & TILE_K - 1) + 1;
    a += START(a, own.batch) + own.row * p.a.row + own.first_k * p.a.column;
    b += START(b, own.batch) + own.column * p.b.column + own.first_k * p.b.row;

    SUMS(4) sum[REG_M][PIECES], a_reg[2][REG_M / 4], b_reg[2][PIECES];
    ELEMENTS(A_WIDTH) A_next[LOADS(A)];
    ELEMENTS(B_WIDTH) B_next[LOADS(B)];
    OFFSET A_offset[LOADS(A)], B_offset[LOADS(B)];
    UNROLL for (int i = 0; i < REG_M; i++) UNROLL for (int j = 0; j < PIECES; j++) sum[i][j] = 0;

    int stage = 0;
    uint tiles_left = (ulong)(own.depth - 1) / TILE_K;
    FETCH_FIRST(A, a, own.rows, p.a.row, p.a.column)
    FETCH_FIRST(B, b, own.columns, p.b.column, p.b.row)
    STORE(A) STORE(B)
    barrier(CLK_LOCAL_MEM_FENCE);
    LOAD_REGISTERS(0, 0)

    do {
        if (tiles_left > 0) { // the last pass re-reads its own tile: a test would make compilers fetch late
            a += TILE_K * p.a.column;
            b += TILE_K * p.b.row;
        }
        FETCH(A, a) FETCH(B, b)
        UNROLL for (int k = 0; k < TILE_K; k++) {
            if (k == TILE_K - 1) {
                stage ^= 1;
                STORE(A) STORE(B)
                barrier(CLK_LOCAL_MEM_FENCE);
            }
            LOAD_REGISTERS((k + 1) & 1, (k + 1) % TILE_K)
            UNROLL for (int i = 0; i < REG_M; i++)
                UNROLL for (int j = 0; j < PIECES; j++) sum[i][j] += PART(a_reg[k & 1][i / 4], i % 4) * b_reg[k & 1][j];
        }
    } while (tiles_left-- > 0);

    const Target to = OWN_TARGET(own);
    if (to.in_fours) {
        FINISH_FOURS(to, own, REG_M * PIECES, sum[i / PIECES][i % PIECES],
                     ROW(i / PIECES), COLUMN(i % PIECES), ROUND_FOUR)
    } else {
        // The rows move up past one copy of the code, because an index that varies would put them in memory.
        ROLLED for (int row = 0; row < REG_M && ROW(row) < own.rows; row++) {
            UNROLL for (int j = 0; j < REG_N; j++)
                if (COLUMN(j / 4) + j % 4 < own.columns)
                    finish(to, ROW(row), COLUMN(j / 4) + j % 4, PART(sum[0][j / 4], j % 4));
            UNROLL for (int i = 1; i < REG_M; i++) UNROLL for (int j = 0; j < PIECES; j++) sum[i - 1][j] = sum[i][j];
        }
    }
}
