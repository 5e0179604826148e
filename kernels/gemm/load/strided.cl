// The source that a loader reads, unless that is window.cl or blocks.cl: a matrix with any strides, whose elements
// become sums as they are read.
//
// Each file in this folder is included once for a and once for b, after these are defined for that operand:
//
// OF(name)  a_name or b_name.
// IS_A      1 for a, 0 for b.
// IS_WINDOW 1 if its source is window.cl.
// IS_BLOCKS 1 if it is blocks.cl.
// FORMAT    its dtype: DTYPE, or f16 or bf16 where that is f32.
// ALONG_K   1 if it should be read along k, 0 if "across": along m for a, and along n for b.
// PIECE     the neighbours in that direction that one load takes. 1 suits any strides.
// ACROSS    TILE_M or TILE_N, in a kernel that has tiles.
//
// Positions count from the corner of the work-group's block.

typedef STORED(FORMAT) OF(Element);

typedef struct {
    global const OF(Element)* corner;
    long across_stride, k_stride;
    int count; // rows of a, or columns of b, in the block
} OF(Source);

INLINE void OF(open)(OF(Source)* source, global const OF(Element)* buffer, const Product* p, const Block* own) {
#if IS_A
    const long start = start_of(&p->a, own->batch, p->inner_batches), first = own->row;
    const long across_stride = p->a.row, k_stride = p->a.column;
#else
    const long start = start_of(&p->b, own->batch, p->inner_batches), first = own->column;
    const long across_stride = p->b.column, k_stride = p->b.row;
#endif
    source->across_stride = across_stride;
    source->k_stride = k_stride;
    // What the host has seen, the compiler is told.
    if (PIECE > 1) {
        if (ALONG_K) source->k_stride = 1;
        else source->across_stride = 1;
    }
    source->corner = buffer + (start + first * source->across_stride + own->first_k * source->k_stride);
    source->count = IS_A ? own->rows : own->columns;
}

INLINE global const OF(Element)* OF(address)(const OF(Source)* source, long across, long k) {
    return source->corner + across * source->across_stride + k * source->k_stride;
}

INLINE SUM OF(element)(const OF(Source)* source, long across, long k) {
    return TO_SUMS(FORMAT, 1, *OF(address)(source, across, k));
}

INLINE SUMS(PIECE) OF(piece)(const OF(Source)* source, long across, long k) {
    return TO_SUMS(FORMAT, PIECE, READ_PIECE(STORED(FORMAT), PIECE, OF(address)(source, across, k)));
}

// Tells a CPU that an element will be wanted soon. It need not exist.
INLINE void OF(expect)(const OF(Source)* source, long across, long k) { PREFETCH(OF(address)(source, across, k)); }
