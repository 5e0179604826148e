// Stream compaction: lists the positions of a contiguous mask's true elements, in two launches. The first counts them
// in each tile. The host scans the counts into `ends`, and the second launch writes each tile's positions from there.
// It follows common/vectors.cl and common/group_scan.cl.
//
// TILE   The elements in a tile, which is one work-group's.
// WIDTH  16, the bytes that a work-item reads at once.

typedef struct {
    ulong length;
    // Whether this is the first launch.
    ulong counts_only;
} Job;

DEFINE_LOAD(load, b8, int)
DEFINE_REDUCE_LANES(sum_of_lanes, int, COMBINE)

kernel void compact(const Job job, const global uchar* mask, const global ulong* ends, global ulong* output) {
    const ulong tile = GROUP_ID;
    const ulong start = tile * TILE;
    const ulong before = tile > 0 && !job.counts_only ? ends[tile - 1] : 0;
    const int length = min((ulong)TILE, job.length - start);
#if GPU_STYLE
    local ScanScratch scratch;
    local ushort found[TILE];
    const int item = get_local_id(0);
    const int items = get_local_size(0);
    const int first = item * (TILE / items);
    const int end = min(length, first + TILE / items);

    // 1. Each work-item counts its stretch of the tile. A scan of the counts gives the rank of its first true element.
    WIDE(int) counts = 0;
    for (int column = first; column < end; column += WIDTH) counts += load(mask, start, column, length, 0);
    int total;
    int place = scan_items(&scratch, sum_of_lanes(counts), items, &total);

    // 2. List the positions in local memory.
    for (int column = first; column < end && !job.counts_only; column += WIDTH) {
        int lanes[WIDTH];
        TO_LANES(int, WIDTH, load(mask, start, column, length, 0), lanes)
        UNROLL for (int lane = 0; lane < WIDTH; lane++) if (lanes[lane]) found[place++] = column + lane;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 3. Write the count, or copy the list out, with neighbouring work-items writing neighbours.
    if (job.counts_only && item == 0) output[tile] = total;
    for (int rank = item; rank < total && !job.counts_only; rank += items) output[before + rank] = start + found[rank];
#else
    if (job.counts_only) {
        WIDE(int) counts = 0;
        for (int column = 0; column < length; column += WIDTH) counts += load(mask, start, column, length, 0);
        output[tile] = sum_of_lanes(counts);
        return;
    }
    // Branchless, since a branch could not be predicted: each position is written, and if its element is false, the
    // next one overwrites it.
    const ulong end = ends[tile];
    for (ulong rank = before, position = start; rank < end && position < start + length; position++) {
        output[rank] = position;
        rank += mask[position] != 0;
    }
#endif
}
