// What the passes of a sort share. A pass cuts each row into parts of `span` elements, and writes the first `kept` of
// each part in order, with their indices. It is stable: equal elements keep their order.
//
// The first pass sorts its parts, with bitonic.cl or radix.cl. Later ones merge two parts into one, with merge_path.cl.
// For `topk`, `kept` is at most k, so each pass drops what cannot be among the results.
//
// KEY    The unsigned type of an element's size.
// FUSED  1 in a first pass whose elements come from a fused expression, and not from `values`.
// DTYPE  With FUSED, the expression's dtype.

typedef struct {
    // The input's rows, which start at `offset`.
    ulong rows;
    ulong length;
    ulong offset;
    // The size of an index of the input. With 0 there are none, and an element's index is its column.
    ulong input_index_bytes;
    ulong span;
    // The parts in a row.
    ulong parts;
    ulong kept;
    ulong output_length;
    ulong output_index_bytes;
    // The masks that turn an element's bits into a key, as `Keys` in src/plan/sort.rs explains.
    ulong sign;
    ulong infinity;
    ulong largest;
    ulong flip;
    // Two more words, which each kernel names and explains.
    ulong extra[2];
} Job;

#define BUFFERS \
    const global KEY* values, const global uchar* indices, global KEY* output, global uchar* output_indices

// Keys ascend as the elements are to be ordered. Both zeros have one key, and so have all NaNs.
INLINE KEY key_of(const Job* job, KEY bits) {
    const KEY sign = job->sign;
    const KEY largest = job->largest;
    const KEY magnitude = bits & ~sign;
    const KEY number = bits & sign ? sign - magnitude : sign + magnitude;
    const KEY key =
        job->infinity ? (magnitude > (KEY)job->infinity ? largest : number) : min((KEY)(bits ^ sign), largest);
    return key ^ (KEY)job->flip;
}

typedef struct {
    ulong row;
    // The column at which it starts.
    ulong column;
    // Its positions in the input and in the output.
    ulong from;
    ulong to;
    ulong length;
} Part;

INLINE Part find_part(const Job* job, ulong number) {
    const ulong row = job->parts == 1 ? number : number / job->parts;
    const ulong within = number - row * job->parts;
    const ulong column = within * job->span;
    const Part part = {
        .row = row,
        .column = column,
        .from = job->offset + row * job->length + column,
        .to = row * job->output_length + within * job->kept,
        .length = min(job->span, job->length - column),
    };
    return part;
}

// Writes the part's element `source`, which has these bits, as its `rank`-th.
INLINE void emit_bits(const Job* job, BUFFERS, Part part, ulong source, ulong rank, KEY bits) {
    ulong index = part.column + source;
#if !FUSED
    if (job->input_index_bytes) index = read_index(indices, job->input_index_bytes, part.from + source);
#endif
    output[part.to + rank] = bits;
    if (job->output_index_bytes == 8) ((global ulong*)output_indices)[part.to + rank] = index;
    else ((global uint*)output_indices)[part.to + rank] = index;
}

INLINE void emit(const Job* job, BUFFERS, Part part, ulong source, ulong rank) {
    emit_bits(job, values, indices, output, output_indices, part, source, rank, values[part.from + source]);
}

// A kernel that sorts parts starts its parameters with EXPRESSION, and gets the bits of an element from ELEMENT. With
// FUSED, it computes the elements that it keeps a second time, to write them.
#if FUSED
#define EXPRESSION SPACE_ARGUMENT, OPERAND_BUFFERS,
#define ELEMENT(part, position) one_element(space, PASS_OPERANDS, (part).row, (part).column + (position))

// Fills `bits` with `count` elements of a row, and then to the end of a vector.
INLINE_ON_GPU void compute(SPACE space, OPERAND_BUFFERS, INDEX row, INDEX column, uint count, STORED(DTYPE)* bits) {
    Row found;
    find_row(space, row, &found);
    for (uint done = 0; done < count; done += WIDTH) {
        const WIDE(VALUE(DTYPE)) values =
            evaluate(space, PASS_OPERANDS, &found, column + done, min(count - done, (uint)WIDTH), false);
        TO_LANES(STORED(DTYPE), WIDTH, PACK(DTYPE, WIDTH, values), (bits + done))
    }
}

INLINE KEY one_element(SPACE space, OPERAND_BUFFERS, INDEX row, INDEX column) {
    STORED(DTYPE) bits[WIDTH];
    compute(space, PASS_OPERANDS, row, column, 1, bits);
    return PASTE(as_, KEY)(bits[0]);
}
#else
#define EXPRESSION
#define OPEN_SPACE
#define ELEMENT(part, position) values[(part).from + (position)]
#endif
