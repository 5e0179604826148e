// Gather and scatter: copies between a list of elements and the places in a table that their indices pick.
// It follows common/indices.cl.
//
// GATHERS    1 to copy from the table to the list, and 0 to copy from the list to the table.
// UNIT       The type that is copied: an element's bits, or up to 16 bytes of neighbours that share an index.
// GPU_STYLE  1 if the work-items of a group take units in turn, and 0 if each takes a stretch alone.

typedef struct {
    // The units in the list, and how many of them a work-item takes.
    ulong count;
    ulong units_each;
    // The sizes of the list's two inner axes, innermost first.
    Divisor axes[2];
    Operand table;
    Operand index;
    Operand list;
    // An index is below `size`. Adding one to it moves through the table by `step`.
    ulong size;
    ulong step;
    ulong index_bytes;
} Job;

// How many loads a GPU's work-item has in flight.
#define BATCH (FEW_REGISTERS ? 2 : 4)

#if GATHERS
#define FROM(in_table, in_list) table[in_table]
#define TO(in_table, in_list) list[in_list]
#else
#define FROM(in_table, in_list) list[in_list]
#define TO(in_table, in_list) table[in_table]
#endif

typedef struct {
    ulong column;
    ulong table;
    ulong index;
    ulong list;
} Place;

// A unit's coordinate on the innermost axis, and its position in each operand. That in the table is for index 0.
INLINE Place place_of(const Job* job, ulong unit) {
    const ulong first = divide(&unit, job->axes[0]);
    const ulong second = divide(&unit, job->axes[1]);
    const Place place = {
        .column = first,
        .table = position_in(job->table, first, second, unit),
        .index = position_in(job->index, first, second, unit),
        .list = position_in(job->list, first, second, unit),
    };
    return place;
}

// How far the index at `position` moves through the table. Clamping it keeps memory safe, even if foreign code changes
// the indices after they were checked.
INLINE ulong distance_picked(const Job* job, const global uchar* indices, ulong position) {
    return min(read_index(indices, job->index_bytes, position), job->size - 1) * job->step;
}

kernel void copy_indexed(const Job job, global UNIT* table, const global uchar* indices, global UNIT* list) {
#if GPU_STYLE
    const ulong items = get_local_size(0);
    const ulong start = GROUP_ID * items * job.units_each;
    const ulong end = min(job.count, start + items * job.units_each);
    for (ulong unit = start + get_local_id(0); unit < end; unit += BATCH * items) {
        // 1. Read the indices of a batch. Past the end it repeats the last unit, so that no branch holds up the loads.
        Place places[BATCH];
        UNIT units[BATCH];
        UNROLL for (int turn = 0; turn < BATCH; turn++) {
            places[turn] = place_of(&job, min(unit + turn * items, end - 1));
            places[turn].table += distance_picked(&job, indices, places[turn].index);
        }

        // 2. Load the units.
        UNROLL for (int turn = 0; turn < BATCH; turn++) units[turn] = FROM(places[turn].table, places[turn].list);

        // 3. Store them.
        UNROLL for (int turn = 0; turn < BATCH; turn++)
            if (unit + turn * items < end) TO(places[turn].table, places[turn].list) = units[turn];
    }
#else
    ulong unit = GLOBAL_ID * job.units_each;
    for (const ulong end = min(job.count, unit + job.units_each); unit < end;) {
        // A run is the units that are left along the innermost axis.
        Place at = place_of(&job, unit);
        const ulong run = min(job.axes[0].size - at.column, end - unit);
        if (job.index.strides[0] == 0 && job.table.strides[0] == 1 && job.list.strides[0] == 1) {
            // One index picks the whole run, which is contiguous on both sides.
            at.table += distance_picked(&job, indices, at.index);
            for (ulong next = 0; next < run; next++)
                TO(at.table + next, at.list + next) = FROM(at.table + next, at.list + next);
        } else {
            for (ulong next = 0; next < run; next++) {
                if (next + PREFETCH_INDICES < run) {
                    const ulong later = at.index + PREFETCH_INDICES * job.index.strides[0];
                    PREFETCH(table + at.table + distance_picked(&job, indices, later));
                }
                const ulong picked = at.table + distance_picked(&job, indices, at.index);
                TO(picked, at.list) = FROM(picked, at.list);
                at.table += job.table.strides[0];
                at.index += job.index.strides[0];
                at.list += job.list.strides[0];
            }
        }
        unit += run;
    }
#endif
}
