// Time steps of an LSTM or a GRU, forwards and backwards. It follows fused/float_functions.cl.
// `src/plan/recurrence.rs` has the layout of each buffer.
//
// DTYPE       A float dtype.
// LSTM        1 for an LSTM, and 0 for a GRU.
// WIDTH       The units in a vector: 1 on a GPU, and 8 on a CPU.
// MAX_HIDDEN  The most units for which a kernel multiplies by the hidden-to-hidden weight itself.
//
// A kernel that multiplies is persistent: one work-group takes one example through many steps, and passes the hidden
// state from step to step in local memory. Otherwise a GEMM has made the products, the launch is one step, and several
// work-groups may share an example. Either way a work-item keeps its units, so it alone reads what it wrote to global
// memory. Any work-group size will do.

#pragma OPENCL FP_CONTRACT ON

#define TYPE VALUE(DTYPE)
#define GATES (LSTM ? 4 : 3)
#define SAVED (GATES + 1)
typedef STORED(DTYPE) Element;

#if GPU_STYLE
#define BEGIN
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#else
#define BEGIN ALONE
#define BARRIER
#endif

typedef struct {
    ulong length;
    ulong batch;
    ulong first_time;
    uint steps;
    uint hidden;
    uint padded_hidden;
    uint groups_per_example;
    // Whether `operand` is the weight. If not, it holds the products.
    uint multiplies;
    uint has_bias;
    uint saves;
    uint unused;
} Job;

// One vector of units, of one example at one time.
typedef struct {
    ulong example;
    // `time * batch + example`.
    ulong row;
    uint unit;
    uint hidden;
} Place;

// Loops over the work-item's places at one time.
#define FOR_EACH_PLACE(place, time)                                      \
    for (Place place = first_place(&job, time); place.unit < job.hidden; \
         place.unit += job.groups_per_example * get_local_size(0) * WIDTH)

INLINE Place first_place(const Job* job, ulong time) {
    const ulong example = (ulong)GROUP_ID / job->groups_per_example;
    const uint group = REST((ulong)GROUP_ID, (ulong)job->groups_per_example);
    const uint item = group * get_local_size(0) + get_local_id(0);
    const Place place = {example, time * job->batch + example, item * WIDTH, job->hidden};
    return place;
}

// The place's units of one line, in an array whose lines have `hidden` elements. Lanes past the line's end are zero.
INLINE T load(const global Element* array, ulong line, const Place* place) {
    const global Element* from = array + (line * place->hidden + place->unit);
#if WIDTH > 1
    if (place->unit + WIDTH > place->hidden) {
        Element lanes[WIDTH];
        for (uint lane = 0; lane < WIDTH; lane++) lanes[lane] = place->unit + lane < place->hidden ? from[lane] : 0;
        return UNPACK(DTYPE, WIDTH, FROM_LANES(STORED(DTYPE), WIDTH, lanes));
    }
#endif
    return UNPACK(DTYPE, WIDTH, VLOAD(WIDTH, from));
}

INLINE void store(T value, global Element* array, ulong line, const Place* place) {
    global Element* to = array + (line * place->hidden + place->unit);
#if WIDTH > 1
    if (place->unit + WIDTH > place->hidden) {
        Element lanes[WIDTH];
        TO_LANES(STORED(DTYPE), WIDTH, PACK(DTYPE, WIDTH, value), lanes)
        for (uint lane = 0; place->unit + lane < place->hidden; lane++) to[lane] = lanes[lane];
        return;
    }
#endif
    VSTORE(WIDTH, PACK(DTYPE, WIDTH, value), to);
}

// The line of the states that holds an LSTM's cell state.
INLINE ulong cell_line(const Job* job, const Place* place) { return (job->length + 1) * job->batch + place->example; }

// For each gate, a vector times that gate's matrix. The gates' vectors are `vector_stride` apart. Neighbouring
// work-items read neighbouring weights.
INLINE void multiply(T* products, const local TYPE* vectors, uint vector_stride, const global Element* weight,
                     const Job* job, const Place* place) {
    UNROLL for (int gate = 0; gate < GATES; gate++) products[gate] = 0;
    for (uint k = 0; k < job->hidden; k++) {
        UNROLL for (int gate = 0; gate < GATES; gate++) {
            const global Element* row = weight + (gate * job->hidden + k) * job->padded_hidden;
            products[gate] += vectors[gate * vector_stride + k] * UNPACK(DTYPE, WIDTH, VLOAD(WIDTH, row + place->unit));
        }
    }
}

// ---- The forward pass ----

// Gives the new hidden state, and the values to save in `kept`.
INLINE T forward_cell(T* kept, const T* inputs, const T* products, global Element* states, const Job* job,
                      const Place* place) {
#if LSTM
    const T input_gate = TYPED(sigmoid)(inputs[0] + products[0]);
    const T forget_gate = TYPED(sigmoid)(inputs[1] + products[1]);
    const T candidate = TYPED(tanh)(inputs[2] + products[2]);
    const T output_gate = TYPED(sigmoid)(inputs[3] + products[3]);
    const T old_cell = load(states, cell_line(job, place), place);
    const T cell = ROUND(DTYPE, WIDTH, forget_gate * old_cell + input_gate * candidate);
    store(cell, states, cell_line(job, place), place);
    kept[0] = input_gate;
    kept[1] = forget_gate;
    kept[2] = candidate;
    kept[3] = output_gate;
    kept[4] = old_cell;
    return output_gate * TYPED(tanh)(cell);
#else
    const T reset_gate = TYPED(sigmoid)(inputs[0] + products[0]);
    const T update_gate = TYPED(sigmoid)(inputs[1] + products[1]);
    const T candidate = TYPED(tanh)(inputs[2] + reset_gate * products[2]);
    kept[0] = reset_gate;
    kept[1] = update_gate;
    kept[2] = candidate;
    kept[3] = products[2];
    return update_gate * (load(states, place->row, place) - candidate) + candidate;
#endif
}

kernel void forward(const Job job, const global Element* operand, const global Element* bias, global Element* states,
                    const global Element* input_gates, global Element* saved) {
    // A step reads one of these and writes the other, so it needs only one barrier.
    local TYPE hidden_states[2][MAX_HIDDEN];
    BEGIN;
    FOR_EACH_PLACE(place, job.first_time) {
        if (job.multiplies) VSTORE(WIDTH, load(states, place.row, &place), hidden_states[0] + place.unit);
    }

    for (uint step = 0; step < job.steps; step++) {
        BARRIER;
        FOR_EACH_PLACE(place, job.first_time + step) {
            // 1. Find both terms of each gate.
            T inputs[GATES];
            T products[GATES];
            UNROLL for (int gate = 0; gate < GATES; gate++)
                inputs[gate] = load(input_gates, place.row * GATES + gate, &place);
            if (job.multiplies) multiply(products, hidden_states[step & 1], 0, operand, &job, &place);
            UNROLL for (int gate = 0; gate < GATES; gate++) {
                if (!job.multiplies) products[gate] = load(operand, place.example * GATES + gate, &place);
                if (job.has_bias) products[gate] += load(bias, gate, &place);
            }

            // 2. Update the state.
            T kept[SAVED];
            const T exact = forward_cell(kept, inputs, products, states, &job, &place);
            const T state = ROUND(DTYPE, WIDTH, exact);
            store(state, states, place.row + job.batch, &place);
            if (job.multiplies) VSTORE(WIDTH, state, hidden_states[~step & 1] + place.unit);
            UNROLL for (int part = 0; part < SAVED; part++)
                if (job.saves) store(kept[part], saved, place.row * SAVED + part, &place);
        }
    }
}

// ---- The backward pass ----

// From the gradient of the new hidden state, gives those of each gate's two terms. It passes on the gradient that
// reaches the old state through no product.
INLINE void backward_cell(T* of_inputs, T* of_products, T gradient, const T* kept, const global Element* states,
                          global Element* state_gradients, const Job* job, const Place* place) {
#if LSTM
    const T input_gate = kept[0];
    const T forget_gate = kept[1];
    const T candidate = kept[2];
    const T output_gate = kept[3];
    const T old_cell = kept[4];
    const T squashed = TYPED(tanh)(ROUND(DTYPE, WIDTH, forget_gate * old_cell + input_gate * candidate));
    const ulong line = cell_line(job, place);
    const T of_cell = load(state_gradients, line, place) + gradient * output_gate * (1 - squashed * squashed);
    store(of_cell * forget_gate, state_gradients, line, place);
    of_inputs[0] = of_cell * candidate * (1 - input_gate) * input_gate;
    of_inputs[1] = of_cell * old_cell * (1 - forget_gate) * forget_gate;
    of_inputs[2] = of_cell * input_gate * (1 - candidate * candidate);
    of_inputs[3] = gradient * squashed * (1 - output_gate) * output_gate;
    UNROLL for (int gate = 0; gate < GATES; gate++) of_products[gate] = of_inputs[gate];
#else
    const T reset_gate = kept[0];
    const T update_gate = kept[1];
    const T candidate = kept[2];
    const T candidate_product = kept[3];
    const T old_state = load(states, place->row, place);
    store(load(state_gradients, place->row, place) + gradient * update_gate, state_gradients, place->row, place);
    of_inputs[2] = gradient * (1 - update_gate) * (1 - candidate * candidate);
    of_inputs[1] = gradient * (old_state - candidate) * (1 - update_gate) * update_gate;
    of_inputs[0] = of_inputs[2] * candidate_product * (1 - reset_gate) * reset_gate;
    of_products[0] = of_inputs[0];
    of_products[1] = of_inputs[1];
    of_products[2] = of_inputs[2] * reset_gate;
#endif
}

kernel void backward(const Job job, const global Element* operand, const global Element* states,
                     const global Element* saved, global Element* state_gradients,
                     global Element* input_gate_gradients, global Element* hidden_gate_gradients) {
    local TYPE product_gradients[GATES * MAX_HIDDEN];
    BEGIN;
    for (uint steps_left = job.steps; steps_left > 0; steps_left--) {
        const ulong time = job.first_time + steps_left - 1;

        // 1. Go back through the gates.
        FOR_EACH_PLACE(place, time) {
            T kept[SAVED];
            UNROLL for (int part = 0; part < SAVED; part++) kept[part] = load(saved, place.row * SAVED + part, &place);
            T gradient = load(state_gradients, place.row + job.batch, &place);
            if (!job.multiplies) gradient += load(operand, place.example, &place);
            T of_inputs[GATES];
            T of_products[GATES];
            backward_cell(of_inputs, of_products, gradient, kept, states, state_gradients, &job, &place);
            UNROLL for (int gate = 0; gate < GATES; gate++) {
                store(of_inputs[gate], input_gate_gradients, place.row * GATES + gate, &place);
                if (!LSTM) store(of_products[gate], hidden_gate_gradients, place.row * GATES + gate, &place);
                local TYPE* vector = product_gradients + gate * MAX_HIDDEN;
                if (job.multiplies) VSTORE(WIDTH, of_products[gate], vector + place.unit);
            }
        }
        BARRIER;

        // 2. Go back through the product, to the old hidden state.
        FOR_EACH_PLACE(place, time) {
            if (!job.multiplies) break;
            T terms[GATES];
            multiply(terms, product_gradients, MAX_HIDDEN, operand, &job, &place);
            T sum = load(state_gradients, place.row, &place);
            UNROLL for (int gate = 0; gate < GATES; gate++) sum += terms[gate];
            store(sum, state_gradients, place.row, &place);
        }
        BARRIER;
    }
}
