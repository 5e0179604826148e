// Work-group reductions: each work-item brings one value, and they combine those through local memory.
//
// Each macro is a statement that replaces the variable `value` with the result. It has barriers, so every work-item of
// the group must reach it. `COMBINE(x, y)` combines two values, in an order that only the sizes decide.

#define ADD(x, y) ((x) + (y))
// The larger of the two, or `largest` if `x` is NaN. A running maximum that starts from a number never becomes NaN.
#define MAX_SKIPPING_NAN(largest, x) ((x) > (largest) ? (x) : (largest))
// The larger of the two, or NaN if either is NaN.
#define MAX_PROPAGATING_NAN(x, y) ((x) > (y) || (x) != (x) ? (x) : (y))

// An all-reduce with two barriers: `sharing` neighbouring work-items all get the result. `member` is this one's number
// among them, and both have the integer type `Count`. BARRIER is the statement that synchronises the group.
// `values` is local memory for `sharing` values, and `partials` for 16. They may be the same memory.
#define ALL_REDUCE(COMBINE, value, values, partials, Count, member, sharing, BARRIER)                            \
    {                                                                                                            \
        values[member] = value;                                                                                  \
        BARRIER;                                                                                                 \
        /* 1. Each of the first 16 members combines every 16th value. */                                         \
        if (member < 16) {                                                                                       \
            for (Count other = member + 16; other < sharing; other += 16) value = COMBINE(value, values[other]); \
            partials[member] = value;                                                                            \
        }                                                                                                        \
        BARRIER;                                                                                                 \
        /* 2. Every member combines those partial results. */                                                    \
        value = partials[0];                                                                                     \
        for (Count other = 1; other < min(sharing, (Count)16); other++) value = COMBINE(value, partials[other]); \
    }

// An all-reduce with one barrier, for a device with sub-groups. `sub_group_reduce` is the builtin that matches COMBINE,
// and `type` is that of the value. The builtin is called even where `sharing` is less than a sub-group and its result
// is dropped, because a sub-group operation or a barrier under a condition can hang PoCL 7's compiler.
#define SUB_GROUP_ALL_REDUCE(COMBINE, sub_group_reduce, type, value, values, member, sharing)             \
    {                                                                                                     \
        /* 1. Each sub-group reduces its values. */                                                       \
        const type of_sub_group = sub_group_reduce(value);                                                \
        const int lanes = get_max_sub_group_size();                                                       \
        const int stride = sharing >= lanes ? lanes : 1;                                                  \
        values[member] = sharing >= lanes ? of_sub_group : value;                                         \
        barrier(CLK_LOCAL_MEM_FENCE);                                                                     \
        /* 2. Every member combines one value from each sub-group. */                                     \
        value = values[0];                                                                                \
        for (int other = stride; other < sharing; other += stride) value = COMBINE(value, values[other]); \
    }

// A tree reduction within each `block` of neighbouring work-items. It combines those that are multiples of `stride`
// apart, so only the first `stride` work-items of a block get results. Both numbers are powers of two.
// `values` is local memory for a value from each work-item of the group.
#define TREE_REDUCE(COMBINE, value, values, stride, block)                                \
    {                                                                                     \
        const uint item = get_local_id(0);                                                \
        for (uint span = block / 2; span >= stride; span /= 2) {                          \
            values[item] = value;                                                         \
            barrier(CLK_LOCAL_MEM_FENCE);                                                 \
            if ((item & (block - 1)) < span) value = COMBINE(value, values[item + span]); \
            barrier(CLK_LOCAL_MEM_FENCE);                                                 \
        }                                                                                 \
    }
