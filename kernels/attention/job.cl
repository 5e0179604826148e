// What the kernels for attention share. They are built from a matrix product's parts, and follow gemm/product.cl.
//
// For each head they compute softmax(scale * queries * keys^T + mask) * values, and store no score. A query that sees no
// key gives zeros. Sizes are arguments, so a growing cache compiles nothing.
//
// A hidden key counts for nothing, even if it or its value is NaN or infinite. Its weight of zero is not enough for
// that, since zero times such a value is NaN. So each kernel has a way to leave those products out.

// Where [batch, heads, rows, columns] lies in its buffer, in elements. Only the mask's columns may be apart.
typedef struct {
    long offset, batch, head, row, column;
} Heads;

#define NO_MASK 0
#define BOOL_MASK 1    // true where a key is seen
#define ELEMENT_MASK 2 // added to the scores, as is the next; -inf hides a key
#define SUM_MASK 3

typedef struct {
    Heads queries, keys, values, mask, out;
    ulong scale;
    int batches, heads, group; // `group` heads of queries share a head of keys and values
    int query_count, key_count, width, value_width;
    int least, most; // query i sees the keys from i + least to i + most
    int mask_kind;
    int first_key, parts; // for few_queries.cl
} Job;

#define ATTENTION_PARAMETERS                                                        \
    global const Element* restrict queries, global const Element* restrict keys,    \
    global const Element* restrict values, global const uchar* restrict mask, global Element* restrict out, const Job job

INLINE long row_start(const Heads* in, int batch, int head, int row) {
    return in->offset + batch * in->batch + head * in->head + row * in->row;
}

// Makes a source of `count` rows from `corner` on, or of as many columns if it goes across them.
#define OPEN(source, from, across, along, number) \
    (source).corner = from, (source).across_stride = across, (source).k_stride = along, (source).count = number

// A score as the softmax sees it. `mask_row` is the row_start of the query in the mask, and both exist.
INLINE SUM masked(const Job* job, global const uchar* mask, long mask_row, int query, int key, SUM score) {
    if (key - query < job->least || key - query > job->most) return -INFINITY;
    const long at = mask_row + key * job->mask.column;
    if (job->mask_kind == BOOL_MASK) return mask[at] ? score : -INFINITY;
    if (job->mask_kind == NO_MASK) return score;
    const SUM added = job->mask_kind == ELEMENT_MASK ? TO_SUMS(DTYPE, 1, ((global const Element*)mask)[at])
                                                     : ((global const SUM*)mask)[at];
    return added == -INFINITY ? added : score + added;
}

INLINE bool is_hidden(const Job* job, global const uchar* mask, long mask_row, int query, int key) {
    return masked(job, mask, mask_row, query, key, 0) == -INFINITY;
}

// Whether each of the queries from `query` to `last_query` sees each of these keys as it is.
INLINE bool sees_all(const Job* job, int query, int last_query, int key, int last_key) {
    return job->mask_kind == NO_MASK && key - last_query >= job->least && last_key - query <= job->most;
}

// What is taken from scores before their exponential: the largest, unless no key has been seen.
#define SHIFT(type, largest) ((largest) == -INFINITY ? (type)0 : (largest))

// The exponential of what is not above zero. It keeps NaN.
INLINE Sums decay(Sums x) {
#if SUM_BYTES == 4 && !GPU_STYLE
    // A CPU's builtin is a call, which would take as long as the products. This is within 3 ulps, and 0 below -80.
    // Oclgrind gets `?:` wrong where two of them share a comparison.
    const Sums above = select(x, (Sums)-80.0f, x < -80.0f), shifted = above * 1.44269504f + 12583039.0f;
    const Sums twos = shifted - 12583039.0f, r = above - twos * 0.693359375f + twos * 2.12194440e-4f;
    const Sums tail = 0.49999994f + r * (0.16666521f + r * (0.04166839f + r * (0.00836871f + r * 0.00138146f)));
    const Sums power = AS(float, WIDTH, AS(uint, WIDTH, shifted) << 23);
    return select((1.0f + r * (1.0f + r * tail)) * power, (Sums)0.0f, x < -80.0f);
#elif SUM_BYTES == 4
    return sizeof(Element) == 2 ? native_exp(x) : exp(x);
#else
    return exp(x);
#endif
}
