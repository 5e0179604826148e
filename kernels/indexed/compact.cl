// Finds the true elements of a contiguous mask, in two launches. The first counts them in each tile. The host has the
// counts summed into `ends`, and the second writes their positions.
//
// TILE   The elements in a tile, which is one work-group's.
// WIDTH  16, the bytes that a work-item reads at once.

typedef struct { ulong length, counts_only; } Job;

DEFINE_LOAD(load, b8, int)
DEFINE_JOIN_LANES(sum_of_lanes, int, JOIN)

kernel void compact(const Job job, const global uchar* mask, const global ulong* ends, global ulong* output) {
    const ulong tile = GROUP_ID, start = tile * TILE, before = tile > 0 && !job.counts_only ? ends[tile - 1] : 0;
    const int length = min((ulong)TILE, job.length - start);
#if GPU_STYLE
    // Positions gather in local memory first, so that neighbouring work-items write neighbours.
    local ScanScratch scratch;
    local ushort found[TILE];
    const int item = get_local_id(0), items = get_local_size(0), first = item * (TILE / items);
    const int end = min(length, first + TILE / items);
    WIDE(int) counts = 0;
    for (int column = first; column < end; column += WIDTH) counts += load(mask, start, column, length, 0);
    int total, place = scan_items(&scratch, sum_of_lanes(counts), items, &total);
    for (int column = first; column < end && !job.counts_only; column += WIDTH) {
        int lanes[WIDTH];
        TO_LANES(int, WIDTH, load(mask, start, column, length, 0), lanes)
        UNROLL for (int lane = 0; lane < WIDTH; lane++) if (lanes[lane]) found[place++] = column + lane;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (job.counts_only && item == 0) output[tile] = total;
    for (int rank = item; rank < total && !job.counts_only; rank += items) output[before + rank] = start + found[rank];
#else
    if (job.counts_only) {
        WIDE(int) counts = 0;
        for (int column = 0; column < length; column += WIDTH) counts += load(mask, start, column, length, 0);
        output[tile] = sum_of_lanes(counts);
        return;
    }
    // Every position is written, and the next overwrites it unless it was true: a branch could not be predicted.
    for (ulong rank = before, end = ends[tile], position = start; rank < end && position < start + length; position++) {
        output[rank] = position;
        rank += mask[position] != 0;
    }
#endif
}
