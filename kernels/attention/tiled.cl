// Attention for many queries on a GPU. A work-group takes 64 queries through the keys that they see, 64 at a time, and
// keeps a running softmax: each query's largest score so far, and its total and its sums under that.
//
// SLICES  the slices of 64 columns of the values whose sums a work-group keeps. A wider head takes several work-groups.
// ITEMS   work-items in a work-group: 2 or 4 for each query.
//
// It needs one of fma.cl, waves.cl and mma.cl, which put a matrix product's loaders and multiply to both products:
//
// Held                        a work-item's share of 64 x 64 sums, which `clear` sets to zero.
// ROOM_WORDS, STAGE_K         the local memory for tiles, and the positions of k that it holds at a time.
// SCORE(row, column)          where a sum lies among the SCORE_SUMS that `lay_out_all` writes.
// add_scores, add_values      the two products. Each starts with its loads, and ends with a barrier.
// put_weights                 makes four weights of a query part of the second product's left operand.
// scale_rows                  multiplies the sums of each row by a factor.

#define PARTS_OF_ROW (ITEMS / 64)
#define OWN_KEYS (64 / PARTS_OF_ROW)
#define EACH_SLICE UNROLL for (int slice = 0; slice < SLICES; slice++)

// One work-item works out some columns of one query's result again, and leaves out the keys that are hidden. It is slow,
// and runs only where a value is not finite. `values` and `out` point to the first column. The sums are kept in
// `sums`, `step` apart.
INLINE void attend_alone(const Job* job, global const Element* own_query, global const Element* keys,
                         global const Element* values, global const uchar* mask, long mask_row, int query, int columns,
                         local SUM* sums, int step, global Element* out) {
    const int end = min(query + job->most + 1, job->key_count);
    SUM largest = -INFINITY;
    SUM total = 0;
    ROLLED for (int i = 0; i < columns; i++) sums[i * step] = 0;
    ROLLED for (int key = max(query + job->least, 0); key < end; key++) {
        if (is_hidden(job, mask, mask_row, query, key)) continue;
        SUM dot = 0;
        ROLLED for (int i = 0; i < job->width; i++)
            dot += TO_SUMS(DTYPE, 1, own_query[i]) * TO_SUMS(DTYPE, 1, keys[key * job->keys.row + i]);
        const SUM score = masked(job, mask, mask_row, query, key, dot * PASTE(FROM_WORD_, SUM)(job->scale));
        const SUM most = fmax(largest, score);
        const SUM shrink = exp(largest - SHIFT(SUM, most));
        const SUM weight = exp(score - SHIFT(SUM, most));
        largest = most;
        total = total * shrink + weight;
        ROLLED for (int i = 0; i < columns; i++)
            sums[i * step] = sums[i * step] * shrink + weight * TO_SUMS(DTYPE, 1, values[key * job->values.row + i]);
    }
    ROLLED for (int i = 0; i < columns; i++) out[i] = PACK(DTYPE, 1, sums[i * step] / total);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES void attend(ATTENTION_PARAMETERS) {
    local uint room[ROOM_WORDS + SPARE_BYTES / 4] __attribute__((aligned(128)));
    local SUM scores[SCORE_SUMS] __attribute__((aligned(4 * SUM_BYTES)));
    local SUM of_parts[ITEMS], factors[64];
    const int item = get_local_id(0), row = item % 64, own_first = item / 64 * OWN_KEYS;
    // Under a causal mask the last queries take longest, so they go first.
    const uint across = (job.value_width + 64 * SLICES - 1) / (64 * SLICES), layers = job.batches * job.heads;
    const uint tile = (uint)GROUP_ID / across, block = tile / layers, layer = tile - block * layers;
    const int batch = layer / job.heads, head = layer - batch * job.heads;
    const int first = ((job.query_count - 1) / 64 - block) * 64, count = min(job.query_count - first, 64);
    const int first_column = ((uint)GROUP_ID - tile * across) * 64 * SLICES, query = first + min(row, count - 1);
    const int end = min(first + count + job.most, job.key_count);
    const long mask_row = row_start(&job.mask, batch, head, query);
    const SUM scale = PASTE(FROM_WORD_, SUM)(job.scale);
    queries += row_start(&job.queries, batch, head, first);
    keys += row_start(&job.keys, batch, head / job.group, 0);
    values += row_start(&job.values, batch, head / job.group, 0);

    Held sums[SLICES];
    EACH_SLICE clear(&sums[slice], room);
    SUM largest = -INFINITY, total = 0;
    // Queries that see no key at all still pass one, so that every barrier is reached in the same way.
    int key = clamp(first + job.least, 0, job.key_count - 1);
    ROLLED_DO {
        const int key_count = min(job.key_count - key, 64);
        Held products;
        clear(&products, room);
        int k = 0;
        ROLLED_DO {
            a_Source left;
            k_Source right;
            OPEN(left, queries + k, job.queries.row, 1, count);
            OPEN(right, keys + key * job.keys.row + k, job.keys.row, 1, key_count);
            add_scores(&products, room, &left, &right, job.width - k);
        } while ((k += STAGE_K) < job.width);
        lay_out_all(&products, scores);
        barrier(CLK_LOCAL_MEM_FENCE);

        const bool is_plain = key_count == 64 && sees_all(&job, first, first + count - 1, key, key + 63);
        SUM most = -INFINITY;
        _Pragma("unroll 4") for (int i = own_first; i < own_first + OWN_KEYS; i++) {
            SUM score = scores[SCORE(row, i)] * scale;
            if (!is_plain) score = i < key_count ? masked(&job, mask, mask_row, query, key + i, score) : -INFINITY;
            scores[SCORE(row, i)] = score;
            most = fmax(most, score);
        }
        of_parts[item] = most;
        barrier(CLK_LOCAL_MEM_FENCE);
        most = largest;
        UNROLL for (int part = 0; part < PARTS_OF_ROW; part++) most = fmax(most, of_parts[part * 64 + row]);
        const SUM shift = SHIFT(SUM, most), shrink = exp(largest - shift);
        largest = most;
        total *= shrink;
        if (item < 64) factors[row] = shrink;
        _Pragma("unroll 2") for (int i = own_first; i < own_first + OWN_KEYS; i += 4) {
            const Sums weights = decay((Sums)(scores[SCORE(row, i)], scores[SCORE(row, i + 1)],
                                              scores[SCORE(row, i + 2)], scores[SCORE(row, i + 3)]) - shift);
            total += (weights.x + weights.y) + (weights.z + weights.w);
            put_weights(room, scores, row, i, weights);
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        EACH_SLICE {
            // A slice past the edge repeats the last one.
            const int column = min(first_column + slice * 64, (job.value_width - 1) / 64 * 64);
            b_Source right;
            OPEN(right, values + key * job.values.row + column, 1, job.values.row, min(job.value_width - column, 64));
            scale_rows(&sums[slice], factors);
            add_values(&sums[slice], room, scores, &right, key_count);
        }
    } while ((key += 64) < end);

    of_parts[item] = total;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < 64) {
        UNROLL for (int part = 1; part < PARTS_OF_ROW; part++) total += of_parts[part * 64 + row];
        factors[row] = total;
    }
    out += row_start(&job.out, batch, head, first);
    // A bit for each slice in which this work-item's columns of its row hold a NaN.
    uint spoilt = 0;
    EACH_SLICE {
        lay_out_all(&sums[slice], scores);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int column = first_column + slice * 64 + row;
        if (column < job.value_width) ROLLED for (int i = item / 64; i < count; i += PARTS_OF_ROW)
            out[i * job.out.row + column] = PACK(DTYPE, 1, factors[i] == 0 ? 0 : scores[SCORE(i, row)] / factors[i]);
        ROLLED for (int i = own_first; i < own_first + OWN_KEYS; i++)
            spoilt |= (uint)(scores[SCORE(row, i)] != scores[SCORE(row, i)]) << slice;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }

    // A NaN under a total that is a number came from the values, and may be that of a hidden key.
    if (row >= count || !(factors[row] > 0) || sees_all(&job, query, query, 0, job.key_count - 1)) spoilt = 0;
    ROLLED for (int slice = 0; spoilt >> slice != 0; slice++) {
        const int column = first_column + slice * 64 + own_first;
        const int columns = min(job.value_width - column, OWN_KEYS);
        if ((spoilt >> slice & 1) != 0 && columns > 0)
            attend_alone(&job, queries + row * job.queries.row, keys, values + column, mask, mask_row, query, columns,
                         scores + SCORE(row, own_first), SCORE(0, 1), out + row * job.out.row + column);
    }
}
