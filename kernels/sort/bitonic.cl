// Sorts parts with a bitonic network in local memory: the GPU style. It follows pass.cl.
//
// TILE  The keys that a work-group holds. It takes as many parts as fit, which is several only if each is a whole row.
//
// The network sorts blocks of 2, 4, 8 and so on, up to the span. Only the first 2^KEPT_LOG2 keys of each block stay in
// play, so a `topk` with a small k costs little.

// The span is 2^SPAN_LOG2, and `kept` is at most 2^KEPT_LOG2.
#define SPAN_LOG2 job.extra[0]
#define KEPT_LOG2 job.extra[1]

// The part that is `later` whole rows after another.
INLINE Part later_part(const Job* job, Part part, uint later) {
    part.row += later;
    part.from += later * job->length;
    part.to += later * job->output_length;
    return part;
}

// A compare-exchange. Positions break ties, which makes the network stable and puts padding last.
INLINE void order_pair(local KEY* keys, local ushort* positions, uint low, uint high) {
    const KEY low_key = keys[low];
    const KEY high_key = keys[high];
    const ushort low_position = positions[low];
    const ushort high_position = positions[high];
    if (low_key > high_key || (low_key == high_key && low_position > high_position)) {
        keys[low] = high_key;
        keys[high] = low_key;
        positions[low] = high_position;
        positions[high] = low_position;
    }
}

kernel void sort_parts(EXPRESSION const Job job, BUFFERS) {
    OPEN_SPACE
    local KEY keys[TILE];
    local ushort positions[TILE];
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);
    const uint span_log2 = SPAN_LOG2;
    const uint span = job.span;
    const ulong first = GROUP_ID * (TILE >> span_log2);
    const uint used = min((ulong)(TILE >> span_log2), job.rows * job.parts - first) << span_log2;
    const Part leading = find_part(&job, first);

    // 1. Load the keys, and pad each part to the span with the largest key.
    for (uint slot = item; slot < used; slot += items) {
        const uint position = slot & (span - 1);
        const Part part = later_part(&job, leading, slot >> span_log2);
        keys[slot] = position < leading.length ? key_of(&job, ELEMENT(part, position)) : (KEY)(-1);
        positions[slot] = position;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Merge the sorted halves of ever larger blocks.
    for (uint size_log2 = 1; size_log2 <= span_log2; size_log2++) {
        const uint blocks = used >> size_log2;
        const uint half_log2 = min(size_log2 - 1, (uint)KEPT_LOG2);
        const uint half_mask = (1 << half_log2) - 1;
        // Compare one half with the other reversed. That leaves two bitonic sequences, with the smaller keys in the
        // first.
        for (uint pair = item; pair < blocks << half_log2; pair += items) {
            const uint block = pair >> half_log2 << size_log2;
            const uint place = pair & half_mask;
            order_pair(keys, positions, block + place, block + (1 << (size_log2 - 1)) + half_mask - place);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        // Sort each bitonic sequence, by comparing keys at ever smaller gaps.
        const uint pairs_log2 = min(size_log2, (uint)KEPT_LOG2) - 1;
        for (uint gap = (half_mask + 1) / 2; gap > 0; gap /= 2) {
            for (uint pair = item; pair < blocks << pairs_log2; pair += items) {
                const uint place = pair & ((1 << pairs_log2) - 1);
                const uint low = (pair >> pairs_log2 << size_log2) + place + (place & -gap);
                order_pair(keys, positions, low, low + gap);
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    }

    // 3. Write the elements that are kept.
    for (uint slot = item; slot < used; slot += items) {
        const Part part = later_part(&job, leading, slot >> span_log2);
        const uint rank = slot & (span - 1);
        const uint source = positions[slot];
        if (rank < min(job.kept, part.length))
            emit_bits(&job, values, indices, output, output_indices, part, source, rank, ELEMENT(part, source));
    }
}
