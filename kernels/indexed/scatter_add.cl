// Scatter-add: adds each list[o, j, i] to table[o, index[o, j, i], i]. It follows common/indices.cl.
//
// Every element of the table is written by one work-item. So there are no atomics, any dtype will do, and the sums are
// the same in every run. An Operand lists its axes as i, j, o.
//
// LIST, TABLE    The dtypes. Signed integers come as unsigned ones, which wrap.
// TOTAL          The type that sums are kept in.
// FLOATS         1 if that is a float.
// SORTED         0: a work-item walks along j. The walk may be split into parts, each with a private copy of the table.
//                1: a segmented sum. The indices are sorted along j, and a work-item sums each run of equal ones.
// HOT_THRESHOLD  The most additions that a CPU's long walk makes straight to one element. It is a power of two.
// STRIP          The neighbours along i that a work-item takes.

typedef struct {
    // A task is a strip along i, a piece along j, and one o. A work-item takes `tasks_each` of them.
    // A piece is a part of the walk for `add_lines`, a chunk for `add_chunks`, and one j for `add_runs`.
    ulong tasks;
    ulong tasks_each;
    Divisor strips;
    Divisor pieces;
    Operand table;
    Operand index;
    Operand list;
    // The list's sizes along j and along i.
    ulong count;
    ulong inner;
    // An index is below this.
    ulong size;
    ulong index_bytes;
#if SORTED
    ulong chunk_log2;
#else
    // The distance between the table's copies.
    ulong part_stride;
    // The neighbours along i that share an index and lie side by side, up to STRIP.
    ulong width;
    // A task's HotSums have 2^slots_log2 slots. It is 0 where the walk is too short to need them.
    ulong slots_log2;
#endif
} Job;

typedef struct {
    ulong column;
    ulong end_column;
    ulong piece;
    ulong outer;
} Task;

INLINE Task find_task(const Job* job, ulong number) {
    const ulong column = divide(&number, job->strips) * STRIP;
    const ulong piece = divide(&number, job->pieces);
    const ulong end_column = STRIP == 1 ? column + 1 : min(job->inner, column + STRIP);
    const Task task = {.column = column, .end_column = end_column, .piece = piece, .outer = number};
    return task;
}

#define EACH_TASK_OF(item)                                                                       \
    for (ulong number = (item) * job.tasks_each, last = min(job.tasks, number + job.tasks_each); \
         number < last; number++)
#define EACH_TASK EACH_TASK_OF(GLOBAL_ID)
#define EACH_COLUMN for (ulong column = task.column; column < task.end_column; column++)

// Clamping the index keeps memory safe, even if foreign code changes the indices after they were checked.
#define INDEX_AT(column, j) \
    min(read_index(indices, job.index_bytes, position_in(job.index, column, j, task.outer)), job.size - 1)
#define LIST_AT(column, j) (TOTAL)UNPACK(LIST, 1, list[position_in(job.list, column, j, task.outer)])

INLINE void add_to(global STORED(TABLE)* element, TOTAL value) {
    *element = PACK(TABLE, 1, (TOTAL)UNPACK(TABLE, 1, *element) + value);
}

// Kahan summation: the sum, and what its roundings have lost. A sum that is not finite has no compensation.
typedef VECTOR(TOTAL, 2) KahanSum;

INLINE KahanSum kahan_add(KahanSum before, TOTAL value) {
    const TOTAL term = value + before.s1;
    const TOTAL sum = before.s0 + term;
#if FLOATS
    if (fabs(sum) < INFINITY) return (KahanSum)(sum, term - (sum - before.s0));
#endif
    return (KahanSum)(sum, 0);
}

#define BUFFERS global STORED(TABLE)* table, const global uchar* indices, const global STORED(LIST)* list

#if !SORTED

#if FLOATS && !GPU_STYLE
// A CPU's walk may be of any length, and an element of the table is rounded once for each addition to it. To bound
// that error, the walk counts its visits to each place, in a hashed array of counters that is small enough for the
// cache. After HOT_THRESHOLD visits a place is hot, and its additions go to a Kahan sum in a hash table instead.
//
// The hash table is flushed into the output when it is half full. It has 2 / HOT_THRESHOLD slots for each step of the
// walk, so that happens at most HOT_THRESHOLD times. No element is rounded much more than 2 * HOT_THRESHOLD times.
typedef struct {
    // A slot has `width` sums, and a key that is one more than their place. The key of an empty slot is 0.
    global KahanSum* sums;
    global ulong* keys;
    global ushort* visits;
    ulong slots;
    // Leaves the bits of a hash that pick a slot.
    ulong shift;
    ulong width;
    // The slots in use.
    ulong taken;
} HotSums;

// Clears a task's share of the scratch buffer.
INLINE HotSums no_hot_sums(const Job* job, global uchar* scratch, ulong task, ulong width) {
    const ulong slots = job->slots_log2 ? (ulong)1 << job->slots_log2 : 0;
    const ulong slot_bytes = job->width * sizeof(KahanSum) + sizeof(ulong) + sizeof(ushort);
    global KahanSum* const sums = (global KahanSum*)(scratch + task * slots * slot_bytes);
    global ulong* const keys = (global ulong*)(sums + slots * job->width);
    const HotSums hot = {sums, keys, (global ushort*)(keys + slots), slots, 64 - job->slots_log2, width, 0};
    for (ulong slot = 0; slot < slots; slot++) hot.keys[slot] = hot.visits[slot] = 0;
    return hot;
}

INLINE global ushort* visits_to(const HotSums* hot, ulong place) {
    return hot->visits + (place * 0x9E3779B97F4A7C15ul >> hot->shift);
}

// Counts a visit to a place, and gives whether the place is hot.
INLINE bool visit_is_hot(const HotSums* hot, ulong place) {
    if (hot->slots == 0) return false;
    global ushort* const visits = visits_to(hot, place);
    if (*visits >= HOT_THRESHOLD) return true;
    ++*visits;
    return false;
}

// Adds the hot sums to the table, and empties their slots.
INLINE void flush(HotSums* hot, global STORED(TABLE)* table) {
    for (ulong slot = 0; hot->taken > 0; slot++) {
        if (hot->keys[slot] == 0) continue;
        for (ulong column = 0; column < hot->width; column++)
            add_to(table + (hot->keys[slot] - 1) + column, hot->sums[slot * hot->width + column].s0);
        hot->keys[slot] = 0;
        hot->taken--;
    }
}

// Adds to the Kahan sums of a hot place, whose slot it finds by linear probing.
INLINE void add_hot(HotSums* hot, global STORED(TABLE)* table, ulong place, const global STORED(LIST)* from) {
    ulong slot = place * 0xBF58476D1CE4E5B9ul >> hot->shift;
    while (hot->keys[slot] != 0 && hot->keys[slot] != place + 1) slot = (slot + 1) & (hot->slots - 1);
    global KahanSum* const sums = hot->sums + slot * hot->width;
    if (hot->keys[slot] == 0) {
        hot->keys[slot] = place + 1;
        hot->taken++;
        for (ulong column = 0; column < hot->width; column++) sums[column] = 0;
    }
    for (ulong column = 0; column < hot->width; column++)
        sums[column] = kahan_add(sums[column], UNPACK(LIST, 1, from[column]));
    if (2 * hot->taken == hot->slots) flush(hot, table);
}
#else
// No place is ever hot: integers add exactly, and a GPU sorts floats whose walks would be long.
typedef int HotSums;
#define no_hot_sums(job, scratch, task, width) 0
#define visit_is_hot(hot, place) false
#define flush(hot, table)
#define add_hot(hot, table, place, from)
#endif

// Adds `width` neighbours in the list to as many in the table.
INLINE void add_at(HotSums* hot, global STORED(TABLE)* table, ulong place, const global STORED(LIST)* from,
                   ulong width) {
    if (visit_is_hot(hot, place)) {
        add_hot(hot, table, place, from);
    } else {
        for (ulong column = 0; column < width; column++) add_to(table + place + column, UNPACK(LIST, 1, from[column]));
    }
}

#define PLACE_AT(column, j) position_in(job.table, column, INDEX_AT(column, j), task.outer)
#define ADD_AT(column, j, width) \
    add_at(&hot, copy, PLACE_AT(column, j), list + position_in(job.list, column, j, task.outer), width)

#if !GPU_STYLE
// A table with more elements than this is prefetched.
#define FITS_CACHE 65536
#define BATCH 8
#define EACH_IN_BATCH UNROLL for (int next = 0; next < BATCH; next++)

// The fast path where `inner` is 1. Adds elements from `j` on, and gives where it stopped: near the end, or near a hot
// place. It finds a BATCH of places before it writes to any, since a CPU may hold back each read until it knows where
// the earlier writes go.
INLINE ulong add_batches(const Job job, const Task task, HotSums* hot, BUFFERS, ulong j, ulong end) {
    for (; j + BATCH <= end; j += BATCH) {
        ulong places[BATCH];
        EACH_IN_BATCH places[next] = PLACE_AT(0, j + next);
#if FLOATS
        if (hot->slots > 0) {
            global ushort* visits[BATCH];
            uint seen = 0;
            EACH_IN_BATCH {
                visits[next] = visits_to(hot, places[next]);
                seen |= *visits[next];
            }
            if (seen >= HOT_THRESHOLD) break;
            EACH_IN_BATCH ++*visits[next];
        }
#endif
        const bool looks_ahead = job.size > FITS_CACHE && j + PREFETCH_INDICES + BATCH <= end;
        EACH_IN_BATCH {
            if (looks_ahead) PREFETCH(table + PLACE_AT(0, j + PREFETCH_INDICES + next));
            add_to(table + places[next], LIST_AT(0, j + next));
        }
    }
    return j;
}
#endif

#if GPU_STYLE
kernel void add_lines(const Job job, BUFFERS, global uchar* scratch) {
    const ulong parts = job.pieces.size;
    EACH_TASK {
        const Task task = find_task(&job, number);
        global STORED(TABLE)* const copy = table + task.piece * job.part_stride;
        // The parts take turns, so that neighbouring work-items read neighbours.
        for (ulong j = task.piece; j < job.count; j += parts)
            add_to(copy + PLACE_AT(task.column, j), LIST_AT(task.column, j));
    }
}
#else
KERNEL_BODY add_lines_of(ulong item, const Job job, BUFFERS, global uchar* scratch) {
    const ulong parts = job.pieces.size;
    EACH_TASK_OF(item) {
        const Task task = find_task(&job, number);
        global STORED(TABLE)* const copy = table + task.piece * job.part_stride;
        // Each part is a stretch of the walk.
        const ulong each = (job.count + parts - 1) / parts;
        const ulong first = task.piece * each;
        const ulong end = min(job.count, first + each);
        const ulong width = job.width > 1 ? task.end_column - task.column : 1;
        HotSums hot = no_hot_sums(&job, scratch, number, width);
        if (job.inner == 1) {
            for (ulong j = first; j < end;) {
                j = add_batches(job, task, &hot, copy, indices, list, j, end);
                // The batch at which the fast path stopped.
                for (const ulong stop = min(end, j + BATCH); j < stop; j++) ADD_AT(0, j, 1);
            }
        } else if (job.width > 1) {
            for (ulong j = first; j < end; j++) ADD_AT(task.column, j, width);
        } else {
            for (ulong j = first; j < end; j++) EACH_COLUMN ADD_AT(column, j, 1);
        }
        flush(&hot, copy);
    }
}

kernel void add_lines(const Job job, BUFFERS, global uchar* scratch) {
    add_lines_of(GLOBAL_ID, job, table, indices, list, scratch);
}
#endif

#else

// `order` is laid out as the indices are, and says where each one's element lies along j.
#define SORTED_LIST_AT(column, j) LIST_AT(column, order[position_in(job.index, column, j, task.outer)])
#define CHUNK_LOG2 job.chunk_log2
#define CHUNK_AT(column, j) \
    chunks[(task.outer * (job.count >> CHUNK_LOG2) + ((j) >> CHUNK_LOG2)) * job.inner + (column)]

// The first launch. Sums each chunk of 2^chunk_log2 elements that holds one index throughout, so that no work-item has
// to walk the whole of a very long run.
kernel void add_chunks(const Job job, BUFFERS, const global ulong* order, global TOTAL* chunks) {
    EACH_TASK {
        const Task task = find_task(&job, number);
        const ulong first = task.piece << CHUNK_LOG2;
        const ulong end = (task.piece + 1) << CHUNK_LOG2;
        EACH_COLUMN {
            if (INDEX_AT(column, first) != INDEX_AT(column, end - 1)) continue;
            KahanSum total = 0;
            for (ulong j = first; j < end; j++) total = kahan_add(total, SORTED_LIST_AT(column, j));
            CHUNK_AT(column, first) = total.s0;
        }
    }
}

// The second launch. The task at the head of each run sums it, stepping over whole chunks, and adds that to the table.
kernel void add_runs(const Job job, BUFFERS, const global ulong* order, const global TOTAL* chunks) {
    const ulong chunk = (ulong)1 << CHUNK_LOG2;
    EACH_TASK {
        const Task task = find_task(&job, number);
        EACH_COLUMN {
            const ulong index = INDEX_AT(column, task.piece);
            if (task.piece > 0 && INDEX_AT(column, task.piece - 1) == index) continue;
            KahanSum total = 0;
            for (ulong j = task.piece; j < job.count && INDEX_AT(column, j) == index;) {
                const bool starts_chunk = (j & (chunk - 1)) == 0;
                const bool whole = starts_chunk && j + chunk <= job.count && INDEX_AT(column, j + chunk - 1) == index;
                total = kahan_add(total, whole ? CHUNK_AT(column, j) : SORTED_LIST_AT(column, j));
                j += whole ? chunk : 1;
            }
            add_to(table + position_in(job.table, column, index, task.outer), total.s0);
        }
    }
}

#endif
