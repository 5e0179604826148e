// The pass that orders parts which are in no order yet.
//
// TILE       On a GPU, the keys that a work-group holds in local memory.
// INSERTION  On a CPU, the most keys that are sorted by insertion.

// ELEMENT gives the bits of one element of a part. A fused kernel computes those that it keeps a second time.
#if FUSED
#define EXPRESSION SPACE_ARGUMENT, OPERAND_BUFFERS,
#define ELEMENT(part, position) one_element(space, PASS_OPERANDS, (part).row, (part).column + (position))

// Fills `bits` with `count` elements of a row, and then to the end of a vector.
SHARED void compute(SPACE space, OPERAND_BUFFERS, INDEX row, INDEX column, uint count, STORED(DTYPE)* bits) {
    Row found;
    find_row(space, row, &found);
    for (uint done = 0; done < count; done += WIDTH) {
        const WIDE(VALUE(DTYPE)) values = evaluate(space, PASS_OPERANDS, &found, column + done, min(count - done, (uint)WIDTH), false);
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

#if GPU_STYLE

// The part that is `later` whole rows after another.
INLINE Part later_part(const Job* job, Part part, uint later) {
    part.row += later;
    part.from += later * job->length;
    part.to += later * job->output_length;
    return part;
}

// Positions break ties, which makes the network stable and puts padding last.
INLINE void order_pair(local KEY* keys, local ushort* positions, uint low, uint high) {
    const KEY low_key = keys[low], high_key = keys[high];
    const ushort low_position = positions[low], high_position = positions[high];
    if (low_key > high_key || (low_key == high_key && low_position > high_position)) {
        keys[low] = high_key;
        keys[high] = low_key;
        positions[low] = high_position;
        positions[high] = low_position;
    }
}

// A bitonic network, on as many parts as fit a tile; there are several only if each is a whole row. The span is
// 2^share. Blocks double in size, but only the first 2^room keys of each stay in play, so a small `kept` costs little.
kernel void sort_parts(EXPRESSION const Job job, BUFFERS) {
    OPEN_SPACE
    local KEY keys[TILE];
    local ushort positions[TILE];
    const uint item = get_local_id(0), items = get_local_size(0), span_log2 = job.share, span = job.span;
    const ulong first = GROUP_ID * (TILE >> span_log2);
    const uint used = min((ulong)(TILE >> span_log2), job.rows * job.parts - first) << span_log2;
    const Part leading = find_part(&job, first);

    for (uint slot = item; slot < used; slot += items) {
        const uint position = slot & (span - 1);
        const Part part = later_part(&job, leading, slot >> span_log2);
        keys[slot] = position < leading.length ? key_of(&job, ELEMENT(part, position)) : (KEY)(-1);
        positions[slot] = position;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint size_log2 = 1; size_log2 <= span_log2; size_log2++) {
        const uint blocks = used >> size_log2, half_log2 = min(size_log2 - 1, (uint)job.room), half_mask = (1 << half_log2) - 1;
        // Compares one half with the other reversed, which leaves the smaller keys in the first.
        for (uint pair = item; pair < blocks << half_log2; pair += items) {
            const uint block = pair >> half_log2 << size_log2, place = pair & half_mask;
            order_pair(keys, positions, block + place, block + (1 << (size_log2 - 1)) + half_mask - place);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const uint pairs_log2 = min(size_log2, (uint)job.room) - 1;
        for (uint gap = (half_mask + 1) / 2; gap > 0; gap /= 2) {
            for (uint pair = item; pair < blocks << pairs_log2; pair += items) {
                const uint place = pair & ((1 << pairs_log2) - 1);
                const uint low = (pair >> pairs_log2 << size_log2) + place + (place & -gap);
                order_pair(keys, positions, low, low + gap);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    for (uint slot = item; slot < used; slot += items) {
        const Part part = later_part(&job, leading, slot >> span_log2);
        const uint rank = slot & (span - 1), source = positions[slot];
        if (rank < min(job.kept, part.length))
            emit_bits(&job, values, indices, output, output_indices, part, source, rank, ELEMENT(part, source));
    }
}

#else

typedef struct { KEY key; uint position; } Entry;

// Sorts by one byte after another, between the two arrays, and gives the one that holds the result.
static global Entry* sort_entries(global Entry* entries, global Entry* spare, uint count) {
    if (count <= INSERTION) {
        for (uint next = 1; next < count; next++) {
            const Entry entry = entries[next];
            uint place = next;
            for (; place > 0 && entries[place - 1].key > entry.key; place--) entries[place] = entries[place - 1];
            entries[place] = entry;
        }
        return entries;
    }
    uint places[sizeof(KEY)][256];
    for (uint byte = 0; byte < sizeof(KEY); byte++)
        for (uint digit = 0; digit < 256; digit++) places[byte][digit] = 0;
    for (uint next = 0; next < count; next++) {
        const KEY key = entries[next].key;
        UNROLL for (uint byte = 0; byte < sizeof(KEY); byte++) places[byte][key >> 8 * byte & 255]++;
    }
    for (uint byte = 0; byte < sizeof(KEY); byte++) {
        if (places[byte][entries[0].key >> 8 * byte & 255] == count) continue;
        for (uint digit = 0, before = 0; digit < 256; digit++) {
            const uint here = places[byte][digit];
            places[byte][digit] = before;
            before += here;
        }
        for (uint next = 0; next < count; next++) {
            const Entry entry = entries[next];
            spare[places[byte][entry.key >> 8 * byte & 255]++] = entry;
        }
        global Entry* const sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

// A work-item takes `share` parts, and has two arrays of `room` entries. Whenever one fills, it is sorted and cut to
// `kept`, and from then on only keys that beat the last of those are let in.
kernel void sort_parts(EXPRESSION const Job job, BUFFERS, global Entry* scratch) {
    OPEN_SPACE
#if FUSED
    // The elements are wanted in order, so they are computed a stretch at a time.
#define STRETCH 512
    STORED(DTYPE) stretch[STRETCH];
#define NEXT_ELEMENT                                                                                                   \
    (position % STRETCH ? (void)0                                                                                      \
        : compute(space, PASS_OPERANDS, part.row, part.column + position, min(part.length - position, (ulong)STRETCH), stretch), \
     PASTE(as_, KEY)(stretch[position % STRETCH]))
#else
#define NEXT_ELEMENT ELEMENT(part, position)
#endif
    const ulong item = GLOBAL_ID;
    global Entry* const front = scratch + 2 * item * job.room;
    global Entry* const back = front + job.room;
    for (ulong number = item * job.share; number < min(job.rows * job.parts, (item + 1) * job.share); number++) {
        const Part part = find_part(&job, number);
        global Entry* entries = front;
        uint count = 0, position = 0;
        for (; position < min(part.length, job.room); position++) {
            const Entry entry = {key_of(&job, NEXT_ELEMENT), position};
            entries[count++] = entry;
        }
        entries = sort_entries(entries, back, count);
        while (position < part.length) {
            count = job.kept;
            for (const KEY last = entries[count - 1].key; position < part.length && count < job.room; position++) {
                const Entry entry = {key_of(&job, NEXT_ELEMENT), position};
                if (entry.key < last) entries[count++] = entry;
            }
            entries = sort_entries(entries, entries == front ? back : front, count);
        }
        for (uint rank = 0; rank < min(job.kept, part.length); rank++) {
            const uint source = entries[rank].position;
            emit_bits(&job, values, indices, output, output_indices, part, source, rank, ELEMENT(part, source));
        }
    }
}

#endif
