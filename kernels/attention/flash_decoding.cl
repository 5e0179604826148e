// Flash-decoding: attention for a few queries, at the speed of memory.
//
// A few queries cannot fill a device, so the keys are split among work-groups. Each takes a whole softmax over its own
// split, and `merge_splits` then combines them. A row is one query of one head. The rows of a KV head are the queries
// of all its `gqa_factor` query heads, so each key that is read serves several heads.
//
// ROWS          the rows that a work-group takes.
// SPLIT_KEYS    the most keys in a split. The host picks fewer where that fills the device.
// PIECE         the elements in one load. It divides head_dim and value_dim, and on a GPU every stride.
// MAX_HEAD_DIM  the largest head_dim.
// ITEMS         work-items in a work-group, a power of two: 1 in the CPU style.
//
// With one split, `out` receives the results. With several, it receives value_dim + 2 ACCs for each row and split: the
// weighted sum of the values, then the largest score, then the sum of the weights.

typedef ACC_VECTOR(PIECE) Piece;
#define READ(dtype, pointer) TO_ACC(dtype, PIECE, READ_PIECE(STORED(dtype), PIECE, pointer))
#define EACH_ROW UNROLL for (int r = 0; r < ROWS; r++)

// The weight of a hidden key is -0, which no exponential gives. That tells it from a weight that has underflowed.
#define HIDDEN (-(ACC)0)
#define IS_HIDDEN(weight) (AS(UNSIGNED(ACC), 1, weight) == AS(UNSIGNED(ACC), 1, HIDDEN))

INLINE ACC horizontal_sum(Piece piece) {
    ACC lanes[PIECE];
    TO_LANES(ACC, PIECE, piece, lanes)
    UNROLL for (int step = PIECE / 2; step > 0; step /= 2)
        UNROLL for (int i = 0; i < PIECE / 2; i++)
            if (i < step) lanes[i] += lanes[i + step];
    return lanes[0];
}

#if GPU_STYLE
// For the scores, KEY_LANES work-items read neighbouring pieces of a key, and then add up their partial dot products.
#define KEY_LANES (ITEMS < 8 ? ITEMS : 8)
#define KEY_TEAMS (ITEMS / KEY_LANES)
#define KEYS_PER_TEAM 2
#define KEYS_AT_ONCE (KEY_TEAMS * KEYS_PER_TEAM)
#endif

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void attend(ATTENTION_PARAMETERS) {
#if GPU_STYLE
    local ACC_VECTOR(ROWS) partial_dots[KEYS_AT_ONCE][KEY_LANES + 1];
#endif
    local Piece local_queries[ROWS][MAX_HEAD_DIM / PIECE];
    local Piece item_acc[ITEMS];
    local AccVec weights[ROWS][SPLIT_KEYS / WIDTH]; // the scores, until the softmax replaces them
    local ACC row_max[ROWS];
    local ACC row_sum[ROWS];

    // Find this work-group's place in the grid, which is [batch][KV head][split][tile of rows].
    const int item = get_local_id(0);
    const int rows_per_kv_head = params.gqa_factor * params.query_count;
    const int row_tiles = (rows_per_kv_head + ROWS - 1) / ROWS;
    const uint batch_head_split = (uint)GROUP_ID / row_tiles;
    const uint batch_head = batch_head_split / params.splits;
    const uint kv_heads = params.heads / params.gqa_factor;
    const int first_row = ((uint)GROUP_ID - batch_head_split * row_tiles) * ROWS;
    const int split = batch_head_split - batch_head * params.splits;
    const int batch = batch_head / kv_heads;
    const int kv_head = batch_head - batch * kv_heads;
    const int rows = min(rows_per_kv_head - first_row, ROWS);

    // Move to the split's keys and values.
    const int first_key = params.first_key + split * params.split_keys;
    const int end_key = min(params.query_count + params.band_upper, params.key_count);
    const int key_count = min(end_key - first_key, params.split_keys);
    keys += row_start(&params.keys, batch, kv_head, first_key);
    values += row_start(&params.values, batch, kv_head, first_key);

    // The query head and the query of row r. Spare rows repeat the last.
#define HEAD(r) (kv_head * params.gqa_factor + (first_row + min(r, rows - 1)) / params.query_count)
#define QUERY(r) (int)REST((uint)(first_row + min(r, rows - 1)), (uint)params.query_count)

    // 1. Load the queries into local memory.
    for (int i = item; i < params.head_dim / PIECE; i += ITEMS) {
        EACH_ROW {
            const long start = row_start(&params.queries, batch, HEAD(r), QUERY(r));
            local_queries[r][i] = READ(DTYPE, queries + start + i * PIECE);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 2. Compute the scores.
    const int key_vectors = (key_count + WIDTH - 1) / WIDTH;
#if GPU_STYLE
    int done = 0;
    ROLLED_DO {
        // Keys past the split's end repeat its last. A split that no query sees has none.
        const int key_team = (uint)item / KEY_LANES;
        const int key_lane = (uint)item % KEY_LANES;
        const int pieces = key_count > 0 ? params.head_dim / PIECE : 0;
        ACC dots[KEYS_PER_TEAM][ROWS];
        UNROLL for (int j = 0; j < KEYS_PER_TEAM; j++) EACH_ROW dots[j][r] = 0;
        ROLLED for (int i = key_lane; i < pieces; i += KEY_LANES) {
            UNROLL for (int j = 0; j < KEYS_PER_TEAM; j++) {
                const int key = min(done + j * KEY_TEAMS + key_team, key_count - 1);
                const Piece piece = READ(KV_DTYPE, keys + key * params.keys.row + i * PIECE);
                EACH_ROW {
                    const Piece query = local_queries[r][i];
                    UNROLL for (int e = 0; e < PIECE; e++) dots[j][r] += PART(PIECE, query, e) * PART(PIECE, piece, e);
                }
            }
        }
        UNROLL for (int j = 0; j < KEYS_PER_TEAM; j++)
            partial_dots[j * KEY_TEAMS + key_team][key_lane] = FROM_LANES(ACC, ROWS, dots[j]);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int key = item; key < min(key_count - done, KEYS_AT_ONCE); key += ITEMS) {
            ACC_VECTOR(ROWS) sums = 0;
            UNROLL for (int i = 0; i < KEY_LANES; i++) sums += partial_dots[key][i];
            EACH_ROW ((local ACC*)weights[r])[done + key] = SCORE(&params, PART(ROWS, sums, r));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((done += KEYS_AT_ONCE) < key_count);
#else
    ROLLED for (int key = 0; key < key_count; key++) {
        Piece dots[ROWS];
        EACH_ROW dots[r] = 0;
        _Pragma("unroll 4") for (int i = 0; i < params.head_dim / PIECE; i++) {
            const Piece piece = READ(KV_DTYPE, keys + key * params.keys.row + i * PIECE);
            EACH_ROW dots[r] += local_queries[r][i] * piece;
        }
        EACH_ROW ((local ACC*)weights[r])[key] = SCORE(&params, horizontal_sum(dots[r]));
    }
#endif

    // 3. Mask the scores, and fill their last vector with -inf.
    ROLLED for (int r = 0; r < ROWS; r++) {
        const int query = QUERY(r);
        const long mask_row = row_start(&params.mask, batch, HEAD(r), query);
        local ACC* scores = (local ACC*)weights[r];
        ROLLED for (int key = item; key < key_vectors * WIDTH; key += ITEMS)
            scores[key] =
                key < key_count ? masked(&params, mask, mask_row, query, first_key + key, scores[key]) : -INFINITY;
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    // 4. Take the softmax, but for its division: each row's maximum, the exponentials, and their sum.
    for (int r = item; r < ROWS; r += ITEMS) {
        AccVec maxima = -INFINITY;
        for (int i = 0; i < key_vectors; i++) maxima = fmax(maxima, weights[r][i]);
        row_max[r] = fmax(fmax(maxima.x, maxima.y), fmax(maxima.z, maxima.w));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = item; i < key_vectors; i += ITEMS) {
        EACH_ROW {
            const AccVec scores = weights[r][i];
            const AccVec exponentials = softmax_exp(scores - SOFTMAX_SHIFT(ACC, row_max[r]));
            weights[r][i] = select(exponentials, (AccVec)HIDDEN, scores == -INFINITY);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int r = item; r < ROWS; r += ITEMS) {
        AccVec sums = 0;
        for (int i = 0; i < key_vectors; i++) sums += weights[r][i];
        row_sum[r] = (sums.x + sums.y) + (sums.z + sums.w);
    }

    // The work-items now form teams. A team's lanes read neighbouring pieces of a value, and the teams share the keys.
    const int value_pieces = params.value_dim / PIECE;
    const int lanes = min(1 << (32 - clz(value_pieces - 1)), ITEMS); // the next power of two
    const int lane = item & (lanes - 1);
    const int team = item / lanes;
    const int teams = ITEMS / lanes;
    const bool hides_none = is_unmasked(&params, 0, params.query_count - 1, first_key, first_key + key_count - 1);
    int first_piece = 0;
    ROLLED_DO {
        // 5. Accumulate weights times values, for one piece of each row.
        const int column = min(first_piece + lane, value_pieces - 1) * PIECE;
        Piece acc[ROWS];
        EACH_ROW acc[r] = 0;
        _Pragma("unroll 4") for (int key = team; key < key_count; key += teams) {
            const Piece value = READ(KV_DTYPE, values + key * params.values.row + column);
            EACH_ROW {
                const ACC weight = ((local const ACC*)weights[r])[key];
                if (hides_none || !IS_HIDDEN(weight)) acc[r] += weight * value;
            }
        }

        // 6. The first team adds up all the teams' accumulators, and stores the result or the partial result.
        EACH_ROW {
            item_acc[item] = acc[r];
            barrier(CLK_LOCAL_MEM_FENCE);
            if (team == 0 && first_piece + lane < value_pieces && r < rows) {
                Piece sum = 0;
                for (int other = lane; other < ITEMS; other += lanes) sum += item_acc[other];
                if (params.splits == 1) {
                    global Element* to = out + row_start(&params.out, batch, HEAD(r), QUERY(r)) + column;
                    const Piece result = row_sum[r] == 0 ? (Piece)0 : sum / row_sum[r];
                    WRITE_PIECE(STORED(DTYPE), PIECE, PACK(DTYPE, PIECE, result), to);
                } else {
                    const long row = (long)batch_head * rows_per_kv_head + first_row + r;
                    global ACC* partial = (global ACC*)out + (row * params.splits + split) * (params.value_dim + 2);
                    VSTORE(PIECE, sum, partial + column);
                    if (column == 0) {
                        partial[params.value_dim] = row_max[r];
                        partial[params.value_dim + 1] = row_sum[r];
                    }
                }
            }
            barrier(CLK_LOCAL_MEM_FENCE);
        }
    } while ((first_piece += lanes) < value_pieces);
}

// Combines the splits of each row, as an online softmax would. A work-item takes one piece of a result.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void merge_splits(global const ACC* restrict partial, global Element* restrict out, const Params params) {
    const ulong id = GLOBAL_ID;
    const ulong row = id / (params.value_dim / PIECE);
    const ulong batch_head = row / params.query_count;
    const int column = id * PIECE - row * params.value_dim;
    const int pitch = params.value_dim + 2;
    const int batch = batch_head / params.heads;
    if (batch >= params.batches) return;
    partial += row * params.splits * pitch;

    // 1. Find the largest score of all the splits.
    ACC row_max = -INFINITY;
    ACC row_sum = 0;
    _Pragma("unroll 4") for (int split = 0; split < params.splits; split++)
        row_max = fmax(row_max, partial[(long)split * pitch + params.value_dim]);

    // 2. Rescale each split to that maximum, and add them up.
    Piece acc = 0;
    _Pragma("unroll 4") for (int split = 0; split < params.splits; split++, partial += pitch) {
        const ACC rescale = exp(partial[params.value_dim] - SOFTMAX_SHIFT(ACC, row_max));
        row_sum += rescale * partial[params.value_dim + 1];
        acc += rescale * VLOAD(PIECE, partial + column);
    }

    // 3. Normalise and store.
    const Strides* strides = &params.out;
    const int head = batch_head - (ulong)batch * params.heads;
    const int query = row - batch_head * params.query_count;
    out += row_start(strides, batch, head, query) + column;
    WRITE_PIECE(STORED(DTYPE), PIECE, PACK(DTYPE, PIECE, row_sum == 0 ? (Piece)0 : acc / row_sum), out);
}
