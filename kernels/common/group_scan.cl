// A scan across the work-items of a group, with two barriers.
//
// SCANNED    The type that each work-item brings.
// JOIN       Joins two of them, the earlier first.
// IDENTITY   The value that joining leaves out.
// MAX_GROUP  The largest work-group. Every size is a power of two.

// One work-item scans each segment of 16 values. A gap after each keeps those work-items on different banks.
typedef struct { SCANNED values[MAX_GROUP + MAX_GROUP / 16], totals[MAX_GROUP]; } ScanScratch;

// Among `sharing` neighbours, a power of two: gives the join of the values before this one, and sets `total` to all.
INLINE SCANNED scan_items(local ScanScratch* scratch, SCANNED value, uint sharing, SCANNED* total) {
    const uint item = get_local_id(0), segment = min(sharing, 16u);
    scratch->values[item + item / 16] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item * segment < get_local_size(0)) {
        SCANNED running = IDENTITY;
        for (uint other = item * segment; other < (item + 1) * segment; other++) {
            const SCANNED next = scratch->values[other + other / 16];
            scratch->values[other + other / 16] = running;
            running = JOIN(running, next);
        }
        scratch->totals[item] = running;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint first = (item & -sharing) / segment, own = item / segment;
    SCANNED before = IDENTITY, all = IDENTITY;
    for (uint other = first; other < first + sharing / segment; other++) {
        if (other == own) before = all;
        all = JOIN(all, scratch->totals[other]);
    }
    *total = all;
    return JOIN(before, scratch->values[item + item / 16]);
}
