// Applies LU's row swaps to a matrix, as LAPACK's `laswp` does. It follows team.cl.
//
// PER_ITEM  The columns that a team takes.
//
// The job's `last` is the number of pivots. Its `flags` is 1 to undo the swaps, which makes them in reverse order.

// The row that a swap of `one` and `other` brings to `row`.
INLINE uint swapped(uint row, uint one, uint other) { return row == one ? other : row == other ? one : row; }

kernel void swap_rows(const Job job, OPERANDS) {
    const ulong batch = GROUP_ID / job.shares;
    const uint left = (uint)REST(GROUP_ID, (ulong)job.shares) * PER_ITEM;
    const uint columns = min(job.columns - left, (uint)PER_ITEM);
    const long row_stride = job.places[0].row;
    const long column_stride = job.places[0].column;
    global REAL* a = MATRIX(first, 0, batch) + left * column_stride;
    global REAL* pivots = MATRIX(second, 1, batch);
#if GPU_STYLE
    // One swap after another would wait for memory each time. So a team makes as many at once as it has work-items.
    // Each takes the two rows of one swap, and follows them back through all the swaps to the rows that end up there.
    local uint partners[MAX_GROUP];
    for (uint done = 0; done < job.last; done += ITEMS) {
        // 1. Share the swaps. Spare work-items repeat the last, and store nothing.
        const uint count = min(job.last - done, ITEMS);
        const uint top = job.flags ? job.last - done - count : done;
        const uint own = top + min(ITEM, count - 1);
        const uint partner = own + (uint)pivots[own];
        partners[ITEM] = partner;
        SYNC;

        // 2. Find the sources. A row that several swaps touch is stored by only one of them.
        uint own_source = own;
        uint partner_source = partner;
        bool stores_partner = partner >= top + count;
        for (uint i = 0; i < count; i++) {
            const uint swap = job.flags ? i : count - 1 - i;
            own_source = swapped(own_source, top + swap, partners[swap]);
            partner_source = swapped(partner_source, top + swap, partners[swap]);
            stores_partner &= swap >= ITEM | partners[swap] != partner;
        }

        // 3. Move the rows.
        REAL to_own[PER_ITEM];
        REAL to_partner[PER_ITEM];
        UNROLL for (uint i = 0; i < PER_ITEM; i++) {
            global const REAL* column = a + min(i, columns - 1) * column_stride;
            to_own[i] = column[own_source * row_stride];
            to_partner[i] = column[partner_source * row_stride];
        }
        SYNC;
        UNROLL for (uint i = 0; i < PER_ITEM; i++) {
            const bool stores = i < columns & ITEM < count;
            if (stores) a[own * row_stride + i * column_stride] = to_own[i];
            if (stores & stores_partner) a[partner * row_stride + i * column_stride] = to_partner[i];
        }
    }
#else
    for (uint number = 0; number < job.last; number++) {
        const uint k = job.flags ? job.last - 1 - number : number;
        const long distance = (uint)pivots[k] * row_stride;
        for (uint column = 0; column < columns && distance != 0; column++) {
            global REAL* element = a + k * row_stride + column * column_stride;
            const REAL lower = element[distance];
            element[distance] = element[0];
            element[0] = lower;
        }
    }
#endif
}
