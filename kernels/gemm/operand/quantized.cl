// A b that is quantised weights: each of its columns is one of their rows. It takes the definitions that strided.cl
// lists. Needs ../../quantized/dequantize.cl.
//
// There are no batches, and each split of k is whole slices. A piece is four positions of k.

typedef uint OF(Element);

typedef struct {
    global const uint* packed;
    Planes planes;
    // Where the work tile starts.
    uint column;
    uint k;
    int count; // columns in the work tile
} OF(Operand);

INLINE void OF(open)(OF(Operand)* operand, global const uint* buffer, const Product* p, const WorkTile* work) {
    operand->packed = buffer;
    find_planes(&operand->planes, p->n, p->k);
    operand->column = work->column;
    operand->k = work->first_k;
    operand->count = work->columns;
}

INLINE void OF(find)(PackedRow* packed_row, const OF(Operand)* operand, int across) {
    find_packed_row(packed_row, &operand->planes, operand->column + across);
}

#if DECODED == 1
INLINE void OF(fetch_four)(PackedFour* four, const OF(Operand)* operand, int across, int k) {
    PackedRow packed_row;
    OF(find)(&packed_row, operand, across);
    read_four(four, operand->packed, &packed_row, operand->k + k);
}

INLINE float4 OF(piece)(const OF(Operand)* operand, int across, int k) {
    PackedFour four;
    OF(fetch_four)(&four, operand, across, k);
    return four_weights(&four, operand->k + k);
}
#endif
