// The gated delta rule: a scan over positions, with a matrix S of [key_dim, value_dim] as each head's state.
//
//   S *= exp(log_decay)      S += key' * beta * (value - key * S)      result = query * S * scale
//
// The columns of S do not depend on each other. So a work-group keeps a few of them for the whole scan, and the state
// is read and written once, for a prompt as for one token.
//
// REAL     float or double.
// KEY_DIM  the most rows of S: a multiple of 32.
// ITEMS    the work-items of a group. With 1, it keeps WIDTH columns as vectors, and WIDTH divides value_dim.
//          With more, LANES work-items share each column in their registers.

// Where [batch, heads, positions, width] lies in its buffer, in elements.
typedef struct {
    long offset;
    long batch;
    long head;
    long position;
} Strides;

typedef struct {
    Strides queries;
    Strides keys;
    Strides values;
    Strides log_decays;
    Strides betas;
    uint batches;
    uint heads;
    uint heads_per_key; // the heads that share one head of queries and keys
    uint positions;
    uint key_dim;
    uint value_dim;
    uint has_state; // 0 if it starts as zeros
    uint unused;
} Job;

#define PARAMETERS                                                                                             \
    const Job job, global const REAL* restrict queries, global const REAL* restrict keys,                      \
    global const REAL* restrict values, global const REAL* restrict log_decays,                                \
    global const REAL* restrict betas, global const REAL* restrict old_state, global REAL* restrict new_state, \
    global REAL* restrict output

// Moves each pointer to the head of work-group `group`, and defines `first_column`. The grid is
// [batch][head][run of `columns`], and the output is [position][batch][head][column].
#define OPEN_HEAD(group, columns)                                                                 \
    const uint runs = (job.value_dim + columns - 1) / columns;                                    \
    const uint batch_head = group / runs;                                                         \
    const uint first_column = (group - batch_head * runs) * columns;                              \
    const uint batch = batch_head / job.heads;                                                    \
    const uint head = batch_head - batch * job.heads;                                             \
    const long output_step = (long)job.batches * job.heads * job.value_dim;                       \
    const REAL scale = 1 / sqrt((REAL)job.key_dim);                                               \
    queries += start_of(&job.queries, batch, head / job.heads_per_key);                           \
    keys += start_of(&job.keys, batch, head / job.heads_per_key);                                 \
    values += start_of(&job.values, batch, head);                                                 \
    log_decays += start_of(&job.log_decays, batch, head);                                         \
    betas += start_of(&job.betas, batch, head);                                                   \
    if (job.has_state) old_state += (long)batch_head * job.key_dim * job.value_dim;               \
    new_state += (long)batch_head * job.key_dim * job.value_dim;                                  \
    output += (long)batch_head * job.value_dim

INLINE long start_of(const Strides* strides, uint batch, uint head) {
    return strides->offset + batch * strides->batch + head * strides->head;
}

#if ITEMS == 1

typedef VECTOR(REAL, WIDTH) Columns;

// Runs `statement` for each row `i`, with `part` taking turns among four sums, so that no addition waits for the last.
#define EACH_ROW(statement)                                             \
    {                                                                   \
        uint first = 0;                                                 \
        for (; first + 4 <= job.key_dim; first += 4)                    \
            UNROLL for (int part = 0; part < 4; part++) {               \
                const uint i = first + part;                            \
                statement;                                              \
            }                                                           \
        for (uint i = first, part = 0; i < job.key_dim; i++) statement; \
    }
#define TOTAL(sums) ((sums[0] + sums[1]) + (sums[2] + sums[3]))

KERNEL_BODY scan_columns(PARAMETERS, uint group) {
    OPEN_HEAD(group, WIDTH);
    Columns state[KEY_DIM];
    for (uint i = 0; i < job.key_dim; i++)
        state[i] = job.has_state ? VLOAD(WIDTH, old_state + (long)i * job.value_dim + first_column) : (Columns)0;

    for (long position = 0; position < job.positions; position++) {
        global const REAL* query = queries + position * job.queries.position;
        global const REAL* key = keys + position * job.keys.position;
        const Columns value = VLOAD(WIDTH, values + position * job.values.position + first_column);
        const REAL decay = exp(log_decays[position * job.log_decays.position]);

        // 1. Recall what the state holds for this key.
        Columns sums[4] = {0, 0, 0, 0};
        EACH_ROW(sums[part] += key[i] * state[i])
        const Columns update = betas[position * job.betas.position] * (value - decay * TOTAL(sums));

        // 2. Correct it, and read it with the query.
        UNROLL for (int part = 0; part < 4; part++) sums[part] = 0;
        EACH_ROW(sums[part] += query[i] * (state[i] = decay * state[i] + key[i] * update))
        VSTORE(WIDTH, scale * TOTAL(sums), output + position * output_step + first_column);
    }
    for (uint i = 0; i < job.key_dim; i++) VSTORE(WIDTH, state[i], new_state + (long)i * job.value_dim + first_column);
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void scan(PARAMETERS) {
    ALONE;
    scan_columns(job, queries, keys, values, log_decays, betas, old_state, new_state, output, GROUP_ID);
}

#else

#define LANES 8
#define COLUMNS (ITEMS / LANES)
#define QUADS (KEY_DIM / LANES / 4) // a work-item's rows, in fours
// The positions that pass through local memory together. It is at most LANES, and they take under 16 KiB.
#define CHUNK ((KEY_DIM <= 128 ? 32 : 16) / (uint)sizeof(REAL))

typedef VECTOR(REAL, 4) Quad;

#define QUAD_SUM(quad) (((quad).x + (quad).y) + ((quad).z + (quad).w))

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void scan(PARAMETERS) {
    local Quad chunk_queries[CHUNK][KEY_DIM / 4];
    local Quad chunk_keys[CHUNK][KEY_DIM / 4];
    local REAL chunk_values[CHUNK][COLUMNS];
    local REAL chunk_decays[CHUNK];
    local REAL chunk_betas[CHUNK];
    // Each work-item's share of `key * S`, twice over so that a position needs one barrier; and of `query * S`.
    local REAL recalled[2][ITEMS];
    local REAL results[CHUNK][ITEMS];

    // Find this work-item's column and rows. Neighbours take neighbouring columns. Any past the edge is the last.
    OPEN_HEAD((uint)GROUP_ID, COLUMNS);
    const uint item = get_local_id(0);
    const uint own_column = item % COLUMNS;
    const uint lane = item / COLUMNS;
    const bool has_column = first_column + own_column < job.value_dim;
    const uint column = min(first_column + own_column, job.value_dim - 1);
#define ROW(quad, i) ((lane * QUADS + quad) * 4 + i)
#define IN_STATE(quad, i) ((long)ROW(quad, i) * job.value_dim + column)

    // Load the state. Rows past key_dim are zeros, as their keys and queries are.
    Quad state[QUADS];
    UNROLL for (int quad = 0; quad < QUADS; quad++) {
        REAL rows[4];
        UNROLL for (int i = 0; i < 4; i++)
            rows[i] = job.has_state && ROW(quad, i) < job.key_dim ? old_state[IN_STATE(quad, i)] : 0;
        state[quad] = FROM_LANES(REAL, 4, rows);
    }

    for (uint first = 0; first < job.positions; first += CHUNK) {
        // 1. Bring a chunk of positions into local memory. A lane brings the values of one.
        const uint count = min(job.positions - first, CHUNK);
        for (uint at = item; at < count * KEY_DIM; at += ITEMS) {
            const long position = first + at / KEY_DIM;
            const uint row = at % KEY_DIM;
            const bool has_row = row < job.key_dim;
            ((local REAL*)chunk_queries)[at] = has_row ? queries[position * job.queries.position + row] : 0;
            ((local REAL*)chunk_keys)[at] = has_row ? keys[position * job.keys.position + row] : 0;
        }
        const long own_position = first + lane;
        if (lane < count) chunk_values[lane][own_column] = values[own_position * job.values.position + column];
        if (lane < count && own_column == 0) {
            chunk_decays[lane] = exp(log_decays[own_position * job.log_decays.position]);
            chunk_betas[lane] = betas[own_position * job.betas.position];
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        for (uint step = 0; step < count; step++) {
            // 2. Recall what the state holds for this key, and add up the lanes' shares.
            Quad sums = 0;
            UNROLL for (int quad = 0; quad < QUADS; quad++) sums += chunk_keys[step][lane * QUADS + quad] * state[quad];
            recalled[step % 2][item] = QUAD_SUM(sums);
            barrier(CLK_LOCAL_MEM_FENCE);
            REAL total = 0;
            UNROLL for (int other = 0; other < LANES; other++)
                total += recalled[step % 2][other * COLUMNS + own_column];
            const REAL decay = chunk_decays[step];
            const REAL update = chunk_betas[step] * (chunk_values[step][own_column] - decay * total);

            // 3. Correct it, and read it with the query. An infinite update must not spoil the rows of zeros.
            sums = 0;
            UNROLL for (int quad = 0; quad < QUADS; quad++) {
                state[quad] = decay * state[quad] + chunk_keys[step][lane * QUADS + quad] * update;
                if (job.key_dim != KEY_DIM) {
                    const Quad rows = (Quad)(0, 1, 2, 3) + (REAL)ROW(quad, 0);
                    state[quad] = select((Quad)0, state[quad], rows < (REAL)job.key_dim);
                }
                sums += chunk_queries[step][lane * QUADS + quad] * state[quad];
            }
            results[step][item] = QUAD_SUM(sums);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        // 4. A lane adds up and stores the results of one position.
        if (lane < count && has_column) {
            REAL total = 0;
            UNROLL for (int other = 0; other < LANES; other++) total += results[lane][other * COLUMNS + own_column];
            output[own_position * output_step + column] = scale * total;
        }
    }

    UNROLL for (int quad = 0; quad < QUADS; quad++) {
        REAL rows[4];
        TO_LANES(REAL, 4, state[quad], rows)
        UNROLL for (int i = 0; i < 4; i++)
            if (has_column && ROW(quad, i) < job.key_dim) new_state[IN_STATE(quad, i)] = rows[i];
    }
}

#endif
