// Winograd's convolution on a GPU, in one launch. Needs common.cl, and the epilogue with a WIDTH of 4.
//
// A work-group has 32 patches and 32 outputs, and takes 8 channels at a time; their number is a multiple of that. Each
// of its 256 work-items transforms one channel of one patch and of one filter into local memory. It then accumulates
// 8 x 8 sums at one point. At the end the sums pass through local memory, so that a result's points meet.

#define SIDE 32
#define STEP 8
// The padding keeps the channels of one store out of each other's banks.
#define PITCH (SIDE + 4)
#define POINT_SIZE (STEP * PITCH)

typedef struct {
    float pixels[POINTS];
    float taps[9];
} Fetched;

INLINE void fetch(Fetched* fetched, global const float* images, global const float* filter, const Window* window,
                  const Patch* patch) {
    UNROLL for (int pixel = 0; pixel < POINTS; pixel++) {
        fetched->pixels[pixel] = 0.0f;
        if (has_pixel(patch, pixel)) fetched->pixels[pixel] = images[patch->offset + pixel_offset(window, pixel)];
    }
    UNROLL for (int tap = 0; tap < 9; tap++) fetched->taps[tap] = filter[tap * window->channels.count];
}

INLINE void stash(Fetched* fetched, local float* patches, local float* filters) {
    float points[POINTS];
    UNROLL for (int tap = 0; tap < 9; tap++) points[tap + tap / 3] = fetched->taps[tap];
    TRANSFORM_FILTER(float, points)
    TRANSFORM_PATCH(float, fetched->pixels)
    UNROLL for (int point = 0; point < POINTS; point++) {
        patches[point * POINT_SIZE] = fetched->pixels[point];
        filters[point * POINT_SIZE] = points[point];
    }
}

// A work-item's sums are four squares of 4 x 4, which lie 16 apart.
INLINE void multiply(float4 acc[8][2], local const float* patches, local const float* filters) {
    _Pragma("unroll 4") for (int channel = 0; channel < STEP; channel++) {
        float4 left[2];
        float4 right[2];
        UNROLL for (int i = 0; i < 2; i++) {
            left[i] = *(local const float4*)(patches + channel * PITCH + 16 * i);
            right[i] = *(local const float4*)(filters + channel * PITCH + 16 * i);
        }
        UNROLL for (int i = 0; i < 8; i++)
            UNROLL for (int j = 0; j < 2; j++) acc[i][j] += PART(4, left[i / 4], i) * right[j];
    }
}

// Stores line `y` of a patch's results, for four outputs from `column` on. `sums` has those at the first point.
INLINE void store_line(const Epilogue* epilogue, local const float* sums, global const float* images,
                       global const float* filters, const Product* p, const Patch* patch, int y, int column) {
    float4 line[4];
    UNROLL for (int j = 0; j < 4; j++) {
#define IN_COLUMN(i) *(local const float4*)(sums + (4 * i + j) * 2 * POINT_SIZE)
        line[j] = y == 0 ? FIRST_RESULT(IN_COLUMN) : SECOND_RESULT(IN_COLUMN);
    }
#define IN_LINE(j) line[j]
    float4 results = FIRST_RESULT(IN_LINE);
    const float4 second = SECOND_RESULT(IN_LINE);
    ROLLED for (int x = 0; x < patch->width; x++, results = second) {
        const float flaws = dot(results * 0.0f, (float4)1.0f);
        // The outputs shift down through the vector's last lane.
        ROLLED for (int j = flaws != flaws ? 0 : 4; j < 4; j++) {
            global const float* filter = filters + min(column + j, epilogue->columns - 1) * p->b.column;
            float result = results.x;
            if (!isfinite(result))
                result = plain_result(images, filter, &p->window, patch, 4 * y + x, p->window.channels.count);
            results = (float4)(results.yzw, result);
        }
        store(epilogue, patch->row + y * p->window.axes[0].positions.count + x, column, results);
    }
}

kernel __attribute__((reqd_work_group_size(256, 1, 1)))
void gemm(global const float* restrict a, global const float* restrict b, EPILOGUE_PARAMETERS, PRODUCT_PARAMETER) {
    OPEN_PRODUCT
    local float points[2 * POINTS * POINT_SIZE] __attribute__((aligned(16)));
    local float* patches = points;
    local float* filters = points + POINTS * POINT_SIZE;

    // Find the work tile. The epilogue counts rows from the first of all.
    const uint item = get_local_id(0);
    WorkTile work;
    find_work_tile(&work, &p, GROUP_ID, SIDE, SIDE);
    const int first_patch = work.row;
    work.row = 0;
    a += batch_start(&p.a, work.batch, p.inner_batches);
    b += batch_start(&p.b, work.batch, p.inner_batches) + work.column * p.b.column;

    // Find the patch and the filter that this work-item transforms. Those past the edge repeat the last.
    const int own = item / STEP;
    const int own_channel = item % STEP;
    Patch patch;
    find_patch(&patch, &p.window, first_patch + min(own, work.rows - 1));
    global const float* filter = b + min(own, work.columns - 1) * p.b.column + own_channel;

    // The main loop: stash the fetched channels, fetch the next, and multiply.
    const uint point = item / 16;
    const uint row = item % 4 * 4;
    const uint column = item / 4 % 4 * 4;
    const int channels = p.window.channels.count;
    float4 acc[8][2];
    UNROLL for (int i = 0; i < 16; i++) acc[i / 2][i % 2] = 0.0f;
    Fetched fetched;
    fetch(&fetched, a + own_channel, filter, &p.window, &patch);
    int first = 0;
    ROLLED_DO {
        stash(&fetched, patches + own_channel * PITCH + own, filters + own_channel * PITCH + own);
        barrier(CLK_LOCAL_MEM_FENCE);
        // The last pass fetches its own channels again: a test would make compilers fetch late.
        const int next = first + STEP < channels ? first + STEP : first;
        fetch(&fetched, a + next + own_channel, filter + next, &p.window, &patch);
        multiply(acc, patches + point * POINT_SIZE + row, filters + point * POINT_SIZE + column);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((first += STEP) < channels);

    // The epilogue, for 16 patches at a time. A work-item takes one line of a patch, for four outputs.
    Epilogue epilogue;
    open_epilogue(&epilogue, &p, &work, false, EPILOGUE_ARGUMENTS);
    int done = 0;
    ROLLED_DO {
        UNROLL for (int i = 0; i < 8; i++) {
            local float* to = points + point * 2 * POINT_SIZE + (row + i / 2) * PITCH + column + i % 2 * 16;
            *(local float4*)to = acc[i / 2][i % 2];
            acc[i / 2][i % 2] = acc[i / 2 + 4][i % 2];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        const int number = item / 8 % 16;
        const int y = item / 128;
        const int output = item % 8 * 4;
        find_patch(&patch, &p.window, first_patch + min(done + number, work.rows - 1));
        if (done + number < work.rows && y < patch.height && output < work.columns)
            store_line(&epilogue, points + number * PITCH + output, a, b, &p, &patch, y, output);
        barrier(CLK_LOCAL_MEM_FENCE);
    } while ((done += 16) < SIDE);
}
