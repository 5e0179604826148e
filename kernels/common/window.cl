// A window that slides over a batch of NHWC images, for convolutions and pools.
//
// AXES    The number of spatial axes: 1 to 3.
// OFFSET  int, or long if the images span 2^31 elements.
//
// A position is a place where the window stands, and a tap is one of its cells. At a position, a tap lies on the
// coordinate `start + position * step + tap * dilation` of each axis. Outside the size of any axis, that is padding.
//
// An implicit GEMM sees the windows as the im2col matrix. That has a line for each position in each image, and a line
// holds the channels of one tap after another.

// A count that the host has prepared, so that dividing a number below 2^31 by it is a multiplication and a shift.
typedef struct {
    uint count;
    uint multiplier;
    uint shift;
} Count;

// Divides `*number` by a count, and gives the remainder.
INLINE uint split_off(uint* number, const Count* by) {
    const uint whole = *number;
    *number = ((uint)((ulong)whole * by->multiplier >> 32) + whole) >> by->shift;
    return whole - *number * by->count;
}

typedef struct {
    long stride;
    Count positions;
    Count taps;
    int size;
    int step;
    int dilation;
    int start;
} WindowAxis;

typedef struct {
    long image_stride;
    Count channels;
    uint has_runs;      // whether the taps of the innermost axis follow each other in memory
    WindowAxis axes[3]; // innermost first
} Window;

// What a position, or an element of a line, adds to the coordinates and to the place in memory.
typedef struct {
    OFFSET offset;
    int at[AXES];
} Spot;

// Sets `spot` to the window's first cell at a position, and gives the number of the position's image.
INLINE uint find_position(Spot* spot, const Window* window, uint position) {
    spot->offset = 0;
    UNROLL for (int i = 0; i < AXES; i++) {
        const WindowAxis* axis = &window->axes[i];
        spot->at[i] = axis->start + (int)split_off(&position, &axis->positions) * axis->step;
        spot->offset += spot->at[i] * (OFFSET)axis->stride;
    }
    spot->offset += (OFFSET)position * (OFFSET)window->image_stride;
    return position;
}

// Sets `spot` to a tap's distance from the window's first cell.
INLINE void find_tap(Spot* spot, const Window* window, uint tap) {
    spot->offset = 0;
    UNROLL for (int i = 0; i < AXES; i++) {
        const WindowAxis* axis = &window->axes[i];
        spot->at[i] = (int)split_off(&tap, &axis->taps) * axis->dilation;
        spot->offset += spot->at[i] * (OFFSET)axis->stride;
    }
}

// Sets `spot` to the distance of an element of a line from the window's first cell, and gives the element's channel.
INLINE uint find_element(Spot* spot, const Window* window, uint element) {
    const uint channel = split_off(&element, &window->channels);
    find_tap(spot, window, element);
    spot->offset += channel;
    return channel;
}

// Whether a position and a tap, in either order, meet inside the image.
INLINE bool is_inside(const Window* window, const Spot* one, const Spot* other) {
    bool inside = true;
    UNROLL for (int i = 0; i < AXES; i++) inside &= (uint)(one->at[i] + other->at[i]) < (uint)window->axes[i].size;
    return inside;
}
