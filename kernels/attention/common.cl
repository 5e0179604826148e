// What the kernels for attention share. They are built from the GEMM's parts, and follow gemm/common.cl.
//
// For each head they compute softmax(scale * queries * keys^T + mask) * values, and store no score in global memory. A
// query that sees no key gives zeros. Sizes are arguments, so a growing KV cache compiles nothing.
//
// A hidden key counts for nothing, even if it or its value is NaN or infinite. A weight of zero does not achieve that,
// since zero times NaN is NaN. So each kernel has a way to leave those products out.
//
// KV_DTYPE  that of the keys and values: DTYPE, or in flash_decoding.cl also f16 or bf16 where DTYPE is f32.
// SOFTCAP   1 if each scaled product is soft-capped before it is masked.

typedef STORED(KV_DTYPE) KvElement;

// Where [batch, heads, rows, columns] lies in its buffer, in elements. Only the mask has a column stride other than 1.
typedef struct {
    long offset;
    long batch;
    long head;
    long row;
    long column;
} Strides;

#define NO_MASK 0
#define BOOL_MASK 1    // true where a key is seen
#define ELEMENT_MASK 2 // Elements that are added to the scores; -inf hides a key
#define ACC_MASK 3     // the same, as ACCs

typedef struct {
    Strides queries;
    Strides keys;
    Strides values;
    Strides mask;
    Strides out; // in the backward pass, of the result's gradient
    // Each is the bits of an ACC.
    ulong scale;
    ulong softcap;
    // For dropout.cl. The probability is the bits of an ACC.
    ulong dropout_seed;
    ulong dropout_stream;
    ulong dropout_threshold;
    ulong keep_probability;
    int batches;
    int heads;      // query heads
    int gqa_factor; // query heads that share one KV head
    int query_count;
    int key_count;
    int head_dim;  // of a query and a key
    int value_dim; // of a value and a result
    // Query i sees the keys from i + band_lower to i + band_upper. That gives causal masks and sliding windows.
    int band_lower;
    int band_upper;
    int mask_kind;
    // For flash_decoding.cl: the first key that any query sees, and how the keys from there on are split.
    int first_key;
    int splits;
    int split_keys;
    int saves_statistics; // for flash_gpu/forward.cl
} Params;

#define ATTENTION_PARAMETERS                                                                                           \
    global const Element* restrict queries, global const KvElement* restrict keys,                                     \
    global const KvElement* restrict values, global const uchar* restrict mask, global Element* restrict out,          \
    const Params params

INLINE long row_start(const Strides* strides, int batch, int head, int row) {
    return strides->offset + batch * strides->batch + head * strides->head + row * strides->row;
}

// The score of a dot product, or of a vector of them, before the band and the mask.
#define SCALE(params) PASTE(FROM_WORD_, ACC)((params)->scale)
#if SOFTCAP
#define CAP(params) PASTE(FROM_WORD_, ACC)((params)->softcap)
#if GPU_STYLE && ACC_BYTES == 4
// This suffices for halves, and needs fewer registers than `tanh`.
#define CAP_TANH(x) (sizeof(Element) == 2 ? 1.0f - 2.0f * native_recip(1.0f + native_exp(2.0f * (x))) : tanh(x))
#else
#define CAP_TANH tanh
#endif
#define SCORE(params, product) (CAP(params) * CAP_TANH((product) * (SCALE(params) / CAP(params))))
#else
#define SCORE(params, product) ((product) * SCALE(params))
#endif

// Fills in an Operand of gemm/operand/strided.cl: `number` rows of a, or columns of b, that start at `from`.
#define OPEN_OPERAND(operand, from, across, along_k, number) \
    (operand).corner = from, (operand).across_stride = across, (operand).k_stride = along_k, (operand).count = number

// A score with the band and the mask applied. `mask_row` is the query's row_start in the mask. The query and key exist.
INLINE ACC masked(const Params* params, global const uchar* mask, long mask_row, int query, int key, ACC score) {
    if (key - query < params->band_lower || key - query > params->band_upper) return -INFINITY;
    const long at = mask_row + key * params->mask.column;
    if (params->mask_kind == BOOL_MASK) return mask[at] ? score : -INFINITY;
    if (params->mask_kind == NO_MASK) return score;
    const ACC bias = params->mask_kind == ELEMENT_MASK ? TO_ACC(DTYPE, 1, ((global const Element*)mask)[at])
                                                       : ((global const ACC*)mask)[at];
    return bias == -INFINITY ? bias : score + bias;
}

INLINE bool is_hidden(const Params* params, global const uchar* mask, long mask_row, int query, int key) {
    return masked(params, mask, mask_row, query, key, 0) == -INFINITY;
}

// Whether `masked` would change no score of these queries and keys. The ranges include their last.
INLINE bool is_unmasked(const Params* params, int query, int last_query, int key, int last_key) {
    return params->mask_kind == NO_MASK & key - last_query >= params->band_lower &
           last_key - query <= params->band_upper;
}

// What the softmax subtracts from a row's scores: their maximum, or 0 if no key is seen, since -inf - -inf is NaN.
#define SOFTMAX_SHIFT(type, row_max) ((row_max) == -INFINITY ? (type)0 : (row_max))

// exp(x), for an x that is not above zero. It keeps NaN.
INLINE AccVec softmax_exp(AccVec x) {
#if ACC_BYTES == 4 && !GPU_STYLE
    // A CPU's builtin is a call, which would take as long as the products. This is within 3 ulps, and 0 below -80.
    // It uses `select`, because Oclgrind gets `?:` wrong where two of them share a comparison.
    const AccVec clamped = select(x, (AccVec)-80.0f, x < -80.0f);
    // x = n * ln(2) + r. Adding 1.5 * 2^23 + 127 rounds n, and leaves the exponent field of 2^n in the lowest bits.
    const AccVec biased_n = clamped * 1.44269504f + 12583039.0f;
    const AccVec n = biased_n - 12583039.0f;
    const AccVec r = clamped - n * 0.693359375f + n * 2.12194440e-4f;
    const AccVec tail = 0.49999994f + r * (0.16666521f + r * (0.04166839f + r * (0.00836871f + r * 0.00138146f)));
    const AccVec two_to_n = AS(float, WIDTH, AS(uint, WIDTH, biased_n) << 23);
    return select((1.0f + r * (1.0f + r * tail)) * two_to_n, (AccVec)0.0f, x < -80.0f);
#elif ACC_BYTES == 4
    return sizeof(Element) == 2 ? native_exp(x) : exp(x);
#else
    return exp(x);
#endif
}
