// Adds each list[o, j, i] to table[o, index[o, j, i], i]. Every element of the table is written by one work-item, so
// there are no atomics, any dtype will do, and the sums are the same in every run. The axes are listed as i, j, o.
//
// LIST, TABLE  The dtypes. Signed integers come as unsigned ones, which wrap.
// TOTAL        The type that sums are kept in.
// FLOATS       1 if that is a float.
// SORTED       0: a work-item walks along j. The walk may be dealt into parts, each with its own copy of the table.
//              1: the indices are sorted along j, and the first of each run of equal ones sums the run.
// DIRECT       The additions that a CPU's long walk makes straight to one element: a power of two.
// STRIP        The neighbours along i that a work-item takes.

typedef struct {
    // A task is a strip along i, a piece along j, and an o. A work-item takes `tasks_each`.
    ulong tasks, tasks_each;
    Divisor strips, pieces;
    Operand table, index, list;
    ulong count, inner, size, index_bytes;
#if SORTED
    ulong chunk_log2;
#else
    // The distance between the table's copies.
    ulong part_stride;
    // The neighbours along i that share an index and lie side by side, up to STRIP.
    ulong width;
    // A task's `Crowds` have 2^this slots. It is 0 where the walk is too short to need them.
    ulong slots_log2;
#endif
} Job;

typedef struct { ulong column, end_column, piece, outer; } Task;

INLINE Task find_task(const Job* job, ulong number) {
    const ulong column = divide(&number, job->strips) * STRIP, piece = divide(&number, job->pieces);
    const Task task = {column, STRIP == 1 ? column + 1 : min(job->inner, column + STRIP), piece, number};
    return task;
}

#define EACH_TASK                                                                                               \
    for (ulong number = GLOBAL_ID * job.tasks_each, last = min(job.tasks, number + job.tasks_each);        \
         number < last; number++)
#define EACH_COLUMN for (ulong column = task.column; column < task.end_column; column++)

// The limit keeps memory safe even if foreign code changes the indices after they were checked.
#define INDEX_AT(column, j) \
    min(read_index(indices, job.index_bytes, position_in(job.index, column, j, task.outer)), job.size - 1)
#define LIST_AT(column, j) (TOTAL)UNPACK(LIST, 1, list[position_in(job.list, column, j, task.outer)])

INLINE void add_to(global STORED(TABLE)* element, TOTAL value) {
    *element = PACK(TABLE, 1, (TOTAL)UNPACK(TABLE, 1, *element) + value);
}

// Kahan's sum, and what its roundings have lost.
typedef VECTOR(TOTAL, 2) Compensated;

INLINE Compensated add_compensated(Compensated before, TOTAL value) {
    const TOTAL term = value + before.s1, sum = before.s0 + term;
#if FLOATS
    if (fabs(sum) < INFINITY) return (Compensated)(sum, term - (sum - before.s0));
#endif
    return (Compensated)(sum, 0);
}

#define BUFFERS global STORED(TABLE)* table, const global uchar* indices, const global STORED(LIST)* list

#if !SORTED

#if FLOATS && !GPU_STYLE
// A CPU's walk may be of any length, and an element that took all its additions would be rounded as often. So visits
// are counted, by a hash of the place so that the counts stay in the cache. After DIRECT of them a place is crowded,
// and its additions go to a compensated sum in a small map, which is emptied into the table when it is half full.
// There are 2 / DIRECT slots for each step of the walk, so that happens at most DIRECT times, and no element is rounded
// much more than 2 * DIRECT times.
typedef struct {
    // A slot has `width` sums, and a key that is one more than their place, or 0.
    global Compensated* sums;
    global ulong* keys;
    global ushort* visits;
    ulong slots, shift, width, taken;
} Crowds;

INLINE Crowds no_crowds(const Job* job, global uchar* scratch, ulong task, ulong width) {
    const ulong slots = job->slots_log2 ? (ulong)1 << job->slots_log2 : 0;
    const ulong slot_bytes = job->width * sizeof(Compensated) + sizeof(ulong) + sizeof(ushort);
    global Compensated* const sums = (global Compensated*)(scratch + task * slots * slot_bytes);
    global ulong* const keys = (global ulong*)(sums + slots * job->width);
    const Crowds crowds = {sums, keys, (global ushort*)(keys + slots), slots, 64 - job->slots_log2, width, 0};
    for (ulong slot = 0; slot < slots; slot++) crowds.keys[slot] = crowds.visits[slot] = 0;
    return crowds;
}

INLINE global ushort* visits_to(const Crowds* crowds, ulong place) {
    return crowds->visits + (place * 0x9E3779B97F4A7C15ul >> crowds->shift);
}

// Counts a visit.
INLINE bool is_crowded(const Crowds* crowds, ulong place) {
    if (crowds->slots == 0) return false;
    global ushort* const visits = visits_to(crowds, place);
    if (*visits >= DIRECT) return true;
    ++*visits;
    return false;
}

INLINE void settle(Crowds* crowds, global STORED(TABLE)* table) {
    for (ulong slot = 0; crowds->taken > 0; slot++) {
        if (crowds->keys[slot] == 0) continue;
        for (ulong column = 0; column < crowds->width; column++)
            add_to(table + (crowds->keys[slot] - 1) + column, crowds->sums[slot * crowds->width + column].s0);
        crowds->keys[slot] = 0;
        crowds->taken--;
    }
}

INLINE void add_apart(Crowds* crowds, global STORED(TABLE)* table, ulong place, const global STORED(LIST)* from) {
    ulong slot = place * 0xBF58476D1CE4E5B9ul >> crowds->shift;
    while (crowds->keys[slot] != 0 && crowds->keys[slot] != place + 1) slot = (slot + 1) & (crowds->slots - 1);
    global Compensated* const sums = crowds->sums + slot * crowds->width;
    if (crowds->keys[slot] == 0) {
        crowds->keys[slot] = place + 1;
        crowds->taken++;
        for (ulong column = 0; column < crowds->width; column++) sums[column] = 0;
    }
    for (ulong column = 0; column < crowds->width; column++)
        sums[column] = add_compensated(sums[column], UNPACK(LIST, 1, from[column]));
    if (2 * crowds->taken == crowds->slots) settle(crowds, table);
}
#else
// Integers add exactly, and a GPU sorts floats whose walks would be long.
typedef int Crowds;
#define no_crowds(job, scratch, task, width) 0
#define is_crowded(crowds, place) false
#define settle(crowds, table)
#define add_apart(crowds, table, place, from)
#endif

// Adds `width` neighbours in the list to as many in the table.
INLINE void add_at(Crowds* crowds, global STORED(TABLE)* table, ulong place, const global STORED(LIST)* from, ulong width) {
    if (is_crowded(crowds, place)) {
        add_apart(crowds, table, place, from);
    } else {
        for (ulong column = 0; column < width; column++) add_to(table + place + column, UNPACK(LIST, 1, from[column]));
    }
}

#define PLACE_AT(column, j) position_in(job.table, column, INDEX_AT(column, j), task.outer)
#define ADD_AT(column, j, width) add_at(&crowds, copy, PLACE_AT(column, j), list + position_in(job.list, column, j, task.outer), width)

#if !GPU_STYLE
#define FITS_CACHE 65536
#define ABREAST 8
#define EACH_ABREAST UNROLL for (int next = 0; next < ABREAST; next++)

// Adds elements of a line from `j`, and gives where it stopped: near the end, or near a crowded place. It finds several
// places before it writes to any, since a CPU may hold back each read until it knows where the earlier writes go.
INLINE ulong add_abreast(const Job job, const Task task, Crowds* crowds, BUFFERS, ulong j, ulong end) {
    for (; j + ABREAST <= end; j += ABREAST) {
        ulong places[ABREAST];
        EACH_ABREAST places[next] = PLACE_AT(0, j + next);
#if FLOATS
        if (crowds->slots > 0) {
            global ushort* visits[ABREAST];
            uint seen = 0;
            EACH_ABREAST seen |= *(visits[next] = visits_to(crowds, places[next]));
            if (seen >= DIRECT) break;
            EACH_ABREAST ++*visits[next];
        }
#endif
        const bool looks_ahead = job.size > FITS_CACHE && j + AHEAD + ABREAST <= end;
        EACH_ABREAST {
            if (looks_ahead) PREFETCH(table + PLACE_AT(0, j + AHEAD + next));
            add_to(table + places[next], LIST_AT(0, j + next));
        }
    }
    return j;
}
#endif

kernel void add_lines(const Job job, BUFFERS, global uchar* scratch) {
    const ulong parts = job.pieces.size;
    EACH_TASK {
        const Task task = find_task(&job, number);
        global STORED(TABLE)* const copy = table + task.piece * job.part_stride;
#if GPU_STYLE
        // The parts take turns, so that neighbouring work-items read neighbours.
        for (ulong j = task.piece; j < job.count; j += parts) add_to(copy + PLACE_AT(task.column, j), LIST_AT(task.column, j));
#else
        const ulong each = (job.count + parts - 1) / parts, first = task.piece * each, end = min(job.count, first + each);
        const ulong width = job.width > 1 ? task.end_column - task.column : 1;
        Crowds crowds = no_crowds(&job, scratch, number, width);
        if (job.inner == 1) {
            for (ulong j = first; j < end;) {
                j = add_abreast(job, task, &crowds, copy, indices, list, j, end);
                for (const ulong stop = min(end, j + ABREAST); j < stop; j++) ADD_AT(0, j, 1);
            }
        } else if (job.width > 1) {
            for (ulong j = first; j < end; j++) ADD_AT(task.column, j, width);
        } else {
            for (ulong j = first; j < end; j++) EACH_COLUMN ADD_AT(column, j, 1);
        }
        settle(&crowds, copy);
#endif
    }
}

#else

// `order` is laid out as the indices are, and says where each one's element lies along j.
#define SORTED_LIST_AT(column, j) LIST_AT(column, order[position_in(job.index, column, j, task.outer)])
#define CHUNK_LOG2 job.chunk_log2
#define CHUNK_AT(column, j) chunks[(task.outer * (job.count >> CHUNK_LOG2) + ((j) >> CHUNK_LOG2)) * job.inner + (column)]

// Sums the chunks that hold one index throughout, so that no work-item has to walk the whole of a very long run.
kernel void add_chunks(const Job job, BUFFERS, const global ulong* order, global TOTAL* chunks) {
    EACH_TASK {
        const Task task = find_task(&job, number);
        const ulong first = task.piece << CHUNK_LOG2, end = (task.piece + 1) << CHUNK_LOG2;
        EACH_COLUMN {
            if (INDEX_AT(column, first) != INDEX_AT(column, end - 1)) continue;
            Compensated total = 0;
            for (ulong j = first; j < end; j++) total = add_compensated(total, SORTED_LIST_AT(column, j));
            CHUNK_AT(column, first) = total.s0;
        }
    }
}

kernel void add_runs(const Job job, BUFFERS, const global ulong* order, const global TOTAL* chunks) {
    const ulong chunk = (ulong)1 << CHUNK_LOG2;
    EACH_TASK {
        const Task task = find_task(&job, number);
        EACH_COLUMN {
            const ulong index = INDEX_AT(column, task.piece);
            if (task.piece > 0 && INDEX_AT(column, task.piece - 1) == index) continue;
            Compensated total = 0;
            for (ulong j = task.piece; j < job.count && INDEX_AT(column, j) == index;) {
                const bool whole = (j & (chunk - 1)) == 0 && j + chunk <= job.count && INDEX_AT(column, j + chunk - 1) == index;
                total = add_compensated(total, whole ? CHUNK_AT(column, j) : SORTED_LIST_AT(column, j));
                j += whole ? chunk : 1;
            }
            add_to(table + position_in(job.table, column, index, task.outer), total.s0);
        }
    }
}

#endif
