// FlashAttention's backward pass on a GPU. Needs scores.cl. With the weights P and the gradient dO of the result O:
//
//   dV = P' dO      dP = dO V'      dS = P (dP - delta)      dQ = scale dS K      dK = scale dS' Q
//
// HOLDS_KEYS    0: a work-group holds Q and dO, and streams K and V, for dQ. 1: the other way round, for dK and dV.
// OF_SCORES     1 if it computes dQ or dK.
// OF_VALUES     1 if it computes dV. If it computes both, keys and values have one length.
// KEPT          how many of the two held operands stay in registers.
//
// Each launch computes the weights again, from the statistics that the forward pass saved. No two work-groups add to
// one result, so there are no atomics, and each run gives the same bits. The gradients lie as O does.

// For each query: what the softmax subtracts, one over its sum of weights, and delta, which is the dot product of O and
// dO. A query whose second number is zero adds to no gradient.
typedef ACC_VECTOR(4) Statistics;

INLINE bool hides_keys(const Params* params) {
    return params->mask_kind != NO_MASK | params->band_lower > -MOST_POSITIONS | params->band_upper < MOST_POSITIONS;
}

#if !HOLDS_KEYS
#define DELTA_LANES 8

// Completes the statistics. DELTA_LANES work-items share a query. The grid has room for a tile more, which repeats the
// last query, so that a pass may read past the end.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void find_deltas(global const Element* restrict results, global const Element* restrict d_results,
                 global const ACC_VECTOR(2)* restrict saved, global Statistics* restrict statistics,
                 const Params params) {
    local ACC_VECTOR(2) partial[ITEMS];
    const ulong last = (ulong)params.batches * params.heads * params.query_count - 1;
    const ulong row = min(GLOBAL_ID / DELTA_LANES, last);
    const uint batch_head = row / params.query_count;
    const int query = REST(row, (ulong)params.query_count);
    const int batch = batch_head / params.heads;
    const int head = REST(batch_head, (uint)params.heads);
    results += (((long)batch * params.query_count + query) * params.heads + head) * params.value_dim;
    d_results += row_start(&params.out, batch, head, query);

    // Sum the products, and the magnitudes of dO.
    ACC_VECTOR(2) sums = 0;
    for (int column = ITEM % DELTA_LANES * PIECE; column < params.value_dim; column += DELTA_LANES * PIECE) {
        const ACC_VECTOR(PIECE) left = TO_ACC(DTYPE, PIECE, READ_PIECE(STORED(DTYPE), PIECE, results + column));
        const ACC_VECTOR(PIECE) right = TO_ACC(DTYPE, PIECE, READ_PIECE(STORED(DTYPE), PIECE, d_results + column));
        UNROLL for (int i = 0; i < PIECE; i++)
            sums += (ACC_VECTOR(2))(PART(PIECE, left, i) * PART(PIECE, right, i), fabs(PART(PIECE, right, i)));
    }
    partial[ITEM] = sums;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (ITEM % DELTA_LANES != 0) return;
    UNROLL for (int i = 1; i < DELTA_LANES; i++) sums += partial[ITEM + i];

    // A result that is NaN and that the loss does not use, as that of padding is, spoils nothing.
    const bool is_ignored = hides_keys(&params) && sums.y == 0 && sums.x != sums.x;
    statistics[GLOBAL_ID / DELTA_LANES] = (Statistics)(saved[row].x, is_ignored ? 0 : saved[row].y, sums.x, 0);
}
#endif

// Opens `count` lines of a query head, or of the KV head that it reads. Operand 0 is Q or K, and 1 is dO or V.
INLINE void open_operand(Lines* lines, global const Element* buffer, const Params* params, const bool is_of_keys,
                         const int operand, int batch, int head, int first, int first_column) {
    const Strides* strides = is_of_keys ? (operand ? &params->values : &params->keys)
                                        : (operand ? &params->out : &params->queries);
    const int count = (is_of_keys ? params->key_count : params->query_count) - first;
    const int length = operand ? params->value_dim : params->head_dim;
    buffer += row_start(strides, batch, is_of_keys ? head / params->gqa_factor : head, first) + first_column;
    open_lines(lines, buffer, strides, count, length - first_column);
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) KERNEL_ATTRIBUTES
void differentiate(ATTENTION_PARAMETERS, global Element* restrict d_values, global const Element* restrict d_results,
                   global const Statistics* restrict statistics) {
    DECLARE_LOCAL_MEMORY;

    // Find this work-group's lines and columns. Keys meet the queries of `gqa_factor` heads in turn.
    const int heads_met = HOLDS_KEYS ? params.gqa_factor : 1;
    const int heads = params.heads / heads_met;
    const int positions = HOLDS_KEYS ? params.key_count : params.query_count;
    const int streamed_positions = HOLDS_KEYS ? params.query_count : params.key_count;
    const int length = OF_SCORES ? params.head_dim : params.value_dim;
    Square square;
    const int first_column = place_work_group(&square, &params, heads, positions, length);
    const int2 range = streamed_range(&square, &params);
    const int own_head = square.head;
    const int end_head = (own_head + 1) * heads_met;
    square.head = own_head * heads_met;
    square.first_streamed = range.x;

    Lines lines;
    Held held[2];
    Fetched fetched;
    Weights weights;
#define BUFFER(is_of_keys, operand) ((is_of_keys) ? (operand ? values : keys) : (operand ? d_results : queries))
#define FETCH(operand, head, first, first_column, width)                                                            \
    open_operand(&lines, BUFFER(!HOLDS_KEYS, operand), &params, !HOLDS_KEYS, operand, square.batch, head, first, \
                 first_column);                                                                                     \
    fetch(&fetched, &lines, width);                                                                                 \
    KEEP_ORDER()
#define FETCH_LINES(operand) FETCH(operand, square.head, square.first_streamed, 0, DIM)
#define FETCH_COLUMNS(operand) FETCH(operand, square.head, square.first_streamed, first_column, COLUMNS)
#define HOLD(operand)                                                                                         \
    open_operand(&lines, BUFFER(HOLDS_KEYS, operand), &params, HOLDS_KEYS, operand, square.batch, square.head, \
                 square.first_held, 0);                                                                       \
    hold(&held[operand], &lines, KEPT > operand)
    HOLD(0);
    if (OF_SCORES) {
        HOLD(1);
    }

    Block of_scores[RESULTS / BLOCK];
    Block of_values[RESULTS / BLOCK];
    UNROLL for (int i = 0; i < RESULTS / BLOCK; i++) of_scores[i] = of_values[i] = 0;
    const ACC keep_probability = divisor_of(&params, 1);
    const ACC kept_factor = keep_probability == 0 ? 0 : 1 / keep_probability;
    FETCH_LINES(0);
    ROLLED_DO {
        // 1. Compute the scores, and dP.
        Block scores[SCORES / BLOCK];
        Block d_scores[SCORES / BLOCK];
        square.streamed_count = min(streamed_positions - square.first_streamed, TILE);
        const bool is_masked = needs_mask(&square, &params);
        const uint kept = kept_scores(&square, &params);
        local uint* slot = next_slot(slots, &turn);
        stash_lines(slot, &fetched);
        barrier(CLK_LOCAL_MEM_FENCE);
#if OF_SCORES
        FETCH_LINES(1);
#else
        FETCH_COLUMNS(1);
#endif
        dots(scores, &held[0], KEPT > 0, slot, exchange);
        scale_and_mask(scores, &square, &params, mask, is_masked);
#if OF_SCORES
        slot = next_slot(slots, &turn);
        stash_lines(slot, &fetched);
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH_COLUMNS(OF_VALUES);
        dots(d_scores, &held[1], KEPT > 1, slot, exchange);
#endif

        // 2. Turn them into P after dropout, and dS. Both are zero for a hidden key, whatever it or its value holds.
        const long first_row = (long)(square.batch * params.heads + square.head) * params.query_count +
                               QUERY_OF(square.first_held, square.first_streamed + OWN_STREAMED);
        EACH_SCORE {
            const Statistics own = (statistics + first_row)[QUERY_OF(HELD_OF(&square, e), STREAMED_STEP(e))];
            const bool counts = AT(scores, e) != -INFINITY & own.y != 0;
            const ACC weight = softmax_exp(AT(scores, e) - own.x) * own.y;
            AT(scores, e) = counts ? IF_KEPT(kept, e, weight) : 0;
#if OF_SCORES
            const ACC d_weight = DROPOUT ? IF_KEPT(kept, e, AT(d_scores, e) * kept_factor) : AT(d_scores, e);
            AT(d_scores, e) = counts ? weight * (d_weight - own.z) : 0;
#endif
        }

        // 3. Find the next tile. The last pass fetches its own again, so that nothing branches.
        const bool ends_head = square.first_streamed + TILE >= range.y;
        const int next_head = square.head + ends_head;
        const int next = ends_head ? range.x : square.first_streamed + TILE;
#define FETCH_NEXT FETCH(0, min(next_head, end_head - 1), next, 0, DIM)

        // 4. Add to the gradients. A query or a key that is not finite counts as zeros: if it is seen, dS is NaN
        // already.
#if OF_VALUES
        slot = next_slot(slots, &turn);
        put_weights(&weights, scores, exchange);
        stash_columns(slot, &fetched, false);
        barrier(CLK_LOCAL_MEM_FENCE);
#if OF_SCORES
        FETCH_COLUMNS(0);
#else
        FETCH_NEXT;
#endif
        add_weighted(of_values, &weights, slot, exchange);
#endif
#if OF_SCORES
        slot = next_slot(slots, &turn);
        put_weights(&weights, d_scores, exchange);
        stash_columns(slot, &fetched, hides_keys(&params));
        barrier(CLK_LOCAL_MEM_FENCE);
        FETCH_NEXT;
        add_weighted(of_scores, &weights, slot, exchange);
#endif
        square.head = next_head;
        square.first_streamed = next;
    } while (square.head < end_head);

    // 5. Store.
    const long stride = (long)heads * length;
    const long corner =
        ((long)square.batch * positions + square.first_held) * stride + (long)own_head * length + first_column;
    ACC factors[OWN];
#if OF_SCORES
    EACH_OWN factors[o] = SCALE(&params);
    store_results(out + corner, stride, &square, length - first_column, of_scores, factors);
#endif
#if OF_VALUES
    EACH_OWN factors[o] = kept_factor;
    store_results(d_values + corner, stride, &square, length - first_column, of_values, factors);
#endif
}
