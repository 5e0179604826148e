// The operand that makes a convolution an implicit GEMM: the im2col matrix of NHWC images, which is never stored. It
// takes the definitions that strided.cl lists. Needs ../../common/window.cl.
//
// The matrix has a row for each position of the window, which holds the channels of each tap in turn. As a, its rows go
// along k. As b, for the gradient of the weights, k counts the positions. A piece lies within the channels of one tap.

typedef STORED(OPERAND_DTYPE) OF(Element);

typedef struct {
    global const OF(Element)* corner; // the first pixel
    const Window* window;
    // Where the work tile starts.
    uint position;
    uint element;
    int count; // rows of a, or columns of b, in the work tile
} OF(Operand);

INLINE void OF(open)(OF(Operand)* operand, global const OF(Element)* buffer, const Product* p, const WorkTile* work) {
    operand->corner = buffer + batch_start(IS_A ? &p->a : &p->b, work->batch, p->inner_batches);
    operand->window = &p->window;
    operand->position = IS_A ? work->row : work->first_k;
    operand->element = IS_A ? work->first_k : work->column;
    operand->count = IS_A ? work->rows : work->columns;
}

// Whether an element that `exists` in the matrix lies in the image. `*from` then points to it, and otherwise to the
// first pixel. In a loop over k, half of this work does not change, and compilers take that out.
INLINE bool OF(find)(global const OF(Element)** from, const OF(Operand)* operand, int across, int k, bool exists) {
    Spot position;
    Spot element;
    find_position(&position, operand->window, operand->position + (IS_A ? across : exists ? k : 0));
    find_element(&element, operand->window, operand->element + (IS_A ? k : across));
    const bool inside = exists & is_inside(operand->window, &position, &element);
    *from = operand->corner + (inside ? position.offset + element.offset : 0);
    return inside;
}

INLINE ACC_VECTOR(PIECE) OF(piece)(const OF(Operand)* operand, int across, int k) {
    global const OF(Element)* from;
    const bool inside = OF(find)(&from, operand, across, k, true);
    const ACC_VECTOR(PIECE) piece = TO_ACC(OPERAND_DTYPE, PIECE, READ_PIECE(STORED(OPERAND_DTYPE), PIECE, from));
    return inside ? piece : (ACC_VECTOR(PIECE))0;
}

INLINE void OF(prefetch)(const OF(Operand)* operand, long across, long k) {}
