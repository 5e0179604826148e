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
// Four weights from any multiple of four on, as they were read. Dequantising them later lets other work hide the wait.
typedef struct {
    uint words[2];
    Factors factors;
} PackedFour;

INLINE void OF(fetch_four)(PackedFour* four, const OF(Operand)* operand, int across, int k) {
    const uint position = operand->k + k;
    PackedRow packed_row;
    OF(find)(&packed_row, operand, across);
    read_four_codes(four->words, operand->packed, &packed_row, position);
    read_factors(&four->factors, operand->packed, &packed_row, position / BLOCK, position / SPAN);
}

INLINE float4 four_weights(const PackedFour* four, uint k) {
    Slice slice;
    float weights[4];
    set_span(&slice, 0, &four->factors);
    decode_four(weights, four->words, &slice, k);
    return FROM_LANES(float, 4, weights);
}

INLINE float4 OF(piece)(const OF(Operand)* operand, int across, int k) {
    PackedFour four;
    OF(fetch_four)(&four, operand, across, k);
    return four_weights(&four, operand->k + k);
}
#endif
