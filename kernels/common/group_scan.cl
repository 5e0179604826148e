// An exclusive scan across the work-items of a group, in two levels with two barriers.
//
// SCANNED    The type of the value that each work-item brings.
// COMBINE    Combines two values, the earlier first.
// IDENTITY   The value that COMBINE leaves out, such as 0 for a sum.
// MAX_GROUP  The largest work-group. Every size is a power of two.

// `values` has a gap after each segment of 16, so that the work-items that scan the segments use different banks.
typedef struct {
    SCANNED values[MAX_GROUP + MAX_GROUP / 16];
    SCANNED totals[MAX_GROUP];
} ScanScratch;

// Scans among `sharing` neighbouring work-items, a power of two. Gives the combination of the values before this one's,
// and sets `total` to that of all. Every work-item of the group must call it.
INLINE SCANNED scan_items(local ScanScratch* scratch, SCANNED value, uint sharing, SCANNED* total) {
    const uint item = get_local_id(0);
    const uint segment = min(sharing, 16u);
    scratch->values[item + item / 16] = value;
    barrier(CLK_LOCAL_MEM_FENCE);

    // 1. One work-item scans each segment, and notes its total.
    if (item * segment < get_local_size(0)) {
        SCANNED running = IDENTITY;
        for (uint other = item * segment; other < (item + 1) * segment; other++) {
            const SCANNED next = scratch->values[other + other / 16];
            scratch->values[other + other / 16] = running;
            running = COMBINE(running, next);
        }
        scratch->totals[item] = running;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Every work-item combines the totals of its neighbours' segments.
    const uint first_segment = (item & -sharing) / segment;
    const uint own_segment = item / segment;
    SCANNED before = IDENTITY;
    SCANNED all = IDENTITY;
    for (uint other = first_segment; other < first_segment + sharing / segment; other++) {
        if (other == own_segment) before = all;
        all = COMBINE(all, scratch->totals[other]);
    }
    *total = all;
    return COMBINE(before, scratch->values[item + item / 16]);
}
