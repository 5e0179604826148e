// Dropout of the attention weights, by the mask that `Dropout` in src/plan/attention.rs defines. Needs common.cl.
//
// DROPOUT  1 if the program drops weights. It then needs common/philox.cl too.
//
// A weight is dropped after it has gone into its row's sum. The division by 1 - p is left to the end, where it joins
// the division by that sum. One Philox block serves four neighbouring keys.

// The counter of the block for a query's first four keys.
INLINE ulong first_counter(const Params* params, int batch, int head, int query) {
    const ulong row = (ulong)(batch * params->heads + head) * params->query_count + query;
    return row * ((params->key_count + 3) / 4);
}

// What a row's results are divided by.
INLINE ACC divisor_of(const Params* params, ACC row_sum) {
    return DROPOUT ? row_sum * PASTE(FROM_WORD_, ACC)(params->keep_probability) : row_sum;
}

#if DROPOUT
// For each of a block's four keys, 1 if its weight is kept and 0 if it is dropped.
INLINE void draw_mask(const Params* params, PHILOX(ulong) counter, PHILOX(ACC)* mask) {
    const PHILOX(ulong) stream = params->dropout_stream;
    const PHILOX(ulong) seed = params->dropout_seed;
    const PHILOX(uint) threshold = (uint)params->dropout_threshold;
    UNROLL for (int pair = 0; pair < 2; pair++) {
        const PHILOX(ulong) words = random_word(counter, stream, seed, pair == 1);
        mask[2 * pair] = ONE_IF(ACC, PHILOX_WIDTH, CONVERT(uint, PHILOX_WIDTH, words >> 32) >= threshold);
        mask[2 * pair + 1] = ONE_IF(ACC, PHILOX_WIDTH, CONVERT(uint, PHILOX_WIDTH, words) >= threshold);
    }
}
#endif
