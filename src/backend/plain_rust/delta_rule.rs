//! The gated delta rule, one head and one position at a time.

use std::sync::Mutex;

use multiversion::multiversion;

use super::gemm::WORK_PER_THREAD;
use super::memory::{read, write};
use super::normalize::Real;
use super::tasks::for_each_chunk;
use crate::DType;
use crate::plan::{DeltaRule, DeltaRuleSizes};
use crate::sync::lock;

pub(super) fn run(plan: &DeltaRule<'_>) {
    if plan.dtype() == DType::F64 { run_as::<f64>(plan) } else { run_as::<f32>(plan) }
}

/// What one head reads at one position.
struct Token<'a, S> {
    query: &'a [S],
    key: &'a [S],
    value: &'a [S],
    decay: S,
    beta: S,
}

fn run_as<S: Real>(plan: &DeltaRule<'_>) {
    let sizes @ DeltaRuleSizes { heads, heads_per_key, positions, key_dim, value_dim, .. } = plan.sizes();
    let operands = [&plan.queries, &plan.keys, &plan.values, &plan.log_decays, &plan.betas];
    let buffers = operands.map(|operand| read(operand.buffer));
    let elements = buffers.each_ref().map(|buffer| buffer.elements::<S>());
    let token = |batch: usize, head: usize, position: usize| {
        let row = |operand: usize, head: usize| {
            let layout = &operands[operand].layout;
            &elements[operand][layout.position(&[batch, head, position, 0])..][..layout.shape[3]]
        };
        Token {
            query: row(0, head / heads_per_key),
            key: row(1, head / heads_per_key),
            value: row(2, head),
            decay: row(3, head)[0].through_f64(f64::exp),
            beta: row(4, head)[0],
        }
    };
    let old_states = plan.state.map(read);
    let old_states = old_states.as_ref().map(|states| states.elements::<S>());
    let mut output = write(plan.output);
    let output = Mutex::new(output.elements::<S>());
    let output_layout = plan.output_layout();

    let state_len = key_dim * value_dim;
    let heads_per_task = WORK_PER_THREAD.div_ceil(state_len.saturating_mul(positions));
    let mut states = write(plan.new_state);
    for_each_chunk(&mut states.elements::<S>()[..sizes.state_len()], heads_per_task * state_len, |task, states| {
        let mut update = vec![S::from(0.0); value_dim];
        let mut result = update.clone();
        for (number, state) in (task * heads_per_task..).zip(states.chunks_exact_mut(state_len)) {
            match old_states {
                Some(old) => state.copy_from_slice(&old[number * state_len..][..state_len]),
                None => state.fill(S::from(0.0)),
            }
            for position in 0..positions {
                step(state, &token(number / heads, number % heads, position), &mut update, &mut result);
                let start = output_layout.position(&[number / heads, number % heads, position, 0]);
                lock(&output)[start..][..value_dim].copy_from_slice(&result);
            }
        }
    });
}

/// `update` is scratch memory.
#[multiversion(targets("x86_64+avx2"))]
fn step<S: Real>(state: &mut [S], token: &Token<'_, S>, update: &mut [S], result: &mut [S]) {
    let &Token { query, key, value, decay, beta } = token;
    update.copy_from_slice(value);
    for (row, &key) in state.chunks_exact_mut(value.len()).zip(key) {
        for (element, update) in row.iter_mut().zip(&mut *update) {
            *element = *element * decay;
            *update = *update - key * *element;
        }
    }
    update.iter_mut().for_each(|update| *update = *update * beta);
    result.fill(S::from(0.0));
    for ((row, &key), &query) in state.chunks_exact_mut(value.len()).zip(key).zip(query) {
        for ((element, &update), result) in row.iter_mut().zip(&*update).zip(&mut *result) {
            *element = *element + key * update;
            *result = *result + query * *element;
        }
    }
    let scale = S::rounded((key.len() as f64).sqrt().recip());
    result.iter_mut().for_each(|result| *result = *result * scale);
}
