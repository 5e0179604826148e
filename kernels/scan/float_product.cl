// Running products of floats. A group of factors can overflow or underflow where the running product does not, so each
// total is Scaled. It follows scaled.cl and tiles.cl, which explains the parameters.

#define BUFFERS const global STORED(INPUT)* input, global Scaled* totals, global STORED(OUTPUT)* output
#define EACH_LANE UNROLL for (int lane = 0; lane < WIDTH; lane++)

// These two move the vector at `column` of a line, as `load` and `store` do.
INLINE void read_lanes(const Job* job, const global STORED(INPUT)* input, ulong start, int column, int length,
                       Scaled* lanes) {
    if (job->of_totals) {
        const global Scaled* totals = (const global Scaled*)input;
        EACH_LANE lanes[lane] = column + lane < length ? totals[start + column + lane] : IDENTITY;
        return;
    }
    NUMBER numbers[WIDTH];
    TO_LANES(NUMBER, WIDTH, load(input, job->offset + start, column, length, 1), numbers)
    EACH_LANE lanes[lane] = scaled(numbers[lane], 0);
}

INLINE void write_lanes(const Job* job, global STORED(OUTPUT)* output, ulong start, int column, int length,
                        const Scaled* lanes) {
    if (job->of_totals) {
        EACH_LANE if (column + lane < length) ((global Scaled*)output)[start + column + lane] = lanes[lane];
        return;
    }
    NUMBER numbers[WIDTH];
    EACH_LANE numbers[lane] = unscaled(lanes[lane]);
    store(output, start, column, length, FROM_LANES(NUMBER, WIDTH, numbers));
}

#if ALONG_ROWS

// Multiplies `product` by the elements from `column` up to `end`, and writes each result if it is asked to.
INLINE Scaled walk(const Job* job, BUFFERS, Tile tile, int column, int end, Scaled product, bool writes) {
    for (; column < min(end, tile.length); column += WIDTH) {
        Scaled lanes[WIDTH];
        read_lanes(job, input, tile.start, column, tile.length, lanes);
        EACH_LANE lanes[lane] = product = multiply(product, lanes[lane]);
        if (writes) write_lanes(job, output, tile.start, column, tile.length, lanes);
    }
    return product;
}

#if GPU_STYLE
// Each work-item takes STEPS neighbouring vectors, and finds them in the cache when it reads them again.
kernel void scan(const Job job, BUFFERS) {
    local ScanScratch scratch;
    const ulong number = GLOBAL_ID >> job.sharing_log2;
    const int sharing = 1 << (int)job.sharing_log2;
    const int member = get_local_id(0) & (sharing - 1);
    const int first = member * STEPS * WIDTH;
    const int end = first + STEPS * WIDTH;
    const Tile tile = find_tile(&job, number);

    // 1. Multiply this work-item's elements, and scan those products across the work-items of the tile.
    Scaled all;
    const Scaled own = walk(&job, input, totals, output, tile, first, end, IDENTITY, false);
    const Scaled before = scan_items(&scratch, own, sharing, &all);

    // 2. Walk the elements again from the product of all before them, or only store the tile's total.
    if (!job.writes_totals) {
        const Scaled start = tile.continues ? multiply(totals[number - 1], before) : before;
        walk(&job, input, totals, output, tile, first, end, start, true);
    } else if (member == 0 && tile.length > 0) {
        totals[number] = all;
    }
}
#else
kernel void scan(const Job job, BUFFERS) {
    EACH_TASK(number) {
        const Tile tile = find_tile(&job, number);
        const Scaled before = tile.continues ? totals[number - 1] : IDENTITY;
        const Scaled total = walk(&job, input, totals, output, tile, 0, tile.length, before, !job.writes_totals);
        if (job.writes_totals) totals[number] = total;
    }
}
#endif

#else

// Across lines, a work-item walks down the rows of a strip, and each lane scans a line of its own.
kernel void scan(const Job job, BUFFERS) {
    EACH_TASK(task) {
        const Strip strip = find_strip(&job, task);

        // 1. Start each line from the total of its earlier tiles.
        Scaled products[STRIP][WIDTH];
        EACH_VECTOR EACH_LANE {
            const bool continues = strip.continues && column + lane < strip.columns;
            products[vector][lane] = continues ? totals[strip.totals - job.inner + column + lane] : IDENTITY;
        }

        // 2. Scan the rows.
        for (int row = 0; row < strip.rows; row++) EACH_VECTOR {
            Scaled lanes[WIDTH];
            read_lanes(&job, input, strip.start + row * job.inner, column, strip.columns, lanes);
            EACH_LANE products[vector][lane] = multiply(products[vector][lane], lanes[lane]);
            if (!job.writes_totals)
                write_lanes(&job, output, strip.start + row * job.inner, column, strip.columns, products[vector]);
        }

        // 3. Store the totals.
        if (job.writes_totals) EACH_VECTOR EACH_LANE {
            if (column + lane < strip.columns) totals[strip.totals + column + lane] = products[vector][lane];
        }
    }
}

#endif
