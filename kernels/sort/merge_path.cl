// The pass that merges the two sorted halves of each part. It follows pass.cl.
//
// A part's output is cut into tiles. Each tile finds its own stretch of both halves by a binary search along the merge
// path, so the tiles are independent, and equally long whatever the data.
//
// TILE  The elements in a tile. On a GPU a work-group holds their keys in local memory.

#define TILES_PER_PART job.extra[0]

// Defines `name`, the merge path search: how many of the first `rank` merged elements come from the left half. The
// right half is the keys from `middle` up to `end`.
#define DEFINE_SPLIT(name, Count, space, KEY_AT)                                                    \
    INLINE Count name(const Job* job, const space KEY* keys, Count middle, Count end, Count rank) { \
        Count low = rank - min(rank, end - middle);                                                 \
        Count high = min(rank, middle);                                                             \
        while (low < high) {                                                                        \
            const Count left = (low + high) / 2;                                                    \
            if (KEY_AT(left) <= KEY_AT(middle + rank - 1 - left)) low = left + 1;                   \
            else high = left;                                                                       \
        }                                                                                           \
        return low;                                                                                 \
    }
#define KEY_OF_VALUE(position) key_of(job, keys[position])
#define KEY_ITSELF(position) keys[position]
DEFINE_SPLIT(split_part, ulong, global, KEY_OF_VALUE)
DEFINE_SPLIT(split_tile, uint, local, KEY_ITSELF)

kernel void sort_merge(const Job job, BUFFERS) {
    const ulong number = GROUP_ID / TILES_PER_PART;
    const Part part = find_part(&job, number);
    const ulong middle = min(job.span / 2, part.length);
    const ulong wanted = min(job.kept, part.length);
    const ulong first = min(wanted, (GROUP_ID - number * TILES_PER_PART) * TILE);
    const uint count = min(wanted - first, (ulong)TILE);
    const global KEY* const line = values + part.from;

#if GPU_STYLE
    local ulong splits[2];
    local KEY keys[TILE];
    local ushort sources[TILE];
    const uint item = get_local_id(0);
    const uint items = get_local_size(0);

    // 1. Find where the merge path enters the tile, and where it leaves.
    for (uint end = item; end < 2; end += items)
        splits[end] = split_part(&job, line, middle, part.length, first + end * count);
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Load the tile's keys: those from the left half, and then those from the right.
    const ulong left_start = splits[0];
    const ulong right_start = middle + first - left_start;
    const uint lefts = splits[1] - left_start;
#define IN_PART(slot) ((slot) < lefts ? left_start + (slot) : right_start + ((slot) - lefts))
    for (uint slot = item; slot < count; slot += items) keys[slot] = key_of(&job, line[IN_PART(slot)]);
    barrier(CLK_LOCAL_MEM_FENCE);

    // 3. Each work-item searches the tile for its own stretch of the path, and merges that serially.
    const uint each = TILE / items;
    const uint own = min(count, item * each);
    uint left = split_tile(&job, keys, lefts, count, own);
    uint right = lefts + own - left;
    for (uint rank = own; rank < min(count, own + each); rank++) {
        const bool takes_left = right == count || (left < lefts && keys[left] <= keys[right]);
        sources[rank] = takes_left ? left++ : right++;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 4. Write the elements, with neighbouring work-items writing neighbours.
    for (uint rank = item; rank < count; rank += items)
        emit(&job, values, indices, output, output_indices, part, IN_PART(sources[rank]), first + rank);
#else
    // 1. Find where the merge path enters the tile.
    ulong left = split_part(&job, line, middle, part.length, first);
    ulong right = middle + first - left;
    ulong rank = first;

    // 2. Merge without a branch, since which half wins cannot be predicted.
    for (; rank < first + count && left < middle && right < part.length; rank++) {
        const ulong takes_left = key_of(&job, line[left]) <= key_of(&job, line[right]);
        const ulong source = right ^ ((left ^ right) & -takes_left);
        emit(&job, values, indices, output, output_indices, part, source, rank);
        left += takes_left;
        right += 1 - takes_left;
    }

    // 3. Once one half has ended, copy from the other.
    for (ulong rest = left < middle ? left : right; rank < first + count; rank++, rest++)
        emit(&job, values, indices, output, output_indices, part, rest, rank);
#endif
}
