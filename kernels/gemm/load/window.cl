// The source of an operand that is a sliding window, and is never stored. It takes the definitions of strided.cl, whose
// place it takes. Needs ../../window.cl.
//
// A line of the window is a row in the product: of a, where k goes along the line, or of b, where k goes along the
// positions. A piece lies within the channels of one tap.

typedef STORED(FORMAT) OF(Element);

typedef struct {
    global const OF(Element)* corner; // the first pixel
    const Window* window;
    uint position, element; // of the block's corner
    int count;              // rows of a, or columns of b, in the block
} OF(Source);

INLINE void OF(open)(OF(Source)* source, global const OF(Element)* buffer, const Product* p, const Block* own) {
    source->corner = buffer + start_of(IS_A ? &p->a : &p->b, own->batch, p->inner_batches);
    source->window = &p->window;
    source->position = IS_A ? own->row : own->first_k;
    source->element = IS_A ? own->first_k : own->column;
    source->count = IS_A ? own->rows : own->columns;
}

// Whether an element that `exists` in the matrix lies in the image. `*from` then points to it, and otherwise to the
// first pixel. In a loop over k, half of this work does not change, and compilers take that out.
INLINE bool OF(find)(global const OF(Element)** from, const OF(Source)* source, int across, int k, bool exists) {
    Spot position, element;
    find_position(&position, source->window, source->position + (IS_A ? across : exists ? k : 0));
    find_element(&element, source->window, source->element + (IS_A ? k : across));
    const bool inside = exists & is_inside(source->window, &position, &element);
    *from = source->corner + (inside ? position.offset + element.offset : 0);
    return inside;
}

INLINE SUMS(PIECE) OF(piece)(const OF(Source)* source, int across, int k) {
    global const OF(Element)* from;
    const bool inside = OF(find)(&from, source, across, k, true);
    const SUMS(PIECE) piece = TO_SUMS(FORMAT, PIECE, READ_PIECE(STORED(FORMAT), PIECE, from));
    return inside ? piece : (SUMS(PIECE))0;
}

INLINE void OF(expect)(const OF(Source)* source, long across, long k) {}
