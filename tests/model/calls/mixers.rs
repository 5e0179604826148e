//! Mixtures of experts and the gated delta rule, as values.

use super::array::{Array, Cell, Sum, about, for_each_index};
use super::{Script, Value};
use cltensor::{DType, Result, Routing};

/// One of a token's choices has the weight 1, and the others 0. So the result is one rounded product, or else NaN.
pub fn experts(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let random = &mut script.random;
    let tokens = random.pick(&[0, 1, 2, 7, 40]);
    let choices = 1 + random.below(3);
    let experts = random.pick(&[1, 3, 20]);
    let [inputs, outputs] = [&[0, 1, 5, 32], &[1, 3, 20, 33]].map(|sizes| random.pick(sizes));
    let kept = random.below(choices);
    let x = script.fresh(&[tokens, inputs], dtype)?;
    let weight = script.fresh(&[experts, outputs, inputs], dtype)?;
    let chosen = script.arrange(&[tokens, choices], DType::I64, None, &|script| script.random.below(experts) as f64)?;
    let one_hot = (0..tokens * choices).map(|place| f64::from(place % choices == kept));
    let shares = script.upload(Array::of(&[tokens, choices], dtype, one_hot))?;
    let cell = |index: &[usize]| {
        let product = |choice: usize| {
            let expert = chosen.at(&[index[0], choice]) as usize;
            let term = |sum: Sum, k: usize| sum.plus(x.at(&[index[0], k]), weight.at(&[expert, index[1], k]));
            (0..inputs).fold(Sum::default(), term).cell(dtype)
        };
        let others: f64 = (0..choices).filter(|&choice| choice != kept).map(|other| 0.0 * product(other).value).sum();
        Cell { value: product(kept).value + others, ..product(kept) }
    };
    let expected = Array::from_fn(&[tokens, outputs], dtype, cell);
    script.call("expert_linear", &[&x, &weight, &chosen], kept, expected, || {
        let routing = Routing::new(&chosen.tensor, experts)?;
        routing.combine(&routing.dispatch(&x.tensor)?.expert_linear(&weight.tensor, &routing)?, &shares.tensor)
    })
}

pub fn delta_rule(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let random = &mut script.random;
    let [batches, key_heads, group] = [(); 3].map(|()| random.pick(&[1, 1, 2]));
    let heads = key_heads * group;
    let positions = random.pick(&[0, 1, 3, 10]);
    let [key_dim, value_dim] = [&[1, 4, 7], &[1, 5, 16]].map(|sizes| random.pick(sizes));
    let [has_state, wants_state] = [(); 2].map(|()| random.one_in(2));
    let gate_shape = script.within(&[batches, heads, positions]);
    let mut sixteenths = |shape: &[usize], low: isize, high: isize| {
        script.arrange(shape, dtype, None, &|script| script.random.between(low, high) as f64 / 16.0)
    };
    let queries = sixteenths(&[batches, key_heads, positions, key_dim], -8, 8)?;
    let keys = sixteenths(&[batches, key_heads, positions, key_dim], -6, 6)?;
    let values = sixteenths(&[batches, heads, positions, value_dim], -16, 16)?;
    let log_decays = sixteenths(&gate_shape, -16, 0)?;
    let betas = sixteenths(&[batches, heads, positions], 0, 16)?;
    let first = sixteenths(&[batches, heads, key_dim, value_dim], -16, 16)?;

    let mut results = vec![0.0; values.cells.len()];
    let mut last = vec![0.0; first.cells.len()];
    for_each_index(&[batches, heads, value_dim], |index| {
        let &[batch, head, column] = index else { unreachable!() };
        let in_state = |row: usize| [batch, head, row, column];
        let mut state = Vec::from_iter((0..key_dim).map(|row| if has_state { first.at(&in_state(row)) } else { 0.0 }));
        for position in 0..positions {
            let element = |of: &Value, row: usize| of.at(&[batch, head / group, position, row]);
            let read = |by: &Value, state: &[f64]| (0..key_dim).map(|row| element(by, row) * state[row]).sum::<f64>();
            let token = [batch, head, position];
            let place = [batch, head, position, column];
            state.iter_mut().for_each(|element| *element *= log_decays.at(&token).exp());
            let update = betas.at(&token) * (values.at(&place) - read(&keys, &state));
            (0..key_dim).for_each(|row| state[row] += element(&keys, row) * update);
            results[values.position(&place)] = read(&queries, &state) / (key_dim as f64).sqrt();
        }
        (0..key_dim).for_each(|row| last[first.position(&in_state(row))] = state[row]);
    });
    let (like, numbers, result_dtype) = match wants_state {
        true => (&first, last, if dtype == DType::F64 { dtype } else { DType::F32 }),
        false => (&values, results, dtype),
    };
    let cell = |index: &[usize]| about(numbers[like.position(index)], 8.0, result_dtype);
    let expected = Array::from_fn(&like.shape, result_dtype, cell);
    let operands = [&queries, &keys, &values, &log_decays, &betas, &first];
    script.call("gated_delta_rule", &operands, (has_state, wants_state), expected, || {
        let [queries, keys, values, log_decays, betas, first] = operands.map(|operand| &operand.tensor);
        let (results, last) = queries.gated_delta_rule(keys, values, log_decays, betas, has_state.then_some(first))?;
        Ok(if wants_state { last } else { results })
    })
}
