// The loader that takes 4 x 4 elements straight into one work-item's registers. Needs a source.
//
// The block is at most four wide. Rows of a or columns of b past its edge repeat the last one.

INLINE void OF(turn)(SUMS(4) square[4], const SUMS(4) line[4]) {
    square[0] = (SUMS(4))(line[0].x, line[1].x, line[2].x, line[3].x);
    square[1] = (SUMS(4))(line[0].y, line[1].y, line[2].y, line[3].y);
    square[2] = (SUMS(4))(line[0].z, line[1].z, line[2].z, line[3].z);
    square[3] = (SUMS(4))(line[0].w, line[1].w, line[2].w, line[3].w);
}

#if IS_WINDOW || IS_BLOCKS

INLINE SUMS(4) OF(load_four)(const OF(Source)* source, long k) {
#if PIECE == 1
    const int last = source->count - 1;
    return (SUMS(4))(OF(piece)(source, 0, k), OF(piece)(source, min(1, last), k), OF(piece)(source, min(2, last), k),
                     OF(piece)(source, last, k));
#else
    return OF(piece)(source, 0, k); // lines along k then end with a whole square, and never get here
#endif
}

INLINE void OF(load_square)(SUMS(4) square[4], const OF(Source)* source, long k) {
#if PIECE == 4 && ALONG_K
    SUMS(4) line[4];
    UNROLL for (int i = 0; i < 4; i++) line[i] = OF(piece)(source, min(i, source->count - 1), k);
    OF(turn)(square, line);
#else
    UNROLL for (int i = 0; i < 4; i++) square[i] = OF(load_four)(source, k + i);
#endif
}

#else

// The block's width at one position of k.
INLINE SUMS(4) OF(load_four)(const OF(Source)* source, long k) {
    global const OF(Element)* from = OF(address)(source, 0, k);
    const long stride = source->across_stride;
    const int last = source->count - 1;
    if (stride == 1 && last == 3) return TO_SUMS(FORMAT, 4, VLOAD(4, from));
    return TO_SUMS(FORMAT, 4, (VECTOR(STORED(FORMAT), 4))(from[0], from[min(1, last) * stride],
                                                          from[min(2, last) * stride], from[last * stride]));
}

// The same at four positions from `k` on. It reads along whichever direction is contiguous.
INLINE void OF(load_square)(SUMS(4) square[4], const OF(Source)* source, long k) {
    if (source->k_stride == 1) {
        SUMS(4) line[4];
        UNROLL for (int i = 0; i < 4; i++)
            line[i] = TO_SUMS(FORMAT, 4, VLOAD(4, OF(address)(source, min(i, source->count - 1), 0) + k));
        OF(turn)(square, line);
    } else {
        UNROLL for (int i = 0; i < 4; i++) square[i] = OF(load_four)(source, k + i);
    }
}

#endif
