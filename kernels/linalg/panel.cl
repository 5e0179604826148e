// Where a team keeps the panel that it factors, which is its first operand. It follows team.cl.
//
// OPEN_PANEL declares the panel `a`, whose columns lie `pitch` apart. CLOSE_PANEL comes after the last write to it.
// With IN_LOCAL they copy it to local memory and back. That memory has room for one more column after the panel.

#if IN_LOCAL
#define PANEL_OPERANDS OPERANDS, local REAL* a
#define FOR_EACH_ELEMENT                                  \
    for (uint column = 0; column < job.columns; column++) \
        for (uint row = ITEM; row < job.rows; row += ITEMS)
// An odd pitch spreads a row over all the banks.
#define OPEN_PANEL                                                                          \
    global REAL* stored = MATRIX(first, 0, GROUP_ID);                                       \
    const Stride pitch = job.rows | 1;                                                      \
    FOR_EACH_ELEMENT a[column * pitch + row] = stored[column * job.places[0].column + row]; \
    SYNC
#define CLOSE_PANEL \
    SYNC;           \
    FOR_EACH_ELEMENT stored[column * job.places[0].column + row] = a[column * pitch + row]
#else
#define PANEL_OPERANDS OPERANDS
#define OPEN_PANEL                               \
    global REAL* a = MATRIX(first, 0, GROUP_ID); \
    const Stride pitch = job.places[0].column
#define CLOSE_PANEL ((void)0)
#endif
