//! The gated delta rule, which is the mixer of Gated DeltaNet and of Qwen3.5.

use crate::Tensor;
use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes};
use crate::primitives::DeltaRuleOperands;
use crate::tensor::check::check_new;

const OP: &str = "gated_delta_rule";
/// The most columns of all the states together. Kernels count them in 32 bits.
const MAX_COLUMNS: usize = 1 << 30;

/// # Linear attention
impl Tensor {
    /// Linear attention by the gated delta rule. Gives the results, which have the shape of the values, and the last
    /// state.
    ///
    /// Each head has a state `S` of `[key_dim, value_dim]`, which starts as `state`, or as zeros. Each position does:
    ///
    /// ```text
    /// S = S * exp(log_decay)
    /// S = S + key.T @ (beta * (value - key @ S))
    /// result = query @ S / sqrt(key_dim)
    /// ```
    ///
    /// | Operand | Shape |
    /// |---|---|
    /// | `self`, which is the queries, and `keys` | `[.., key_heads, positions, key_dim]` |
    /// | `values` | `[.., heads, positions, value_dim]` |
    /// | `log_decays`, `betas` | They broadcast to `[.., heads, positions]`. |
    /// | `state` | `[.., heads, key_dim, value_dim]` |
    ///
    /// Each key head serves a run of consecutive heads, and the axes before it broadcast to those of the values. Models
    /// first scale the queries and keys to unit length, which keeps the state bounded.
    ///
    /// The results have the dtype of the values. The state and the arithmetic are f32, or f64 for values of f64.
    ///
    /// With a `key_dim` of up to 256, one launch takes all the positions, and the state stays in registers. Longer
    /// keys, and the backward pass, take several launches for each position. That pass also stores each one's state.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let of = |values: &[f32], shape: &[usize]| Tensor::from_slice(values, shape, &Device::cpu());
    /// let keys = of(&[1.0, 1.0], &[1, 2, 1])?;
    /// let values = of(&[4.0, 8.0], &[1, 2, 1])?;
    /// // With no decay and a beta of a half, each position moves the state half way to its value.
    /// let (results, state) = keys.gated_delta_rule(&keys, &values, &of(&[0.0], &[])?, &of(&[0.5], &[])?, None)?;
    /// assert_eq!((results.to_vec::<f32>()?, state.item::<f32>()?), (vec![2.0, 5.0], 5.0));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("chunk_gated_delta_rule", "fused_recurrent_gated_delta_rule", "GatedDeltaNet", "linear_attention"))]
    pub fn gated_delta_rule(
        &self,
        keys: &Tensor,
        values: &Tensor,
        log_decays: &Tensor,
        betas: &Tensor,
        state: Option<&Tensor>,
    ) -> Result<(Tensor, Tensor)> {
        let tokens = [self, keys, values, log_decays, betas];
        let names = ["queries", "keys", "values", "decays", "betas", "state"];
        for (name, operand) in names.into_iter().zip(tokens.into_iter().chain(state)) {
            self.check_float(OP, name, operand)?;
        }
        let shapes = tokens.map(Tensor::shape);
        let broadcasts =
            |shape: &[usize], to: &[usize]| broadcast_shapes(shape, to).is_some_and(|both| both[..] == *to);
        let refuse =
            |problem: &str| bail!(Shape, OP, "{problem}; the queries, keys, values, decays and betas are {shapes:?}");
        let (Some((key_batch, &[key_heads, key_positions, key_dim])), Some((batch, &[heads, positions, value_dim]))) =
            (keys.shape().split_last_chunk(), values.shape().split_last_chunk())
        else {
            return refuse("keys and values need [.., heads, positions, width]");
        };
        if self.shape() != keys.shape() || key_positions != positions {
            return refuse("the queries need the shape of the keys, and the positions of the values");
        }
        if !heads.is_multiple_of(key_heads) || !broadcasts(key_batch, batch) {
            return refuse("the keys' heads must divide the values', and their other axes broadcast to the values'");
        }
        let with_batch = |last: &[usize]| -> Shape { batch.iter().chain(last).copied().collect() };
        let gate_shape = with_batch(&[heads, positions]);
        if !broadcasts(log_decays.shape(), &gate_shape) || !broadcasts(betas.shape(), &gate_shape) {
            return refuse(&format!("the decays and the betas must broadcast to {gate_shape:?}"));
        }
        let state_shape = with_batch(&[heads, key_dim, value_dim]);
        if let Some(state) = state.filter(|state| *state.shape() != state_shape[..]) {
            return refuse(&format!("the state must be {state_shape:?}, not {:?}", state.shape()));
        }

        let dtype = values.dtype().computed_in();
        let state_len = check_new(OP, &state_shape, dtype, self.device())?;
        if state_len == 0 || positions == 0 {
            let zeros = || Tensor::zeros_unchecked(&state_shape, dtype, self.device());
            return Ok((values.zeros_like(), state.map_or_else(zeros, |state| state.cast(dtype))));
        }
        if state_len / key_dim > MAX_COLUMNS {
            return refuse(&format!("the limit is {MAX_COLUMNS} values for each position"));
        }

        // The primitive takes one axis for the batch.
        let batches = batch.iter().product();
        let flat = |operand: &Tensor, [heads, rows, columns]: [usize; 3]| {
            let whole = operand.cast(dtype).expand_unchecked(&with_batch(&[heads, rows, columns]));
            whole.reshape_unchecked(&[batches, heads, rows, columns])
        };
        let gate = |gate: &Tensor| flat(&gate.unsqueeze_unchecked(gate.ndim()), [heads, positions, 1]);
        let tokens = [
            flat(self, [key_heads, positions, key_dim]),
            flat(keys, [key_heads, positions, key_dim]),
            flat(values, [heads, positions, value_dim]),
            gate(log_decays),
            gate(betas),
        ];
        let state = state.map(|state| flat(state, [heads, key_dim, value_dim]));
        let [results, state] = DeltaRuleOperands { tokens, state }.run()?;
        Ok((results.reshape_unchecked(values.shape()).cast(values.dtype()), state.reshape_unchecked(&state_shape)))
    }
}
