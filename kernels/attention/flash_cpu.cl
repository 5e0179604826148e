// FlashAttention's forward pass on an OpenCL CPU, for many queries. Needs gemm/load/panels.cl, with the queries as b
// and the keys and values as a, gemm/multiply/micro_kernel.cl and dropout.cl.
//
// MAX_HEAD_DIM  the largest head_dim or value_dim.
// TILE_QUERIES  the queries that a work-group takes, in whole panels of MICRO_COLUMNS.
// TILE_KEYS     the keys that are packed at a time, a multiple of MICRO_ROWS.
//
// Both products are transposed, so that each query is a lane of a vector. Its maximum and its sum then need no
// horizontal reduction, and the scores come out of the first product as the packed panel that the second takes.

#define ACC_ROWS ROUND_UP(MAX_HEAD_DIM, MICRO_ROWS)
#define PITCH (ROUND_UP(ACC_ROWS, WIDTH) + WIDTH) // from one packed key or value to the next
#define IN_PANEL(panel, row, j) VECTOR_OF((panel) + (row) * MICRO_COLUMNS + (j) * WIDTH)
#define EACH_VECTOR UNROLL for (int j = 0; j < MICRO_VECTORS; j++)

// Takes a panel of queries through `key_count` more scores, which become weights.
INLINE void online_softmax(WORKSPACE ACC* scores, int key_count, ACC scale, WORKSPACE ACC* row_max,
                           WORKSPACE ACC* row_sum, WORKSPACE ACC* acc, int value_dim) {
    AccVec new_max[MICRO_VECTORS];
    AccVec shift[MICRO_VECTORS];
    AccVec rescale[MICRO_VECTORS];
    AccVec sum[MICRO_VECTORS];

    // Scale the scores, and raise the maximum.
    EACH_VECTOR {
        new_max[j] = IN_PANEL(row_max, 0, j);
        sum[j] = 0;
    }
    for (int key = 0; key < key_count; key++) {
        EACH_VECTOR {
            const AccVec score = IN_PANEL(scores, key, j) * scale;
            IN_PANEL(scores, key, j) = score;
            new_max[j] = score > new_max[j] ? score : new_max[j];
        }
    }
    EACH_VECTOR {
        shift[j] = SOFTMAX_SHIFT(AccVec, new_max[j]);
        rescale[j] = softmax_exp(IN_PANEL(row_max, 0, j) - shift[j]);
        IN_PANEL(row_max, 0, j) = new_max[j];
    }

    // Exponentiate.
    for (int key = 0; key < key_count; key++) {
        EACH_VECTOR {
            const AccVec weight = softmax_exp(IN_PANEL(scores, key, j) - shift[j]);
            IN_PANEL(scores, key, j) = weight;
            sum[j] += weight;
        }
    }

    // Rescale what was summed under the old maximum.
    EACH_VECTOR IN_PANEL(row_sum, 0, j) = IN_PANEL(row_sum, 0, j) * rescale[j] + sum[j];
    for (int row = 0; row < value_dim; row++) EACH_VECTOR IN_PANEL(acc, row, j) *= rescale[j];
}

#if DROPOUT
// Zeroes the dropped weights of a panel of queries, from `query` on. Each lane draws the blocks of its own query.
INLINE void drop_weights(const Params* params, int batch, int head, int query, int first_key, int key_count,
                         WORKSPACE ACC* weights) {
    ROLLED for (int j = 0; j < MICRO_VECTORS; j++) {
        ulong lanes[WIDTH];
        UNROLL for (int lane = 0; lane < WIDTH; lane++)
            lanes[lane] = first_counter(params, batch, head, query + j * WIDTH + lane);
        const PHILOX(ulong) counters = FROM_LANES(ulong, WIDTH, lanes);
        ROLLED for (int block = first_key / 4; 4 * block < first_key + key_count; block++) {
            AccVec mask[4];
            draw_mask(params, counters + (ulong)block, mask);
            UNROLL for (int i = 0; i < 4; i++) {
                const int key = 4 * block + i - first_key;
                if (key >= 0 && key < key_count) IN_PANEL(weights, key, j) *= mask[i];
            }
        }
    }
}
#endif

// Whether `count` packed values hold no NaN and no infinity. Only those give something other than zero times zero.
INLINE bool are_finite(WORKSPACE const ACC* packed, int count, int value_dim) {
    AccVec probe = 0;
    for (int row = 0; row < count; row++)
        for (int i = 0; i < value_dim; i += WIDTH) probe += VECTOR_OF(packed + row * PITCH + i) * 0;
    ACC lanes[WIDTH];
    TO_LANES(ACC, WIDTH, probe, lanes)
    bool is_finite = true;
    UNROLL for (int lane = 0; lane < WIDTH; lane++) is_finite &= lanes[lane] == 0;
    return is_finite;
}

// Adds one key's value, times its weights, to the accumulators of those queries of a panel that see it.
INLINE void add_where_seen(const Params* params, global const uchar* mask, long mask_row, int query, int lanes, int key,
                           WORKSPACE const ACC* value, WORKSPACE const ACC* weights, WORKSPACE ACC* acc) {
    ROLLED for (int lane = 0; lane < lanes; lane++) {
        if (is_hidden(params, mask, mask_row + lane * params->mask.row, query + lane, key)) continue;
        ROLLED for (int i = 0; i < params->value_dim; i++) acc[i * MICRO_COLUMNS + lane] += weights[lane] * value[i];
    }
}

// Scales and masks the scores of `lanes` queries from `query` on, for `key_count` keys from `first_key` on.
//
// A mask that all queries share, as one for padding is, gives one bias for each key. One of Elements is packed into
// `biases`, WIDTH keys at a time. Any other, and a key at the band's edge, goes one score at a time.
INLINE void mask_scores(const Params* params, global const uchar* mask, int batch, int head, int query, int lanes,
                        int first_key, int key_count, WORKSPACE ACC* scores, WORKSPACE ACC* biases) {
    const long mask_row = row_start(&params->mask, batch, head, query);
    const bool is_shared = params->mask.row == 0;
    const bool is_packed = !is_shared && params->mask_kind == ELEMENT_MASK && lanes > MICRO_COLUMNS - WIDTH;
    b_Operand matrix;
    OPEN_OPERAND(matrix, (global const Element*)mask + mask_row, params->mask.row, params->mask.column, lanes);
    ROLLED for (int i = 0; i < key_count; i++) {
        const int key = first_key + i;
        if (is_packed && i % WIDTH == 0)
            b_pack(biases, MICRO_COLUMNS, 0, &matrix, 0, lanes, key, min(key_count - i, WIDTH));
        WORKSPACE ACC* of_key = scores + i * MICRO_COLUMNS;
        EACH_VECTOR IN_PANEL(of_key, 0, j) = SCORE(params, IN_PANEL(of_key, 0, j));
        const bool is_in_band = key - (query + lanes - 1) >= params->band_lower && key - query <= params->band_upper;
        if (is_in_band && (is_shared || is_packed)) {
            const ACC shared_bias = masked(params, mask, mask_row, query, key, 0);
            EACH_VECTOR {
                const AccVec bias = is_packed ? IN_PANEL(biases, i % WIDTH, j) : (AccVec)shared_bias;
                IN_PANEL(of_key, 0, j) = bias == -INFINITY ? bias : IN_PANEL(of_key, 0, j) + bias;
            }
        } else {
            ROLLED for (int lane = 0; lane < lanes; lane++)
                of_key[lane] = masked(params, mask, mask_row + lane * params->mask.row, query + lane, key, of_key[lane]);
        }
    }
}

KERNEL_BODY attend_tile(ATTENTION_PARAMETERS, uint group, WORKSPACE_PARAMETER query_panels,
                        WORKSPACE_PARAMETER acc_panels, WORKSPACE_PARAMETER packed_keys,
                        WORKSPACE_PARAMETER packed_values, WORKSPACE_PARAMETER scores, WORKSPACE_PARAMETER row_max,
                        WORKSPACE_PARAMETER row_sum, WORKSPACE_PARAMETER biases) {
    // Find this work-group's place in the grid, which is [tile of queries][batch][head].
    // The tiles count from the end, because under a causal mask the last ones take longest.
    const uint batch_heads = params.batches * params.heads;
    const uint tile_from_end = group / batch_heads;
    const uint batch_head = group - tile_from_end * batch_heads;
    const int batch = batch_head / params.heads;
    const int head = batch_head - batch * params.heads;
    const int first_query = ((params.query_count - 1) / TILE_QUERIES - tile_from_end) * TILE_QUERIES;
    const int rows = min(params.query_count - first_query, TILE_QUERIES);
    const int padded_rows = ROUND_UP(rows, MICRO_COLUMNS);
    const int start_key = max(first_query + params.band_lower, 0);
    const int end_key = min(first_query + rows + params.band_upper, params.key_count);

    // 1. Clear the workspace. Spare rows and lanes are multiplied too, and stray denormals there would be slow.
    for (int i = 0; i < MAX_HEAD_DIM; i++)
        EACH_VECTOR IN_PANEL(query_panels + (padded_rows - MICRO_COLUMNS) * MAX_HEAD_DIM, i, j) = 0;
    for (int i = 0; i < min(ROUND_UP(end_key - start_key, MICRO_ROWS), TILE_KEYS) * PITCH; i += WIDTH) {
        VECTOR_OF(packed_values + i) = 0;
        VECTOR_OF(packed_keys + i) = 0;
    }
    for (int i = 0; i < padded_rows * ACC_ROWS; i += WIDTH) VECTOR_OF(acc_panels + i) = 0;
    for (int i = 0; i < padded_rows; i += WIDTH) {
        VECTOR_OF(row_max + i) = -INFINITY;
        VECTOR_OF(row_sum + i) = 0;
    }

    // 2. Pack the queries.
    a_Operand key_matrix;
    a_Operand value_matrix;
    b_Operand query_matrix;
    OPEN_OPERAND(query_matrix, queries + row_start(&params.queries, batch, head, first_query), params.queries.row, 1,
                 rows);
    OPEN_OPERAND(key_matrix, keys + row_start(&params.keys, batch, head / params.gqa_factor, 0), params.keys.row, 1, 0);
    OPEN_OPERAND(value_matrix, values + row_start(&params.values, batch, head / params.gqa_factor, 0),
                 params.values.row, 1, 0);
    b_pack(query_panels, MICRO_COLUMNS, MAX_HEAD_DIM * MICRO_COLUMNS, &query_matrix, 0, rows, 0, params.head_dim);

    for (int key = start_key; key < end_key; key += TILE_KEYS) {
        // 3. Pack a tile of keys and values.
        const int key_count = min(end_key - key, TILE_KEYS);
        a_pack(packed_keys, PITCH, 0, &key_matrix, key, key_count, 0, params.head_dim);
        a_pack(packed_values, PITCH, 0, &value_matrix, key, key_count, 0, params.value_dim);
        const bool hides_none = is_unmasked(&params, first_query, first_query + rows - 1, key, key + key_count - 1);
        const bool needs_no_guard = hides_none || are_finite(packed_values, key_count, params.value_dim);

        for (int panel = 0; panel < rows; panel += MICRO_COLUMNS) {
            // The band lets this panel skip the tile's first keys, and those after the `seen` that follow.
            const int query = first_query + panel;
            const int lanes = min(rows - panel, MICRO_COLUMNS);
            const int skipped = max(query + params.band_lower - key, 0) / MICRO_ROWS * MICRO_ROWS;
            const int seen = min(query + lanes + params.band_upper - key, key_count) - skipped;
            if (seen <= 0) continue;

            // 4. Multiply the keys by the panel of queries.
            ROLLED for (int i = 0; i < seen; i += MICRO_ROWS)
                micro_kernel(scores + i * MICRO_COLUMNS, MICRO_COLUMNS, packed_keys + (skipped + i) * PITCH, PITCH, 1,
                             query_panels + panel * MAX_HEAD_DIM, params.head_dim, true, MICRO_ROWS, MICRO_VECTORS, 0);

            // 5. Mask the scores. They must be scaled and capped first, and the softmax then scales by 1.
            const int last_query = query + lanes - 1;
            const int first_key = key + skipped;
            const bool only_scales =
                !SOFTCAP && is_unmasked(&params, query, last_query, first_key, first_key + seen - 1);
            if (!only_scales) mask_scores(&params, mask, batch, head, query, lanes, first_key, seen, scores, biases);

            // 6. The online softmax, and then dropout.
            WORKSPACE ACC* acc = acc_panels + panel * ACC_ROWS;
            online_softmax(scores, seen, only_scales ? SCALE(&params) : 1, row_max + panel, row_sum + panel, acc,
                           params.value_dim);
#if DROPOUT
            drop_weights(&params, batch, head, query, first_key, seen, scores);
#endif

            // 7. Add values times weights. A run of finite values goes through the micro-kernel. Any other value goes
            // only to the queries that see it.
            ROLLED for (int done = 0; done < seen;) {
                WORKSPACE const ACC* run = packed_values + (skipped + done) * PITCH;
                WORKSPACE const ACC* weights = scores + done * MICRO_COLUMNS;
                int length = needs_no_guard ? seen : 0;
                while (done + length < seen && are_finite(run + length * PITCH, 1, params.value_dim)) length++;
                if (length == 0) {
                    const long mask_row = row_start(&params.mask, batch, head, query);
                    add_where_seen(&params, mask, mask_row, query, lanes, first_key + done, run, weights, acc);
                } else {
                    ROLLED for (int i = 0; i < params.value_dim; i += MICRO_ROWS)
                        micro_kernel(acc + i * MICRO_COLUMNS, MICRO_COLUMNS, run + i, 1, PITCH, weights, length, false,
                                     MICRO_ROWS, MICRO_VECTORS, 0);
                }
                done += max(length, 1);
            }
        }
    }

    // 8. Normalise, transpose and store.
    if (DROPOUT)
        for (int i = 0; i < rows; i++) row_sum[i] = divisor_of(&params, row_sum[i]);
    for (int panel = 0; panel < rows; panel += MICRO_COLUMNS) {
        WORKSPACE ACC* acc = acc_panels + panel * ACC_ROWS;
        for (int i = 0; i < params.value_dim; i++) {
            EACH_VECTOR {
                const AccVec sum = IN_PANEL(row_sum + panel, 0, j);
                IN_PANEL(acc, i, j) = sum == 0 ? (AccVec)0 : IN_PANEL(acc, i, j) / sum;
            }
        }
        for (int lane = 0; lane < min(rows - panel, MICRO_COLUMNS); lane++) {
            global Element* to = out + row_start(&params.out, batch, head, first_query + panel + lane);
            ROLLED for (int i = 0; i < params.value_dim; i++) to[i] = PACK(DTYPE, 1, acc[i * MICRO_COLUMNS + lane]);
        }
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void attend(ATTENTION_PARAMETERS) {
    ALONE;
    DECLARE_PASSED_WORKSPACE(query_panels, TILE_QUERIES * MAX_HEAD_DIM);
    DECLARE_PASSED_WORKSPACE(acc_panels, TILE_QUERIES * ACC_ROWS);
    DECLARE_PASSED_WORKSPACE(packed_keys, TILE_KEYS * PITCH);
    DECLARE_PASSED_WORKSPACE(packed_values, TILE_KEYS * PITCH);
    DECLARE_PASSED_WORKSPACE(scores, TILE_KEYS * MICRO_COLUMNS);
    DECLARE_PASSED_WORKSPACE(row_max, TILE_QUERIES);
    DECLARE_PASSED_WORKSPACE(row_sum, TILE_QUERIES);
    DECLARE_PASSED_WORKSPACE(biases, WIDTH * MICRO_COLUMNS);
    attend_tile(queries, keys, values, mask, out, params, GROUP_ID, query_panels, acc_panels, packed_keys,
                packed_values, scores, row_max, row_sum, biases);
}
