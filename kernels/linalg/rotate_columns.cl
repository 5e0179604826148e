// Applies the Givens rotations that diagonalize.cl has listed to the columns of the vectors. It follows that file.
//
// PER_ITEM  The rows that a work-item takes, all of one side.
//
// The job's `columns` is the number of rows on the left, and its `rows` the number on the right.

#if GPU_STYLE
// Applies a list to a row. Its elements are loaded BATCH at a time, so that their latencies overlap.
#define BATCH 8
INLINE void rotate_row(global REAL* row, long pitch, const global Entry* list, uint used) {
    for (uint at = 0; at < used;) {
        const Entry header = list[at++];
        const long step = header.y > 0 ? pitch : -pitch;
        const uint steps = (uint)fabs(header.y);
        global REAL* first = row + (int)header.x * pitch;
        REAL held = *first;
        for (uint done = 0; done < steps; done += BATCH) {
            REAL next[BATCH];
            Entry rotations[BATCH];
            UNROLL for (uint i = 0; i < BATCH; i++) {
                const uint number = min(done + i, steps - 1);
                next[i] = first[(number + 1) * step];
                rotations[i] = list[at + number];
            }
            UNROLL for (uint i = 0; i < BATCH; i++) if (done + i < steps) {
                first[(done + i) * step] = held * rotations[i].x + next[i] * rotations[i].y;
                held = next[i] * rotations[i].x - held * rotations[i].y;
            }
        }
        first[steps * step] = held;
        at += steps;
    }
}
#else
// Defines `name`, which applies a list to `vectors` elements or vectors of each column. Of the two columns that a
// rotation changes, one is finished and stored. The other stays in registers for the next rotation.
#define DEFINE_ROTATE(name, kind, width, vectors)                                                        \
    INLINE void name(global REAL* rows, long pitch, const global Entry* list, uint used) {               \
        for (uint at = 0; at < used;) {                                                                  \
            const Entry header = list[at++];                                                             \
            const long step = header.y > 0 ? pitch : -pitch;                                             \
            global REAL* column = rows + (int)header.x * pitch;                                          \
            Kind_##kind held[vectors];                                                                   \
            UNROLL for (int i = 0; i < vectors * width; i += width) held[i / width] = GET(kind, column); \
            for (const uint end = at + (uint)fabs(header.y); at < end; at++, column += step) {           \
                const Entry rotation = list[at];                                                         \
                UNROLL for (int i = 0; i < vectors * width; i += width) {                                \
                    const Kind_##kind next = GET(kind, column + step);                                   \
                    PUT(kind, column, held[i / width] * rotation.x + next * rotation.y);                 \
                    held[i / width] = next * rotation.x - held[i / width] * rotation.y;                  \
                }                                                                                        \
            }                                                                                            \
            UNROLL for (int i = 0; i < vectors * width; i += width) PUT(kind, column, held[i / width]);  \
        }                                                                                                \
    }
DEFINE_ROTATE(rotate_row, one, 1, 1)
DEFINE_ROTATE(rotate_vector, many, WIDTH, 1)
DEFINE_ROTATE(rotate_strip, many, WIDTH, (PER_ITEM / WIDTH))
#endif

kernel void rotate_columns(const Job job, OPERANDS) {
    const ulong batch = GLOBAL_ID / job.shares;
    if (batch >= job.batches) return;
    const uint share = (uint)REST(GLOBAL_ID, (ulong)job.shares);
    const uint left_shares = (job.columns + PER_ITEM - 1) / PER_ITEM;
    const bool is_right = share >= left_shares;
    const uint top = (is_right ? share - left_shares : share) * PER_ITEM;
    const uint count = min((is_right ? job.rows : job.columns) - top, (uint)PER_ITEM);
    global REAL* rows = (is_right ? MATRIX(third, 2, batch) : MATRIX(second, 1, batch)) + top;
    const long pitch = is_right ? job.places[2].column : job.places[1].column;
    const global Entry* state = STATE_OF(batch);
    const global Entry* list = state + STATE + (is_right ? job.room : 0);
    const uint used = (uint)state[0].x;
    uint done = 0;
#if !GPU_STYLE
    if (count == PER_ITEM) {
        rotate_strip(rows, pitch, list, used);
        done = count;
    }
    for (; done + WIDTH <= count; done += WIDTH) rotate_vector(rows + done, pitch, list, used);
#endif
    for (; done < count; done++) rotate_row(rows + done, pitch, list, used);
}
