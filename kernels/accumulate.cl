// Adds each list[o, j, i] to table[o, index[o, j, i], i]. Every element of the table is written by one work-item, so
// there are no atomics, any dtype will do, and the sums are the same in every run. The axes are listed as i, j, o.
//
// LIST, TABLE  The dtypes. Signed integers come as unsigned ones, which wrap.
// TOTAL        The type that sums are kept in.
// SORTED       0: a work-item walks along j. The walk may be dealt into parts, each with its own copy of the table.
//              1: the indices are sorted along j, and the first of each run of equal ones sums the run.
// STRIP        The neighbours along i that a work-item takes.

typedef struct {
    // A task is a strip along i, a piece along j, and an o. A work-item takes `tasks_each`.
    ulong tasks, tasks_each;
    Divisor strips, pieces;
    Operand table, index, list;
    ulong count, inner, size, index_bytes;
    // Not sorted: the distance between the table's copies. Sorted: a chunk has 2^this elements.
    ulong part_stride_or_chunk_log2;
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

#define BUFFERS global STORED(TABLE)* table, const global uchar* indices, const global STORED(LIST)* list

#if !SORTED

#define FITS_CACHE 65536

kernel void add_lines(const Job job, BUFFERS) {
    const ulong parts = job.pieces.size, each = (job.count + parts - 1) / parts;
    EACH_TASK {
        const Task task = find_task(&job, number);
        global STORED(TABLE)* const copy = table + task.piece * job.part_stride_or_chunk_log2;
        // On a GPU the parts take turns, so that neighbouring work-items read neighbours.
        const ulong first = GPU_SHAPE ? task.piece : task.piece * each, step = GPU_SHAPE ? parts : 1;
        const ulong end = GPU_SHAPE ? job.count : min(job.count, first + each);
        const bool whole_rows = job.index.strides[0] == 0 && job.table.strides[0] == 1 && job.list.strides[0] == 1;
        if (GPU_SHAPE || job.inner == 1) {
            for (ulong j = first; j < end; j += step) {
                if (!GPU_SHAPE && job.size > FITS_CACHE && j + AHEAD < end)
                    PREFETCH(copy + position_in(job.table, 0, INDEX_AT(0, j + AHEAD), task.outer));
                const ulong to = position_in(job.table, task.column, INDEX_AT(task.column, j), task.outer);
                add_to(copy + to, LIST_AT(task.column, j));
            }
        } else if (whole_rows) {
            for (ulong j = first; j < end; j++) {
                global STORED(TABLE)* const to = copy + position_in(job.table, 0, INDEX_AT(0, j), task.outer);
                const global STORED(LIST)* const from = list + position_in(job.list, 0, j, task.outer);
                EACH_COLUMN add_to(to + column, UNPACK(LIST, 1, from[column]));
            }
        } else {
            for (ulong j = first; j < end; j++)
                EACH_COLUMN add_to(copy + position_in(job.table, column, INDEX_AT(column, j), task.outer), LIST_AT(column, j));
        }
    }
}

#else

// `order` is laid out as the indices are, and says where each one's element lies along j.
#define SORTED_LIST_AT(column, j) LIST_AT(column, order[position_in(job.index, column, j, task.outer)])
#define CHUNK_LOG2 job.part_stride_or_chunk_log2
#define CHUNK_AT(column, j) chunks[(task.outer * (job.count >> CHUNK_LOG2) + ((j) >> CHUNK_LOG2)) * job.inner + (column)]

// Sums the chunks that hold one index throughout, so that no work-item has to walk the whole of a very long run.
kernel void add_chunks(const Job job, BUFFERS, const global ulong* order, global TOTAL* chunks) {
    EACH_TASK {
        const Task task = find_task(&job, number);
        const ulong first = task.piece << CHUNK_LOG2, end = (task.piece + 1) << CHUNK_LOG2;
        EACH_COLUMN {
            if (INDEX_AT(column, first) != INDEX_AT(column, end - 1)) continue;
            TOTAL total = 0;
            for (ulong j = first; j < end; j++) total += SORTED_LIST_AT(column, j);
            CHUNK_AT(column, first) = total;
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
            TOTAL total = 0;
            for (ulong j = task.piece; j < job.count && INDEX_AT(column, j) == index;) {
                const bool whole = (j & (chunk - 1)) == 0 && j + chunk <= job.count && INDEX_AT(column, j + chunk - 1) == index;
                total += whole ? CHUNK_AT(column, j) : SORTED_LIST_AT(column, j);
                j += whole ? chunk : 1;
            }
            add_to(table + position_in(job.table, column, index, task.outer), total);
        }
    }
}

#endif
