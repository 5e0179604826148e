// The source of a b that is quantised weights: a column of it is one of their rows. It takes the definitions of
// strided.cl, whose place it takes. Needs ../../quantized/decode.cl.
//
// There are no batches, and each split of k is whole slices. A piece is four positions of k.

typedef uint OF(Element);

typedef struct {
    global const uint* packed;
    Planes planes;
    uint column, k; // of the block's corner
    int count;      // columns in the block
} OF(Source);

INLINE void OF(open)(OF(Source)* source, global const uint* buffer, const Product* p, const Block* own) {
    source->packed = buffer;
    find_planes(&source->planes, p->n, p->k);
    source->column = own->column;
    source->k = own->first_k;
    source->count = own->columns;
}

INLINE void OF(find)(Line* line, const OF(Source)* source, int across) {
    find_line(line, &source->planes, source->column + across);
}

#if DECODED == 1
INLINE void OF(fetch_four)(Four* four, const OF(Source)* source, int across, int k) {
    Line line;
    OF(find)(&line, source, across);
    read_four(four, source->packed, &line, source->k + k);
}

INLINE float4 OF(piece)(const OF(Source)* source, int across, int k) {
    Four four;
    OF(fetch_four)(&four, source, across, k);
    return four_weights(&four, source->k + k);
}
#endif
