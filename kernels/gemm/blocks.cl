// What the kernels for CPU devices share: moving blocks between the matrices and a workspace. Prepend product.cl.
//
// WIDTH  sums in one vector register: 2, 4, 8 or 16.
// SPACE  the address space of the workspace: local, or private where a CPU reports little local memory.
//
// A work-group is one item, which works through a whole block with no barrier.

typedef SUMS(WIDTH) Sums;

#define WORKSPACE(name, size) SPACE SUM name[size] __attribute__((aligned(WIDTH * SUM_BYTES * 2)))
#define AT(pointer) (*(SPACE Sums*)(pointer))
#define ROUND_UP(count, step) (((count) + (step) - 1) / (step) * (step))

// PoCL's vloadn and vstoren move a vector in several pieces.
typedef struct __attribute__((packed)) { ELEMENTS(WIDTH) lanes; } Unaligned;
#define LOAD_VECTOR(pointer) TO_SUMS(WIDTH, ((global const Unaligned*)(pointer))->lanes)

// Each round gathers the even elements in the first half of the rows, and log2(WIDTH) rounds transpose them.
INLINE void transpose(Sums rows[WIDTH]) {
    UNROLL for (int round = 1; round < WIDTH; round *= 2) {
        Sums next[WIDTH];
        UNROLL for (int i = 0; i < WIDTH / 2; i++) {
            next[i] = (Sums)(rows[2 * i].even, rows[2 * i + 1].even);
            next[i + WIDTH / 2] = (Sums)(rows[2 * i].odd, rows[2 * i + 1].odd);
        }
        UNROLL for (int i = 0; i < WIDTH; i++) rows[i] = next[i];
    }
}

// Copies a rows x columns block into panels, and fills the last vector of each row up with zeros. A panel holds
// `panel_columns` columns, row after row, and the next starts `panel_size` further on.
INLINE void pack(SPACE SUM* panels, const int panel_columns, const int panel_size,
                 global const Element* from, long row_stride, long column_stride, int rows, int columns) {
#define PLACE(row, column) \
    (panels + (uint)(column) / panel_columns * panel_size + (row) * panel_columns + REST((uint)(column), panel_columns))
    const int whole_columns = columns / WIDTH * WIDTH;
    int whole_rows = 0;
    if (column_stride == 1) {
        whole_rows = rows;
        for (int row = 0; row < rows; row++)
            ROLLED for (int column = 0; column < whole_columns; column += WIDTH)
                AT(PLACE(row, column)) = LOAD_VECTOR(from + row * row_stride + column);
    } else if (row_stride == 1) {
        whole_rows = rows / WIDTH * WIDTH;
        for (int column = 0; column < whole_columns; column += WIDTH)
            for (int row = 0; row < whole_rows; row += WIDTH) {
                Sums square[WIDTH];
                UNROLL for (int i = 0; i < WIDTH; i++)
                    square[i] = LOAD_VECTOR(from + (column + i) * column_stride + row);
                transpose(square);
                UNROLL for (int i = 0; i < WIDTH; i++) AT(PLACE(row + i, column)) = square[i];
            }
    }
    for (int row = whole_columns < columns ? 0 : whole_rows; row < rows; row++) {
        if (whole_columns < columns) AT(PLACE(row, whole_columns)) = 0;
        ROLLED for (int column = row < whole_rows ? whole_columns : 0; column < columns; column++)
            *PLACE(row, column) = LOAD(1, from + row * row_stride + column * column_stride);
    }
#undef PLACE
}

// Stores the results of a block of sums, whose rows are `stride` apart.
INLINE void finish_block(const Target to, int rows, int columns, SPACE const SUM* sums, int stride) {
    const bool in_vectors = !to.is_partial && to.out_column == 1 && (!to.has_addend || to.addend_column == 1);
    for (int row = 0; row < rows; row++, sums += stride) {
        int column = 0;
        if (in_vectors) ROLLED for (; column + WIDTH <= columns; column += WIDTH) {
            Sums result = AT(sums + column) * to.alpha;
            if (to.has_addend) result += to.beta * LOAD_VECTOR(to.addend + row * to.addend_row + column);
            ((global Unaligned*)(to.out + row * to.out_row + column))->lanes = PACK(DTYPE, WIDTH, result);
        }
        ROLLED for (; column < columns; column++) finish(to, row, column, sums[column]);
    }
}
