// Attention for many queries on a CPU device: gemm/load/panels.cl, with queries as b and keys and values as a, and
// gemm/multiply/panel.cl.
//
// MOST_WIDTH     the widest head, of keys or of values.
// BLOCK_QUERIES  the queries that a work-group takes, in whole panels.
// BLOCK_KEYS     the keys that are packed at a time, in whole tiles.
//
// Everything is transposed, so that a query is a lane: its largest score and its total need no sum across a vector, and
// the scores come out of one product as the panel that the next one takes. Keys that a panel cannot see are skipped.

#define OUT_ROWS ROUND_UP(MOST_WIDTH, TILE_ROWS)
#define PITCH (ROUND_UP(OUT_ROWS, WIDTH) + WIDTH)
#define IN_PANEL(rows, row, j) VECTOR_OF((rows) + (row) * TILE_COLUMNS + (j) * WIDTH)
#define EACH_VECTOR UNROLL for (int j = 0; j < TILE_VECTORS; j++)

// Turns `count` rows of scores into weights, and shrinks what was summed under a smaller shift.
INLINE void weigh(WORKSPACE SUM* scores, int count, SUM scale, WORKSPACE SUM* largest, WORKSPACE SUM* totals,
                  WORKSPACE SUM* sums, int value_width) {
    Sums most[TILE_VECTORS], shift[TILE_VECTORS], shrink[TILE_VECTORS], total[TILE_VECTORS];
    EACH_VECTOR most[j] = IN_PANEL(largest, 0, j), total[j] = 0;
    for (int key = 0; key < count; key++) EACH_VECTOR {
        const Sums score = IN_PANEL(scores, key, j) * scale;
        IN_PANEL(scores, key, j) = score;
        most[j] = score > most[j] ? score : most[j];
    }
    EACH_VECTOR {
        shift[j] = SHIFT(Sums, most[j]);
        shrink[j] = decay(IN_PANEL(largest, 0, j) - shift[j]);
        IN_PANEL(largest, 0, j) = most[j];
    }
    for (int key = 0; key < count; key++)
        EACH_VECTOR total[j] += IN_PANEL(scores, key, j) = decay(IN_PANEL(scores, key, j) - shift[j]);
    EACH_VECTOR IN_PANEL(totals, 0, j) = IN_PANEL(totals, 0, j) * shrink[j] + total[j];
    for (int row = 0; row < value_width; row++) EACH_VECTOR IN_PANEL(sums, row, j) *= shrink[j];
}

// Whether so many packed rows hold no NaN and no infinity.
INLINE bool are_finite(WORKSPACE const SUM* rows, int count, int width) {
    Sums probe = 0;
    for (int row = 0; row < count; row++)
        for (int i = 0; i < width; i += WIDTH) probe += VECTOR_OF(rows + row * PITCH + i) * 0;
    SUM lanes[WIDTH];
    TO_LANES(SUM, WIDTH, probe, lanes)
    bool is_finite = true;
    UNROLL for (int lane = 0; lane < WIDTH; lane++) is_finite &= lanes[lane] == 0;
    return is_finite;
}

// Adds one key's value, times its weights, to the sums of those queries of a panel that see it.
INLINE void add_where_seen(const Job* job, global const uchar* mask, long mask_row, int query, int lanes, int key,
                           WORKSPACE const SUM* value, WORKSPACE const SUM* weights, WORKSPACE SUM* sums) {
    ROLLED for (int lane = 0; lane < lanes; lane++) {
        if (is_hidden(job, mask, mask_row + lane * job->mask.row, query + lane, key)) continue;
        ROLLED for (int i = 0; i < job->value_width; i++) sums[i * TILE_COLUMNS + lane] += weights[lane] * value[i];
    }
}

kernel __attribute__((reqd_work_group_size(1, 1, 1))) void attend(ATTENTION_PARAMETERS) {
    ALONE;
    DECLARE_SUMS(query_panels, BLOCK_QUERIES * MOST_WIDTH);
    DECLARE_SUMS(sum_panels, BLOCK_QUERIES * OUT_ROWS);
    DECLARE_SUMS(key_rows, BLOCK_KEYS * PITCH);
    DECLARE_SUMS(value_rows, BLOCK_KEYS * PITCH);
    DECLARE_SUMS(scores, BLOCK_KEYS * TILE_COLUMNS);
    DECLARE_SUMS(largest, BLOCK_QUERIES);
    DECLARE_SUMS(totals, BLOCK_QUERIES);
    // Under a causal mask the last queries take longest, so they go first.
    const uint layers = job.batches * job.heads, block = (uint)GROUP_ID / layers, layer = (uint)GROUP_ID - block * layers;
    const int batch = layer / job.heads, head = layer - batch * job.heads;
    const int first = ((job.query_count - 1) / BLOCK_QUERIES - block) * BLOCK_QUERIES;
    const int count = min(job.query_count - first, BLOCK_QUERIES), padded = ROUND_UP(count, TILE_COLUMNS);
    const int start = max(first + job.least, 0), end = min(first + count + job.most, job.key_count);
    const SUM scale = PASTE(FROM_WORD_, SUM)(job.scale);

    // Spare rows and lanes are multiplied too, and stray denormals there would be slow.
    for (int i = 0; i < MOST_WIDTH; i++) EACH_VECTOR IN_PANEL(query_panels + (padded - TILE_COLUMNS) * MOST_WIDTH, i, j) = 0;
    for (int i = 0; i < min(ROUND_UP(end - start, TILE_ROWS), BLOCK_KEYS) * PITCH; i += WIDTH)
        VECTOR_OF(key_rows + i) = VECTOR_OF(value_rows + i) = 0;
    for (int i = 0; i < padded * OUT_ROWS; i += WIDTH) VECTOR_OF(sum_panels + i) = 0;
    for (int i = 0; i < padded; i += WIDTH) VECTOR_OF(largest + i) = -INFINITY, VECTOR_OF(totals + i) = 0;
    a_Source of_keys, of_values;
    b_Source of_queries;
    OPEN(of_queries, queries + row_start(&job.queries, batch, head, first), job.queries.row, 1, count);
    OPEN(of_keys, keys + row_start(&job.keys, batch, head / job.group, 0), job.keys.row, 1, 0);
    OPEN(of_values, values + row_start(&job.values, batch, head / job.group, 0), job.values.row, 1, 0);
    b_pack(query_panels, TILE_COLUMNS, MOST_WIDTH * TILE_COLUMNS, &of_queries, 0, count, 0, job.width);

    for (int key = start; key < end; key += BLOCK_KEYS) {
        const int packed = min(end - key, BLOCK_KEYS);
        a_pack(key_rows, PITCH, 0, &of_keys, key, packed, 0, job.width);
        a_pack(value_rows, PITCH, 0, &of_values, key, packed, 0, job.value_width);
        const bool hides_none = sees_all(&job, first, first + count - 1, key, key + packed - 1);
        const bool is_harmless = hides_none || are_finite(value_rows, packed, job.value_width);
        for (int panel = 0; panel < count; panel += TILE_COLUMNS) {
            const int query = first + panel, lanes = min(count - panel, TILE_COLUMNS);
            const int low = max(query + job.least - key, 0) / TILE_ROWS * TILE_ROWS;
            const int seen = min(query + lanes + job.most - key, packed) - low;
            if (seen <= 0) continue;
            ROLLED for (int i = 0; i < seen; i += TILE_ROWS)
                multiply(scores + i * TILE_COLUMNS, TILE_COLUMNS, key_rows + (low + i) * PITCH, PITCH, 1,
                         query_panels + panel * MOST_WIDTH, job.width, true, TILE_VECTORS);
            const bool is_plain = sees_all(&job, query, query + lanes - 1, key + low, key + low + seen - 1);
            if (!is_plain) ROLLED for (int i = 0; i < seen; i++) {
                WORKSPACE SUM* row = scores + i * TILE_COLUMNS;
                EACH_VECTOR IN_PANEL(row, 0, j) *= scale;
                if (sees_all(&job, query, query + lanes - 1, key + low + i, key + low + i)) continue;
                ROLLED for (int lane = 0; lane < lanes; lane++) {
                    const long mask_row = row_start(&job.mask, batch, head, query + lane);
                    row[lane] = masked(&job, mask, mask_row, query + lane, key + low + i, row[lane]);
                }
            }
            WORKSPACE SUM* sums = sum_panels + panel * OUT_ROWS;
            weigh(scores, seen, is_plain ? scale : 1, largest + panel, totals + panel, sums, job.value_width);
            // Runs of finite values are multiplied whole. Any other value goes only to the queries that see it.
            ROLLED for (int done = 0; done < seen;) {
                WORKSPACE const SUM* run = value_rows + (low + done) * PITCH;
                WORKSPACE const SUM* weights = scores + done * TILE_COLUMNS;
                int length = is_harmless ? seen : 0;
                while (done + length < seen && are_finite(run + length * PITCH, 1, job.value_width)) length++;
                if (length == 0) {
                    const long mask_row = row_start(&job.mask, batch, head, query);
                    add_where_seen(&job, mask, mask_row, query, lanes, key + low + done, run, weights, sums);
                } else {
                    ROLLED for (int i = 0; i < job.value_width; i += TILE_ROWS)
                        multiply(sums + i * TILE_COLUMNS, TILE_COLUMNS, run + i, 1, PITCH, weights, length, false,
                                 TILE_VECTORS);
                }
                done += max(length, 1);
            }
        }
    }

    for (int panel = 0; panel < count; panel += TILE_COLUMNS) {
        WORKSPACE SUM* sums = sum_panels + panel * OUT_ROWS;
        for (int i = 0; i < job.value_width; i++) EACH_VECTOR {
            const Sums total = IN_PANEL(totals + panel, 0, j);
            IN_PANEL(sums, i, j) = total == 0 ? (Sums)0 : IN_PANEL(sums, i, j) / total;
        }
        for (int lane = 0; lane < min(count - panel, TILE_COLUMNS); lane++) {
            global Element* to = out + row_start(&job.out, batch, head, first + panel + lane);
            ROLLED for (int i = 0; i < job.value_width; i++) to[i] = PACK(DTYPE, 1, sums[i * TILE_COLUMNS + lane]);
        }
    }
}
