// FlashAttention's forward pass on a GPU, for many queries. Needs scores.cl.
//
// KEPT  1 if the queries stay in registers.
//
// A work-group holds queries, and streams the keys that they see. It keeps an online softmax: each query has its
// largest score so far, and its sum of weights and its results are relative to that maximum.
//
// For the backward pass it can save two statistics of each query: what the softmax subtracts from its scores, and one
// over its sum of weights. A log-sum-exp would hold both, but loses the sum beside a mask such as -1e9.

// Adds to the stored results those values of the keys from `first` to `end` that are not finite, where a query sees
// them.
INLINE void add_flawed_values(global Element* out, global const Element* values, global const uchar* mask,
                              const Params* params, const Square* square, int columns, int first, int end) {
    ROLLED for (uint place = ITEM; place < (first < end ? square->held_count * COLUMNS : 0); place += ITEMS) {
        const int query = square->first_held + place / COLUMNS;
        const int column = place % COLUMNS;
        const long mask_row = row_start(&params->mask, square->batch, square->head, query);
        ACC flaws = 0;
        ROLLED for (int key = column < columns ? first : end; key < end; key++) {
            const ACC value = TO_ACC(DTYPE, 1, values[key * params->values.row + column]);
            if (!isfinite(value) && !is_hidden(params, mask, mask_row, query, key)) flaws += value;
        }
        global Element* result = out + place / COLUMNS * params->out.row + column;
        if (flaws != 0) *result = PACK(DTYPE, 1, TO_ACC(DTYPE, 1, *result) + flaws);
    }
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES
void attend(ATTENTION_PARAMETERS, global ACC_VECTOR(2)* restrict statistics) {
    DECLARE_LOCAL_MEMORY;
    // Where a tile has hidden keys, its values that are not finite are stashed as zeros. These keys include all such.
    local int first_flawed;
    local int end_flawed;
    if (ITEM == 0) {
        first_flawed = INT_MAX;
        end_flawed = 0;
    }

    // Find this work-group's queries and columns.
    Square square;
    const int first_column = place_work_group(&square, &params, params.heads, params.query_count, params.value_dim);
    const int columns = params.value_dim - first_column;
    const int2 range = streamed_range(&square, &params);
    queries += row_start(&params.queries, square.batch, square.head, square.first_held);
    keys += row_start(&params.keys, square.batch, square.head / params.gqa_factor, 0);
    values += row_start(&params.values, square.batch, square.head / params.gqa_factor, 0) + first_column;
#define FETCH(operand, key, length, width)                                                                          \
    open_lines(&lines, operand + (key) * params.operand.row, &params.operand, params.key_count - (key), length); \
    fetch(&fetched, &lines, width);                                                                                 \
    KEEP_ORDER()

    Lines lines;
    Held held;
    Fetched fetched;
    Weights weights;
    Block results[RESULTS / BLOCK];
    ACC row_max[OWN];
    ACC row_sum[OWN]; // of this work-item's weights alone, until the end
    open_lines(&lines, queries, &params.queries, square.held_count, params.head_dim);
    hold(&held, &lines, KEPT);
    UNROLL for (int i = 0; i < RESULTS / BLOCK; i++) results[i] = 0;
    EACH_OWN {
        row_max[o] = -INFINITY;
        row_sum[o] = 0;
    }
    int key = range.x;
    FETCH(keys, key, params.head_dim, DIM);
    ROLLED_DO {
        // 1. Multiply the queries by a tile of keys.
        square.first_streamed = key;
        square.streamed_count = min(params.key_count - key, TILE);
        const bool is_masked = needs_mask(&square, &params);
        const uint kept = kept_scores(&square, &params);
        local uint* slot = next_slot(slots, &turn);
        stash_lines(slot, &fetched);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH(values, key, columns, COLUMNS);
        Block scores[SCORES / BLOCK];
        dots(scores, &held, KEPT, slot, exchange);
        scale_and_mask(scores, &square, &params, mask, is_masked);

        // 2. The online softmax: raise each query's maximum, and rescale what it has summed.
        ACC new_max[OWN];
        ACC rescale[OWN];
        EACH_OWN new_max[o] = row_max[o];
        EACH_SCORE new_max[OWN_OF_SCORE(e)] = fmax(new_max[OWN_OF_SCORE(e)], AT(scores, e));
        across_lanes(new_max, true, exchange);
        EACH_OWN {
            rescale[o] = softmax_exp(row_max[o] - SOFTMAX_SHIFT(ACC, new_max[o]));
            row_max[o] = new_max[o];
            row_sum[o] *= rescale[o];
        }
#ifndef RESCALES_LATE
        EACH_RESULT AT(results, e) *= rescale[OWN_OF_RESULT(e)];
#endif

        // 3. Turn the scores into weights.
        EACH_SCORE {
            const ACC weight = softmax_exp(AT(scores, e) - SOFTMAX_SHIFT(ACC, row_max[OWN_OF_SCORE(e)]));
            row_sum[OWN_OF_SCORE(e)] += weight;
            AT(scores, e) = IF_KEPT(kept, e, weight);
        }

        // 4. Add the weights times the values. The last pass fetches its own keys again, so that nothing branches.
        slot = slot_after_lanes(slots, &turn);
        put_weights(&weights, scores, exchange);
        if (stash_columns(slot, &fetched, is_masked)) {
            atomic_min(&first_flawed, key);
            atomic_max(&end_flawed, key + square.streamed_count);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
#ifdef RESCALES_LATE
        EACH_OWN if (rescale[o] != 1) EACH_RESULT if (OWN_OF_RESULT(e) == o) AT(results, e) *= rescale[o];
#endif
        const int next = key + TILE < range.y ? key + TILE : key;
        FETCH(keys, next, params.head_dim, DIM);
        add_weighted(results, &weights, slot, exchange);
    } while ((key += TILE) < range.y);

    // 5. Normalise and store.
    across_lanes(row_sum, false, exchange);
    statistics += (long)(square.batch * params.heads + square.head) * params.query_count + square.first_held;
    ACC factors[OWN];
    EACH_OWN {
        const ACC divisor = divisor_of(&params, row_sum[o]);
        factors[o] = divisor == 0 ? 0 : 1 / divisor;
        const bool saves = params.saves_statistics && first_column + result_column(0) == 0;
        if (saves && held_line(o) < square.held_count)
            statistics[held_line(o)] =
                (ACC_VECTOR(2))(SOFTMAX_SHIFT(ACC, row_max[o]), row_sum[o] == 0 ? 0 : 1 / row_sum[o]);
    }
    out += row_start(&params.out, square.batch, square.head, square.first_held) + first_column;
    store_results(out, params.out.row, &square, columns, results, factors);
    barrier(CLK_GLOBAL_MEM_FENCE);
    add_flawed_values(out, values, mask, &params, &square, columns, first_flawed, end_flawed);
}
