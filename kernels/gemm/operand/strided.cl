// An operand that is a matrix with any strides. Its elements are converted to ACC as they are read.
//
// One file of this folder, and one of load/, is included for a and again for b. These are defined for each in turn:
//
// OF(name)       a_name or b_name.
// IS_A           1 for a, 0 for b.
// IS_WINDOW      1 if the operand is window.cl.
// IS_QUANTIZED   1 if the operand is quantized.cl.
// OPERAND_DTYPE  DTYPE, or f16 or bf16 where that is f32.
// ALONG_K        1 if it should be read along k, 0 if "across": along m for a, and along n for b. A "line" is a row or
//                column that goes in the direction of reading.
// PIECE          the neighbours in that direction that one load takes. 1 suits any strides.
// ACROSS         TILE_M or TILE_N, in a kernel that has tiles.
//
// Positions count from the corner of the work tile.

typedef STORED(OPERAND_DTYPE) OF(Element);

typedef struct {
    global const OF(Element)* corner;
    long across_stride;
    long k_stride;
    int count; // rows of a, or columns of b, in the work tile
} OF(Operand);

INLINE void OF(open)(OF(Operand)* operand, global const OF(Element)* buffer, const Product* p, const WorkTile* work) {
#if IS_A
    const long start = batch_start(&p->a, work->batch, p->inner_batches);
    const long first = work->row;
    const long across_stride = p->a.row;
    const long k_stride = p->a.column;
#else
    const long start = batch_start(&p->b, work->batch, p->inner_batches);
    const long first = work->column;
    const long across_stride = p->b.column;
    const long k_stride = p->b.row;
#endif
    operand->across_stride = across_stride;
    operand->k_stride = k_stride;
    // The host has seen that this stride is 1. Saying so lets the compiler fold it.
    if (PIECE > 1) {
        if (ALONG_K) operand->k_stride = 1;
        else operand->across_stride = 1;
    }
    operand->corner = buffer + (start + first * operand->across_stride + work->first_k * operand->k_stride);
    operand->count = IS_A ? work->rows : work->columns;
}

INLINE global const OF(Element)* OF(address)(const OF(Operand)* operand, long across, long k) {
    return operand->corner + across * operand->across_stride + k * operand->k_stride;
}

INLINE ACC OF(element)(const OF(Operand)* operand, long across, long k) {
    return TO_ACC(OPERAND_DTYPE, 1, *OF(address)(operand, across, k));
}

INLINE ACC_VECTOR(PIECE) OF(piece)(const OF(Operand)* operand, long across, long k) {
    return TO_ACC(OPERAND_DTYPE, PIECE, READ_PIECE(STORED(OPERAND_DTYPE), PIECE, OF(address)(operand, across, k)));
}

// Tells a CPU that an element will be wanted soon. It need not exist.
INLINE void OF(prefetch)(const OF(Operand)* operand, long across, long k) {
    PREFETCH(OF(address)(operand, across, k));
}
