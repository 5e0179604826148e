// What the passes of a sort share. A pass cuts each row into parts of `span` elements, and writes the first `kept` of
// each part in order, with their indices. Equal elements keep their order.
//
// KEY    The unsigned type of an element's size.
// FUSED  1 in a first pass whose elements come from a fused expression of the dtype DTYPE, and not from `values`.

typedef struct {
    // The input's rows, which start at `offset`. Its indices are `input_index_bytes` wide, or 0 for their positions.
    ulong rows, length, offset, input_index_bytes;
    ulong span, parts, kept, output_length, output_index_bytes;
    // The masks that turn an element's bits into a key.
    ulong sign, infinity, largest, flip;
    // Each kernel explains these.
    ulong share, room;
} Job;

#define BUFFERS \
    const global KEY* values, const global uchar* indices, global KEY* output, global uchar* output_indices

// Keys ascend as the elements are to be ordered. Both zeros have one key, and so have all NaNs.
INLINE KEY key_of(const Job* job, KEY bits) {
    const KEY sign = job->sign, largest = job->largest, magnitude = bits & ~sign;
    const KEY number = bits & sign ? sign - magnitude : sign + magnitude;
    const KEY key = job->infinity ? (magnitude > (KEY)job->infinity ? largest : number) : min((KEY)(bits ^ sign), largest);
    return key ^ (KEY)job->flip;
}

// A part's row, its first column there, its place in the input and in the output, and its length.
typedef struct { ulong row, column, from, to, length; } Part;

INLINE Part find_part(const Job* job, ulong number) {
    const ulong row = job->parts == 1 ? number : number / job->parts, within = number - row * job->parts;
    const ulong column = within * job->span;
    const Part part = {row, column, job->offset + row * job->length + column, row * job->output_length + within * job->kept,
                       min(job->span, job->length - column)};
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
