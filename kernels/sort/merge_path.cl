// The pass that merges the two halves of each part, which are in order already.
//
// A part's output is cut into `share` tiles. Each finds its own stretch of both halves by a binary search (the merge
// path), so tiles are independent and equally long whatever the data.
//
// TILE  The elements in a tile. On a GPU a work-group holds their keys in local memory.

// Defines `name`: how many of the first `rank` elements come from the left, where the right starts at `middle`.
#define DEFINE_SPLIT(name, Count, space, KEY_AT)                                                 \
    INLINE Count name(const Job* job, const space KEY* keys, Count middle, Count end, Count rank) { \
        Count low = rank - min(rank, end - middle), high = min(rank, middle);                    \
        while (low < high) {                                                                     \
            const Count left = (low + high) / 2;                                                 \
            if (KEY_AT(left) <= KEY_AT(middle + rank - 1 - left)) low = left + 1;                \
            else high = left;                                                                    \
        }                                                                                        \
        return low;                                                                              \
    }
#define KEY_OF_VALUE(position) key_of(job, keys[position])
#define KEY_ITSELF(position) keys[position]
DEFINE_SPLIT(split_part, ulong, global, KEY_OF_VALUE)
DEFINE_SPLIT(split_tile, uint, local, KEY_ITSELF)

kernel void sort_merge(const Job job, BUFFERS) {
    const ulong number = GROUP_ID / job.share;
    const Part part = find_part(&job, number);
    const ulong middle = min(job.span / 2, part.length), wanted = min(job.kept, part.length);
    const ulong first = min(wanted, (GROUP_ID - number * job.share) * TILE);
    const uint count = min(wanted - first, (ulong)TILE);
    const global KEY* const line = values + part.from;

#if GPU_STYLE
    local ulong splits[2];
    local KEY keys[TILE];
    local ushort sources[TILE];
    const uint item = get_local_id(0), items = get_local_size(0);
    for (uint end = item; end < 2; end += items) splits[end] = split_part(&job, line, middle, part.length, first + end * count);
    barrier(CLK_LOCAL_MEM_FENCE);

    // The tile holds its elements from the left, and then those from the right.
    const ulong left_start = splits[0], right_start = middle + first - left_start;
    const uint lefts = splits[1] - left_start;
#define IN_PART(slot) ((slot) < lefts ? left_start + (slot) : right_start + ((slot) - lefts))
    for (uint slot = item; slot < count; slot += items) keys[slot] = key_of(&job, line[IN_PART(slot)]);
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint each = TILE / items, own = min(count, item * each);
    uint left = split_tile(&job, keys, lefts, count, own), right = lefts + own - left;
    for (uint rank = own; rank < min(count, own + each); rank++) {
        const bool takes_left = right == count || (left < lefts && keys[left] <= keys[right]);
        sources[rank] = takes_left ? left++ : right++;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (uint rank = item; rank < count; rank += items)
        emit(&job, values, indices, output, output_indices, part, IN_PART(sources[rank]), first + rank);
#else
    ulong left = split_part(&job, line, middle, part.length, first), right = middle + first - left, rank = first;
    // Which side wins cannot be predicted, so it is chosen by arithmetic.
    for (; rank < first + count && left < middle && right < part.length; rank++) {
        const ulong takes_left = key_of(&job, line[left]) <= key_of(&job, line[right]);
        emit(&job, values, indices, output, output_indices, part, right ^ ((left ^ right) & -takes_left), rank);
        left += takes_left;
        right += 1 - takes_left;
    }
    for (ulong rest = left < middle ? left : right; rank < first + count; rank++, rest++)
        emit(&job, values, indices, output, output_indices, part, rest, rank);
#endif
}
