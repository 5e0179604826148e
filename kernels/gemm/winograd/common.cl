// Winograd's F(2 x 2, 3 x 3), for an f32 convolution with 3 x 3 taps, no stride and no dilation. Needs
// ../../common/window.cl with two axes.
//
// A "patch" is 4 x 4 pixels, which give 2 x 2 results. Each channel of a patch and of a filter is transformed into 16
// "points". At each point the sum over the channels is a GEMM, and the 16 sums are transformed into the results. That
// takes 16 multiplications where the plain method takes 36.
//
// `p.m` counts patches. The weights of one output are contiguous: the channels of each tap in turn.
//
// The transforms only add and halve, and a result depends on no pixel outside its own 3 x 3. But they turn an infinity
// into NaN, and may overflow early. So a kernel computes any result that is not finite again, by the plain method.

#define POINTS 16

// Each transforms one line, whose elements are `step` apart, in place. A square takes its rows, and then its columns.
#define TRANSFORM_PIXELS(type, line, step)     \
    {                                          \
        const type second = (line)[step];      \
        const type third = (line)[2 * step];   \
        (line)[0] -= third;                    \
        (line)[step] = second + third;         \
        (line)[2 * step] = third - second;     \
        (line)[3 * step] = second - (line)[3 * step]; \
    }
#define TRANSFORM_TAPS(type, line, step)                          \
    {                                                             \
        const type ends = ((line)[0] + (line)[2 * step]) * 0.5f;  \
        const type middle = (line)[step] * 0.5f;                  \
        (line)[3 * step] = (line)[2 * step];                      \
        (line)[step] = ends + middle;                             \
        (line)[2 * step] = ends - middle;                         \
    }

// `points` is a square of 4 x 4. A filter's taps start in its top left corner.
#define TRANSFORM_PATCH(type, points)                                            \
    UNROLL for (int i = 0; i < 4; i++) TRANSFORM_PIXELS(type, points + 4 * i, 1) \
    UNROLL for (int i = 0; i < 4; i++) TRANSFORM_PIXELS(type, points + i, 4)
#define TRANSFORM_FILTER(type, points)                                         \
    UNROLL for (int i = 0; i < 3; i++) TRANSFORM_TAPS(type, points + 4 * i, 1) \
    UNROLL for (int i = 0; i < 4; i++) TRANSFORM_TAPS(type, points + i, 4)

// The first or the second result of a line of sums. `AT(i)` gives sum number i.
#define FIRST_RESULT(AT) (AT(0) + AT(1) + AT(2))
#define SECOND_RESULT(AT) (AT(1) - AT(2) - AT(3))

typedef struct {
    OFFSET offset; // of its first pixel, which may lie in the padding
    uint inside;   // a bit for each pixel that lies in the image
    int row;       // of the product, for its first result
    // How many of its results exist, each way.
    int height;
    int width;
} Patch;

INLINE void find_patch(Patch* patch, const Window* window, uint number) {
    const WindowAxis* across = &window->axes[0];
    const WindowAxis* down = &window->axes[1];
    const uint patches_across = (across->positions.count + 1) / 2;
    const uint patches_down = (down->positions.count + 1) / 2;
    const uint line = number / patches_across;
    const uint image = line / patches_down;
    const int x = 2 * REST(number, patches_across);
    const int y = 2 * REST(line, patches_down);
    patch->row = (image * down->positions.count + y) * across->positions.count + x;
    patch->height = min((int)down->positions.count - y, 2);
    patch->width = min((int)across->positions.count - x, 2);
    patch->offset = (OFFSET)image * (OFFSET)window->image_stride + (y + down->start) * (OFFSET)down->stride +
                    (x + across->start) * (OFFSET)across->stride;
    uint in_line = 0;
    UNROLL for (int i = 0; i < 4; i++) in_line |= (uint)((uint)(x + across->start + i) < (uint)across->size) << i;
    patch->inside = 0;
    UNROLL for (int i = 0; i < 4; i++)
        patch->inside |= (uint)(y + down->start + i) < (uint)down->size ? in_line << 4 * i : 0;
}

INLINE bool has_pixel(const Patch* patch, int pixel) { return (patch->inside >> pixel & 1) != 0; }

// From a patch's first pixel to another. They are numbered row by row.
INLINE OFFSET pixel_offset(const Window* window, uint pixel) {
    return (OFFSET)(pixel / 4) * (OFFSET)window->axes[1].stride + (OFFSET)(pixel % 4) * (OFFSET)window->axes[0].stride;
}

// The result whose first tap lies on `pixel`, by the plain method, summed over `depth` channels. It stops at a
// NaN, so that images which are all NaN take no longer than others.
INLINE float plain_result(global const float* images, global const float* filter, const Window* window,
                          const Patch* patch, uint pixel, int depth) {
    float sum = 0.0f;
    ROLLED for (uint tap = 0; tap < 9; tap++, filter += window->channels.count) {
        const uint own = pixel + tap + tap / 3;
        const bool inside = has_pixel(patch, own);
        global const float* from = images + (inside ? patch->offset + pixel_offset(window, own) : 0);
        ROLLED for (int channel = 0; channel < depth && sum == sum; channel++)
            sum += (inside ? from[channel] : 0.0f) * filter[channel];
    }
    return sum;
}
