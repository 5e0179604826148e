// What the passes of FlashAttention on a GPU ask of a multiply. It follows ../common.cl.
//
// A "line" is a query, a key, a value or the gradient of a result. A work-group *holds* some lines, and *streams* those
// of the other side past them, a tile at a time. Each work-item has a share of the held lines' scores and results in
// its registers, and the scores never leave them.
//
// ITEMS    work-items in a work-group.
// HELD     the lines that it holds.
// TILE     the lines in a streamed tile: a multiple of 16.
// DIM      at least the length of any line: a multiple of 32.
// COLUMNS  the columns of the results that it accumulates: a multiple of 32, up to DIM. More take several groups.
// PIECE    the elements in one load. It divides the lines' lengths and every stride.
//
// Each file of ../multiply gives the following. A parameter `exchange` is EXCHANGE_WORDS of local memory.
//
// OWN, held_line(o)          a work-item has a share of OWN held lines, and these are their numbers.
// SCORES, RESULTS            the size of its share. Both lie in arrays of Block, and AT(array, e) is number e.
// OWN_OF_SCORE(e)            which of its held lines score e has. Its streamed line is OWN_STREAMED, which depends on
//                            the work-item, plus STREAMED_STEP(e). SCORE_RUN neighbours have neighbouring lines.
// OWN_OF_RESULT(e)           the same for result e, in `result_column(e)`. RESULT_RUN neighbours lie side by side.
// hold                       prepares held lines for `dots`. If it `keeps` them, they stay in registers.
// fetch                      starts to read a tile. `stash_lines` or `stash_columns` then puts it in a slot of local
//                            memory, for `dots` or for `add_weighted`, and a barrier must follow.
// next_slot                  gives a slot that no work-item reads any longer. There are SLOTS, each of SLOT_WORDS.
// slot_after_lanes           the same, if no slot has been read since `across_lanes`. It saves a barrier.
// dots                       the scores: each held line's dot product with each line of a tile.
// put_weights, add_weighted  add the tile's lines, times weights that are laid out as scores, to the results.
//                            `put_weights` comes between taking a slot and its barrier.
// across_lanes               combines a value for each held line among all the work-items that share it.

// Lines in global memory. Those past `count` repeat the last, and their elements past `length` are zeros.
typedef struct {
    global const Element* first;
    int stride;
    int count;
    int length;
} Lines;

INLINE void open_lines(Lines* lines, global const Element* first, const Strides* strides, int count, int length) {
    lines->first = first;
    lines->stride = strides->row;
    lines->count = count;
    lines->length = length;
}

// The address of an element, or of the line's first if there is none at `column`.
INLINE global const Element* in_lines(const Lines* lines, int line, int column) {
    return lines->first + (min(line, lines->count - 1) * lines->stride + (column < lines->length ? column : 0));
}

#define ITEM ((uint)get_local_id(0))
#define LANE (ITEM % LANES)
#define EACH_OWN UNROLL for (int o = 0; o < OWN; o++)
#define EACH_SCORE UNROLL for (int e = 0; e < SCORES; e++)
#define EACH_RESULT UNROLL for (int e = 0; e < RESULTS; e++)
#define COMBINE(is_max, x, y) ((is_max) ? fmax(x, y) : (x) + (y))
// Where the tests' stand-ins for the instructions exchange registers.
#define SPARE_MEMORY exchange
