// The loader that takes 4 x 4 elements straight into one work-item's registers. Needs an operand.
//
// The work tile is at most four wide. Rows of a or columns of b past its edge repeat the last one.

INLINE void OF(transpose)(ACC_VECTOR(4) square[4], const ACC_VECTOR(4) line[4]) {
    square[0] = (ACC_VECTOR(4))(line[0].x, line[1].x, line[2].x, line[3].x);
    square[1] = (ACC_VECTOR(4))(line[0].y, line[1].y, line[2].y, line[3].y);
    square[2] = (ACC_VECTOR(4))(line[0].z, line[1].z, line[2].z, line[3].z);
    square[3] = (ACC_VECTOR(4))(line[0].w, line[1].w, line[2].w, line[3].w);
}

#if IS_WINDOW || IS_QUANTIZED

INLINE ACC_VECTOR(4) OF(load_four)(const OF(Operand)* operand, long k) {
#if PIECE == 1
    const int last = operand->count - 1;
    return (ACC_VECTOR(4))(OF(piece)(operand, 0, k), OF(piece)(operand, min(1, last), k),
                           OF(piece)(operand, min(2, last), k), OF(piece)(operand, last, k));
#else
    return OF(piece)(operand, 0, k); // lines along k then end with a whole square, and never get here
#endif
}

INLINE void OF(load_square)(ACC_VECTOR(4) square[4], const OF(Operand)* operand, long k) {
#if PIECE == 4 && ALONG_K
    ACC_VECTOR(4) line[4];
    UNROLL for (int i = 0; i < 4; i++) line[i] = OF(piece)(operand, min(i, operand->count - 1), k);
    OF(transpose)(square, line);
#else
    UNROLL for (int i = 0; i < 4; i++) square[i] = OF(load_four)(operand, k + i);
#endif
}

#else

// Four rows of a, or four columns of b, at one position of k.
INLINE ACC_VECTOR(4) OF(load_four)(const OF(Operand)* operand, long k) {
    global const OF(Element)* from = OF(address)(operand, 0, k);
    const long stride = operand->across_stride;
    const int last = operand->count - 1;
    if (stride == 1 && last == 3) return TO_ACC(OPERAND_DTYPE, 4, VLOAD(4, from));
    return TO_ACC(OPERAND_DTYPE, 4,
                  (VECTOR(STORED(OPERAND_DTYPE), 4))(from[0], from[min(1, last) * stride],
                                                     from[min(2, last) * stride], from[last * stride]));
}

// `load_four` at four positions of k, from `k` on. It reads along whichever direction is contiguous.
INLINE void OF(load_square)(ACC_VECTOR(4) square[4], const OF(Operand)* operand, long k) {
    if (operand->k_stride == 1) {
        ACC_VECTOR(4) line[4];
        UNROLL for (int i = 0; i < 4; i++)
            line[i] = TO_ACC(OPERAND_DTYPE, 4, VLOAD(4, OF(address)(operand, min(i, operand->count - 1), 0) + k));
        OF(transpose)(square, line);
    } else {
        UNROLL for (int i = 0; i < 4; i++) square[i] = OF(load_four)(operand, k + i);
    }
}

#endif
