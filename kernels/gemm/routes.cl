// The work tiles of a grouped GEMM: b has a matrix for each expert, and a table says which one each row of a takes.
// It follows common.cl, and replaces its FIND_WORK_TILE.
//
// There is no addend, so the table comes in its buffer, and these three in its View. There are no batches or splits.

#define FIRST_EXPERT(p) ((p)->addend.offset) // of those that b holds; the rows of any others are left alone
#define HELD_EXPERTS(p) ((p)->addend.row)
// If so, the rows are in the order of their experts, and the table has each expert's first row and then m. Otherwise
// it has each row's expert.
#define IS_GROUPED(p) ((p)->addend.column)

// Places work tile `id`, which lies within one expert's rows. Gives that expert's number in b, or -1 if there is no
// work.
//
// The host does not know how many tiles an expert needs. So the grid has m / rows + HELD_EXPERTS slots, each one tile
// high, and expert e's start at slot (its first row) / rows + e. That leaves room for all its tiles, and at most one
// slot idle.
INLINE int find_routed_tile(WorkTile* work, const Product* p, global const long* table, uint id, const int rows,
                            const int columns) {
    const uint tiles_n = (ulong)(p->n + columns - 1) / columns;
    const int slot = id / tiles_n;
    const long column = (long)(id - slot * tiles_n) * columns;
    if (!IS_GROUPED(p)) {
        place_work_tile(work, p, 0, slot, column, 1, columns);
        const long expert = slot < p->m ? table[slot] - FIRST_EXPERT(p) : -1;
        return expert < HELD_EXPERTS(p) ? expert : -1;
    }

    // Search for the last expert that starts at or before this slot.
    table += FIRST_EXPERT(p);
    int expert = 0;
    ROLLED for (int step = 1 << (31 - clz((int)HELD_EXPERTS(p))); step > 0; step /= 2) {
        const int next = min(expert + step, (int)HELD_EXPERTS(p) - 1);
        if ((int)((uint)table[next] / rows) + next <= slot) expert = next;
    }
    const int tile = slot - expert - (int)((uint)table[expert] / rows);
    const long row = table[expert] + (long)tile * rows;
    const long left = table[expert + 1] - row;
    place_work_tile(work, p, 0, row, column, min(left, (long)rows), columns);
    return tile >= 0 && left > 0 ? expert : -1;
}

// All the work-items of a tile return together, and before any barrier.
#undef FIND_WORK_TILE
#define FIND_WORK_TILE(work, id, rows, columns)                                                      \
    const int expert = find_routed_tile(&work, &p, (global const long*)addend, id, rows, columns);   \
    if (expert < 0) return;                                                                          \
    work.batch = work.split = work.first_k = 0; /* as constants, these take no registers */          \
    work.depth = p.k;                                                                                \
    b += expert * p.b.inner_batch

// Without this, PoCL merges that return with the last branches of the epilogue, and then takes those to be uniform.
#undef LEAVE_WORK_TILE
#define LEAVE_WORK_TILE barrier(CLK_LOCAL_MEM_FENCE)
