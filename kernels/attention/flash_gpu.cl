// FlashAttention's forward pass on a GPU, for many queries.
//
// A work-group takes a tile of queries through the keys that they see, a tile at a time. It keeps an online softmax:
// each query has its largest score so far, and its sum of weights and its accumulators are relative to that maximum.
//
// VALUE_TILES  the tiles of columns of the values that a work-group accumulates. A longer value takes several groups.
// ITEMS        work-items in a work-group: 2 or 4 for each query.
//
// It needs dropout.cl, with a PHILOX_WIDTH of 1.
//
// It needs one of the files in multiply/, which run both matrix products on a GEMM's loaders and multiply. They give:
//
// Accumulator            a work-item's share of TILE x TILE accumulators, which `clear` sets to zero.
// LOCAL_WORDS, STAGE_K   the local memory for the operands' tiles, and the positions of k that it holds at a time.
// SCORES_SIZE            the ACCs of local memory that `copy_to_scores` needs.
// SCORE(row, column)     where `copy_to_scores` puts an accumulator.
// add_scores             adds queries * keys^T. It starts with its loads, and ends with a barrier.
// put_weights            makes four weights of a query part of the left operand of `add_values`.
// add_values             adds weights * values. It starts with its loads, and ends with a barrier.
// rescale_rows           multiplies the accumulators of each row by a factor.

#define TILE 64
#define ITEMS_PER_ROW (ITEMS / TILE)
#define COLUMNS_PER_ITEM (TILE / ITEMS_PER_ROW)
#define EACH_VALUE_TILE UNROLL for (int v = 0; v < VALUE_TILES; v++)

// Dropout's factors, each 1 or 0, for the block of four keys that holds `key`. `counter` is the query's first_counter.
INLINE AccVec dropout_mask(const Params* params, ulong counter, int key) {
#if DROPOUT
    ACC mask[4];
    draw_mask(params, counter + key / 4, mask);
    return FROM_LANES(ACC, 4, mask);
#else
    return 1;
#endif
}

// One work-item computes some columns of one query's result again, and skips the keys that are hidden. It is slow, and
// runs only where a value is not finite. `values` and `out` point to the first column. `acc` has the stride `step`.
INLINE void recompute_row(const Params* params, global const Element* query_row, global const Element* keys,
                          global const Element* values, global const uchar* mask, long mask_row, int query, int columns,
                          ulong counter, local ACC* acc, int step, global Element* out) {
    const int end_key = min(query + params->band_upper + 1, params->key_count);
    ACC row_max = -INFINITY;
    ACC row_sum = 0;
    ROLLED for (int i = 0; i < columns; i++) acc[i * step] = 0;
    ROLLED for (int key = max(query + params->band_lower, 0); key < end_key; key++) {
        if (is_hidden(params, mask, mask_row, query, key)) continue;
        ACC dot = 0;
        ROLLED for (int i = 0; i < params->head_dim; i++)
            dot += TO_ACC(DTYPE, 1, query_row[i]) * TO_ACC(DTYPE, 1, keys[key * params->keys.row + i]);
        const ACC score = masked(params, mask, mask_row, query, key, dot * PASTE(FROM_WORD_, ACC)(params->scale));
        const ACC new_max = fmax(row_max, score);
        const ACC rescale = exp(row_max - SOFTMAX_SHIFT(ACC, new_max));
        const ACC weight = exp(score - SOFTMAX_SHIFT(ACC, new_max));
        row_max = new_max;
        row_sum = row_sum * rescale + weight;
        const AccVec factors = dropout_mask(params, counter, key);
        const ACC kept = weight * PART(4, factors, key);
        ROLLED for (int i = 0; i < columns; i++)
            acc[i * step] = acc[i * step] * rescale + kept * TO_ACC(DTYPE, 1, values[key * params->values.row + i]);
    }
    ROLLED for (int i = 0; i < columns; i++) out[i] = PACK(DTYPE, 1, acc[i * step] / divisor_of(params, row_sum));
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES void attend(ATTENTION_PARAMETERS) {
    local uint tiles[LOCAL_WORDS + SPARE_BYTES / 4] __attribute__((aligned(128)));
    local ACC scores[SCORES_SIZE] __attribute__((aligned(4 * ACC_BYTES))); // at the end, the results pass through it
    local ACC per_item[ITEMS]; // how the work-items of a row combine their maxima, and at the end their sums
    local ACC per_row[TILE];   // each row's rescaling factor, and at the end its sum of weights

    // In the softmax, a work-item has COLUMNS_PER_ITEM neighbouring scores of one row.
    const int item = get_local_id(0);
    const int row = item % TILE;
    const int item_column = item / TILE * COLUMNS_PER_ITEM;

    // Find this work-group's place in the grid, which is [tile of queries][batch][head][group of value columns].
    // The tiles of queries count from the end, because under a causal mask the last ones take longest.
    const uint column_groups = (params.value_dim + TILE * VALUE_TILES - 1) / (TILE * VALUE_TILES);
    const uint batch_heads = params.batches * params.heads;
    const uint tile_batch_head = (uint)GROUP_ID / column_groups;
    const uint tile_from_end = tile_batch_head / batch_heads;
    const uint batch_head = tile_batch_head - tile_from_end * batch_heads;
    const int batch = batch_head / params.heads;
    const int head = batch_head - batch * params.heads;
    const int first_query = ((params.query_count - 1) / TILE - tile_from_end) * TILE;
    const int rows = min(params.query_count - first_query, TILE);
    const int first_column = ((uint)GROUP_ID - tile_batch_head * column_groups) * TILE * VALUE_TILES;
    const int query = first_query + min(row, rows - 1); // spare rows repeat the last
    const int end_key = min(first_query + rows + params.band_upper, params.key_count);
    const long mask_row = row_start(&params.mask, batch, head, query);
    const ulong counter = first_counter(&params, batch, head, query);
    const ACC scale = PASTE(FROM_WORD_, ACC)(params.scale);
    queries += row_start(&params.queries, batch, head, first_query);
    keys += row_start(&params.keys, batch, head / params.gqa_factor, 0);
    values += row_start(&params.values, batch, head / params.gqa_factor, 0);

    Accumulator acc[VALUE_TILES];
    EACH_VALUE_TILE clear(&acc[v], tiles);
    ACC row_max = -INFINITY;
    ACC item_sum = 0; // of this work-item's weights alone
    // Queries that see no key at all still pass one tile, so that every barrier is reached in the same way.
    int key = clamp(first_query + params.band_lower, 0, params.key_count - 1);
    if (DROPOUT) key &= ~3; // so that each four weights have one Philox block
    ROLLED_DO {
        // 1. Multiply the queries by a tile of keys, into local memory.
        const int key_count = min(params.key_count - key, TILE);
        Accumulator products;
        clear(&products, tiles);
        int k = 0;
        ROLLED_DO {
            a_Operand query_tile;
            k_Operand key_tile;
            OPEN_OPERAND(query_tile, queries + k, params.queries.row, 1, rows);
            OPEN_OPERAND(key_tile, keys + key * params.keys.row + k, params.keys.row, 1, key_count);
            add_scores(&products, tiles, &query_tile, &key_tile, params.head_dim - k);
        } while ((k += STAGE_K) < params.head_dim);
        copy_to_scores(&products, scores);
        barrier(CLK_LOCAL_MEM_FENCE);

        // 2. Scale and mask the scores, and find each work-item's largest.
        const bool needs_no_mask =
            key_count == TILE && is_unmasked(&params, first_query, first_query + rows - 1, key, key + (TILE - 1));
        ACC item_max = -INFINITY;
        _Pragma("unroll 4") for (int i = item_column; i < item_column + COLUMNS_PER_ITEM; i++) {
            ACC score = scores[SCORE(row, i)] * scale;
            if (!needs_no_mask)
                score = i < key_count ? masked(&params, mask, mask_row, query, key + i, score) : -INFINITY;
            scores[SCORE(row, i)] = score;
            item_max = fmax(item_max, score);
        }
        per_item[item] = item_max;
        barrier(CLK_LOCAL_MEM_FENCE);

        // 3. The online softmax: raise each row's maximum, rescale its sum, and turn its scores into weights.
        ACC new_max = row_max;
        UNROLL for (int other = 0; other < ITEMS_PER_ROW; other++)
            new_max = fmax(new_max, per_item[other * TILE + row]);
        const ACC shift = SOFTMAX_SHIFT(ACC, new_max);
        const ACC rescale = exp(row_max - shift);
        row_max = new_max;
        item_sum *= rescale;
        if (item < TILE) per_row[row] = rescale;
        _Pragma("unroll 2") for (int i = item_column; i < item_column + COLUMNS_PER_ITEM; i += 4) {
            const AccVec four = (AccVec)(scores[SCORE(row, i)], scores[SCORE(row, i + 1)], scores[SCORE(row, i + 2)],
                                         scores[SCORE(row, i + 3)]);
            const AccVec weights = softmax_exp(four - shift);
            item_sum += (weights.x + weights.y) + (weights.z + weights.w);
            put_weights(tiles, scores, row, i, weights * dropout_mask(&params, counter, key + i));
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        // 4. Rescale the accumulators, and add weights times values. A tile past the values' end repeats the last one.
        EACH_VALUE_TILE {
            const int column = min(first_column + v * TILE, (params.value_dim - 1) / TILE * TILE);
            b_Operand value_tile;
            OPEN_OPERAND(value_tile, values + key * params.values.row + column, 1, params.values.row,
                         min(params.value_dim - column, TILE));
            rescale_rows(&acc[v], per_row);
            add_values(&acc[v], tiles, scores, &value_tile, key_count);
        }
    } while ((key += TILE) < end_key);

    // 5. Add up each row's sum of weights.
    per_item[item] = item_sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < TILE) {
        ACC row_sum = item_sum;
        UNROLL for (int other = 1; other < ITEMS_PER_ROW; other++) row_sum += per_item[other * TILE + row];
        per_row[row] = divisor_of(&params, row_sum);
    }

    // 6. Normalise and store. Here `row` counts columns, so that neighbouring work-items write neighbouring results.
    out += row_start(&params.out, batch, head, first_query);
    uint nan_tiles = 0; // a bit for each tile in which this work-item's columns of its row hold a NaN
    EACH_VALUE_TILE {
        copy_to_scores(&acc[v], scores);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int column = first_column + v * TILE + row;
        if (column < params.value_dim)
            ROLLED for (int i = item / TILE; i < rows; i += ITEMS_PER_ROW)
                out[i * params.out.row + column] =
                    PACK(DTYPE, 1, per_row[i] == 0 ? 0 : scores[SCORE(i, row)] / per_row[i]);
        ROLLED for (int i = item_column; i < item_column + COLUMNS_PER_ITEM; i++)
            nan_tiles |= (uint)(scores[SCORE(row, i)] != scores[SCORE(row, i)]) << v;
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }

    // 7. Repair NaNs. One in a row whose sum of weights is a number came from a value, perhaps that of a hidden key.
    if (row >= rows || !(per_row[row] > 0) || is_unmasked(&params, query, query, 0, params.key_count - 1))
        nan_tiles = 0;
    ROLLED for (int v = 0; nan_tiles >> v != 0; v++) {
        const int column = first_column + v * TILE + item_column;
        const int columns = min(params.value_dim - column, COLUMNS_PER_ITEM);
        if ((nan_tiles >> v & 1) != 0 && columns > 0)
            recompute_row(&params, queries + row * params.queries.row, keys, values + column, mask, mask_row, query,
                          columns, counter, scores + SCORE(row, item_column), SCORE(0, 1),
                          out + row * params.out.row + column);
    }
}
