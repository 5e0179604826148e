//! Linear attention, with a decay and with the delta rule: the mixer of Gated DeltaNet, GLA and RetNet.
//!
//! Each head has a state `S` of `[key_dim, value_dim]`, in f32. A token decays it, adds the outer product of its key
//! `k` and an update `u`, and reads it with its query. The update is the value `v`, or by the delta rule
//! `beta * (v - k @ S)`. Decoding takes those steps. A prompt takes chunks of tokens, each as a few matrix products.

use anyhow::{Result, ensure};
use cltensor::{DType, Tensor, Triangle, keep};

use super::heads::{merge_heads, split_heads};
use super::{check_shape, dims, refuse_attributes};
use crate::ops::arguments::{positions, product, size};
use crate::ops::{Operator, all_superlinear, with_outputs};
use crate::run::Call;

pub(super) const OPERATORS: &[Operator] = &all_superlinear([
    with_outputs("LinearAttention", linear_attention),
    with_outputs("com.microsoft.LinearAttention", linear_attention)
        .checked_by(|node| refuse_attributes(node, &[("state_window", 0)])),
]);

const PAST_STATE: usize = 3;
const DECAY: usize = 4;
const BETA: usize = 5;
const STATES_OUTPUT: usize = 2;

/// Fewer tokens take fewer launches as steps.
const MIN_CHUNKED: usize = 8;
const CHUNK_LEN: usize = 64;
/// A decay for each element of a key is stored for every pair of tokens in a chunk.
const CHUNK_LEN_WITH_DECAY_BY_ELEMENT: usize = 16;

/// Each is f32 `[batch, heads, group, tokens, width]`. The group is the queries that share a state, and 1 for the rest.
struct Tokens {
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    /// Its logarithm. The width is that of a key, or 1.
    decay: Option<Tensor>,
    /// The delta rule's rate, of width 1.
    beta: Option<Tensor>,
}

fn linear_attention(call: &Call<'_>) -> Result<Vec<Tensor>> {
    let tokens = Tokens::new(call)?;
    let [batch, heads, group, len, key_dim] = tokens.queries.dims()?;
    let value_dim = tokens.values.size(4)?;
    let dtype = call.input(0)?.dtype();
    let state_shape = [batch, heads, key_dim, value_dim];
    let initial = match call.optional(PAST_STATE)? {
        Some(state) => check_shape("past_state", state, &state_shape).map(|()| state.clone())?,
        None => Tensor::zeros(state_shape, dtype, call.device())?,
    };
    let state_output = |state: &Tensor| state.squeeze(2)?.to_dtype(initial.dtype());

    let chunk_len = match &tokens.decay {
        _ if len < MIN_CHUNKED || call.wants(STATES_OUTPUT) => 1,
        Some(decay) if decay.size(4)? > 1 => CHUNK_LEN_WITH_DECAY_BY_ELEMENT,
        _ => CHUNK_LEN,
    };
    let mut state = initial.to_dtype(DType::F32)?.unsqueeze(2)?;
    let mut results = Vec::new();
    let mut states = Vec::new();
    // An empty batch may claim any number of tokens.
    let tokens_to_take = if batch == 0 { 0 } else { len };
    for start in (0..tokens_to_take).step_by(chunk_len) {
        let chunk = tokens.narrow(start, chunk_len.min(len - start))?;
        results.push(if chunk_len == 1 { chunk.step(&mut state)? } else { chunk.all_at_once(&mut state)? });
        if call.wants(STATES_OUTPUT) {
            states.push(state_output(&state)?);
        }
    }

    let shape = [batch, heads * group, len, value_dim];
    let result = match &results[..] {
        [] => Tensor::zeros(shape, dtype, call.device())?,
        [only] => only.reshape(shape)?,
        _ => Tensor::cat(&results, 3)?.reshape(shape)?,
    };
    let scale = Some(call.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    let result = result.try_mul(scale.unwrap_or((key_dim as f64).sqrt().recip()))?.to_dtype(dtype)?;
    let mut outputs = vec![merge_heads(&result)?, state_output(&state)?];
    if call.wants(STATES_OUTPUT) {
        outputs.push(match states.is_empty() {
            true => Tensor::zeros([batch, len, heads, key_dim, value_dim], initial.dtype(), call.device())?,
            false => Tensor::stack(&states, 1)?,
        });
    }
    Ok(outputs)
}

impl Tokens {
    fn new(call: &Call<'_>) -> Result<Tokens> {
        let heads = match call.int("v_num_heads", 0)? {
            0 => call.count("kv_num_heads")?,
            given => size(given)?,
        };
        let [batch, len, _] = dims("the query", call.input(0)?)?;
        // An input with fewer heads than the state shares each among neighbours. Only queries may have more.
        let by_heads = |index: usize, name: &str, own_heads: usize| -> Result<Tensor> {
            let x = split_heads(name, call.input(index)?, own_heads)?.to_dtype(DType::F32)?;
            let width = x.size(3)?;
            let divides = heads.is_multiple_of(own_heads) || (index == 0 && own_heads.is_multiple_of(heads));
            let fits = divides && width > 0 && x.shape() == [batch, own_heads, len, width];
            ensure!(fits, "{name} is {:?} by heads, for {heads} heads and {batch} x {len} tokens", x.shape());
            let x = if own_heads < heads { x.repeat_interleave(heads / own_heads, 1)? } else { x };
            Ok(x.reshape([batch, heads, own_heads.div_ceil(heads), len, width])?)
        };
        let queries = by_heads(0, "the query", call.count("q_num_heads")?)?;
        let key_dim = queries.size(4)?;
        let keys = by_heads(1, "the key", call.input(1)?.size(-1)? / key_dim)?;
        ensure!(keys.size(4)? == key_dim, "the key {:?} has no heads of {key_dim}", call.input(1)?.shape());
        let values = by_heads(2, "the value", heads)?;

        let rules = [
            ("gated_delta", [true, true]),
            ("linear", [false, false]),
            ("gated", [true, false]),
            ("delta", [false, true]),
        ];
        let [has_decay, has_beta] = call.choice("update_rule", &rules)?;
        ensure!(call.has(DECAY) == has_decay, "decay must be given for the gated update rules, and only for those");
        ensure!(call.has(BETA) == has_beta, "beta must be given for the delta update rules, and only for those");
        let gate = |index: usize, name: &str, widths: [usize; 2]| -> Result<Tensor> {
            let width = call.input(index)?.size(-1)?;
            ensure!(widths.contains(&width), "{name} has {width} numbers for each token, and needs one of {widths:?}");
            by_heads(index, name, width.min(heads))
        };
        let decay = has_decay.then(|| gate(DECAY, "decay", [heads, product(&[heads, key_dim])?])).transpose()?;
        let beta = has_beta.then(|| gate(BETA, "beta", [heads, 1])).transpose()?;
        Ok(Tokens { queries, keys, values, decay, beta })
    }

    fn narrow(&self, start: usize, len: usize) -> Result<Tokens> {
        let narrow = |x: &Tensor| x.narrow(3, start, len);
        Ok(Tokens {
            queries: narrow(&self.queries)?,
            keys: narrow(&self.keys)?,
            values: narrow(&self.values)?,
            decay: self.decay.as_ref().map(narrow).transpose()?,
            beta: self.beta.as_ref().map(narrow).transpose()?,
        })
    }

    /// Takes one token, and gives what its queries read. The state is `[batch, heads, 1, key_dim, value_dim]`.
    fn step(&self, state: &mut Tensor) -> Result<Tensor> {
        let key = self.keys.t();
        if let Some(decay) = &self.decay {
            *state = state.try_mul(decay.t().exp())?;
        }
        let mut update = self.values.clone();
        if let Some(beta) = &self.beta {
            update = update.try_sub(state.try_mul(&key)?.sum(keep(3))?)?.try_mul(beta)?;
        }
        *state = state.try_add(key.try_mul(update)?)?;
        state.eval()?;
        Ok(state.try_mul(self.queries.t())?.sum(keep(3))?)
    }

    /// As [`step`](Self::step) for each token. The updates depend on the earlier ones, so they solve a triangular system.
    fn all_at_once(&self, state: &mut Tensor) -> Result<Tensor> {
        let decay = match &self.decay {
            Some(decay) => decay.clone(),
            None => self.keys.narrow(4, 0, 1)?.zeros_like(),
        };
        // What is left at token `i` of the state before the chunk.
        let from_start = decay.cumsum(3)?.exp();
        // What is left at token `i` of the write of token `j`, as `[.., i, j, width]`. Each exponent is a sum of its
        // own, since a difference of running sums would lose digits, and would be NaN after a decay of -inf.
        let token = positions(&decay, 3)?;
        let between = token.unsqueeze(1)?.gt(&token)?.where_cond(decay.unsqueeze(4)?, 0)?.cumsum(3)?.exp();
        let with_earlier_keys = |x: &Tensor| -> Result<Tensor> {
            let products = match between.size(5)? {
                1 => x.matmul(&self.keys.t())?.try_mul(between.squeeze(5)?)?,
                _ => x.unsqueeze(4)?.try_mul(self.keys.unsqueeze(3)?)?.try_mul(&between)?.sum(5)?,
            };
            Ok(products.tril(0)?)
        };

        let mut updates = self.values.clone();
        if let Some(beta) = &self.beta {
            let errors = updates.try_sub(self.keys.try_mul(&from_start)?.matmul(state)?)?;
            let system = with_earlier_keys(&self.keys)?.try_mul(beta)?;
            updates = system.solve_triangular(&errors.try_mul(beta)?, Triangle::UnitLower)?;
        }
        let from_state = self.queries.try_mul(&from_start)?.matmul(state)?;
        let result = from_state.try_add(with_earlier_keys(&self.queries)?.matmul(&updates)?)?;
        let written = self.keys.try_mul(between.select(3, -1)?)?.t().matmul(&updates)?;
        *state = state.try_mul(from_start.select(3, -1)?.unsqueeze(4)?)?.try_add(written)?;
        Ok(result)
    }
}
