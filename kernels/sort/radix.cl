// Sorts parts with an LSD radix sort: the CPU style. It follows pass.cl.
//
// INSERTION  The most keys that are sorted by insertion instead.

// A work-item takes PARTS_EACH parts, and has two arrays of CAPACITY entries in the scratch buffer.
#define PARTS_EACH job.extra[0]
#define CAPACITY job.extra[1]

typedef struct {
    KEY key;
    uint position;
} Entry;

// Sorts by one byte after another, from one array into the other. Gives the array that holds the result.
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

    // 1. Count the digits of every byte, in one pass.
    uint places[sizeof(KEY)][256];
    for (uint byte = 0; byte < sizeof(KEY); byte++)
        for (uint digit = 0; digit < 256; digit++) places[byte][digit] = 0;
    for (uint next = 0; next < count; next++) {
        const KEY key = entries[next].key;
        UNROLL for (uint byte = 0; byte < sizeof(KEY); byte++) places[byte][key >> 8 * byte & 255]++;
    }
    for (uint byte = 0; byte < sizeof(KEY); byte++) {
        // 2. Skip a byte that is the same in all keys.
        if (places[byte][entries[0].key >> 8 * byte & 255] == count) continue;

        // 3. Scan its counts into each digit's first place.
        for (uint digit = 0, before = 0; digit < 256; digit++) {
            const uint here = places[byte][digit];
            places[byte][digit] = before;
            before += here;
        }

        // 4. Move each entry to the next place for its digit.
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

kernel void sort_parts(EXPRESSION const Job job, BUFFERS, global Entry* scratch) {
    OPEN_SPACE
#if FUSED
    // The elements are wanted in order, so they are computed a stretch at a time.
#define STRETCH 512
    STORED(DTYPE) stretch[STRETCH];
#define COMPUTE_STRETCH                                                                                          \
    compute(space, PASS_OPERANDS, part.row, part.column + position, min(part.length - position, (ulong)STRETCH), \
            stretch)
#define NEXT_ELEMENT (position % STRETCH ? (void)0 : COMPUTE_STRETCH, PASTE(as_, KEY)(stretch[position % STRETCH]))
#else
#define NEXT_ELEMENT ELEMENT(part, position)
#endif
    const ulong item = GLOBAL_ID;
    global Entry* const front = scratch + 2 * item * CAPACITY;
    global Entry* const back = front + CAPACITY;
    for (ulong number = item * PARTS_EACH; number < min(job.rows * job.parts, (item + 1) * PARTS_EACH); number++) {
        const Part part = find_part(&job, number);

        // 1. Fill an array, and sort it. For a whole sort, that is all of the part.
        global Entry* entries = front;
        uint count = 0;
        uint position = 0;
        for (; position < min(part.length, CAPACITY); position++) {
            const Entry entry = {key_of(&job, NEXT_ELEMENT), position};
            entries[count++] = entry;
        }
        entries = sort_entries(entries, back, count);

        // 2. For `topk`: cut the array to `kept`, refill it with keys that beat the last of those, and sort it again.
        while (position < part.length) {
            count = job.kept;
            for (const KEY last = entries[count - 1].key; position < part.length && count < CAPACITY; position++) {
                const Entry entry = {key_of(&job, NEXT_ELEMENT), position};
                if (entry.key < last) entries[count++] = entry;
            }
            entries = sort_entries(entries, entries == front ? back : front, count);
        }

        // 3. Write the elements that are kept.
        for (uint rank = 0; rank < min(job.kept, part.length); rank++) {
            const uint source = entries[rank].position;
            emit_bits(&job, values, indices, output, output_indices, part, source, rank, ELEMENT(part, source));
        }
    }
}
