//! A mixture of experts: routing tokens to their experts, and the product with each one's own matrix.

use crate::error::{Result, bail};
use crate::primitives::{Bounds, RowExperts};
use crate::tensor::check::check_new;
use crate::tensor::index::check::{check_label_dtype, find_out_of_range};
use crate::{DType, Order, Side, Tensor, Weight};

/// The experts that each token has chosen, in a mixture of experts (MoE). The choice stays on the device.
///
/// [`dispatch`](Routing::dispatch) gives a *row* for each choice of each token, [`Tensor::expert_linear`] multiplies
/// each row by its expert's matrix, and [`combine`](Routing::combine) adds up each token's rows. With many tokens, the
/// rows are grouped by expert, so that each matrix is read once.
///
/// ```
/// use cltensor::{DType, Device, Order, Rng, Routing};
///
/// let mut rng = Rng::new(1);
/// let mut random = |shape: &[usize]| rng.normal(shape, DType::F32, &Device::cpu());
/// let x = random(&[5, 16])?;
/// let [router, up, down] = [random(&[8, 16])?, random(&[8, 32, 16])?, random(&[8, 16, 32])?];
///
/// let (scores, chosen) = x.linear(&router, None)?.topk(2, 1, Order::Descending)?;
/// let routing = Routing::new(&chosen, 8)?;
/// let hidden = routing.dispatch(&x)?.expert_linear(&up, &routing)?.relu();
/// let y = routing.combine(&hidden.expert_linear(&down, &routing)?, &scores.softmax(1)?)?;
/// assert_eq!(y.shape(), [5, 16]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("MoE", "mixture_of_experts"))]
#[derive(Debug, Clone)]
pub struct Routing {
    tokens: usize,
    /// Of each token.
    choices: usize,
    experts: usize,
    row_experts: RowExperts,
    /// Without it, the rows are in the order of the choices.
    grouping: Option<Grouping>,
}

#[derive(Debug, Clone)]
struct Grouping {
    token_of_row: Tensor,
    row_of_choice: Tensor,
}

impl Routing {
    /// The most rows and the most experts. Kernels count both in 32 bits.
    const LIMIT: usize = 1 << 29;
    /// Comparing each row with each expert is one launch, where a binary search is one for each step.
    const MOST_COMPARISONS: usize = 1 << 22;

    /// `chosen` is `[tokens, choices]`, of integers below `experts`. A token may choose an expert twice.
    ///
    /// They are checked as [`index_select`](Tensor::index_select)'s indices are, so those of `topk` cost no wait.
    pub fn new(chosen: &Tensor, experts: usize) -> Result<Routing> {
        let op = "Routing::new";
        check_label_dtype(op, chosen)?;
        let &[tokens, choices] = chosen.shape() else {
            bail!(Shape, op, "the chosen experts must be [tokens, choices], but their shape is {:?}", chosen.shape());
        };
        let rows = tokens * choices;
        if rows.max(experts) > Routing::LIMIT {
            bail!(Shape, op, "the limit is {} experts, and as many choices in all", Routing::LIMIT);
        }
        if let Some(wrong) = find_out_of_range(chosen, experts)? {
            bail!(Index, op, "expert {wrong} is out of range for {experts} experts");
        }
        let chosen = chosen.cast(DType::I64).flatten();
        // While few rows share an expert, sorting them would take longer than it saves.
        if tokens <= 1 || 2 * rows <= experts {
            let row_experts = RowExperts { table: chosen.dense()?, is_grouped: false };
            return Ok(Routing { tokens, choices, experts, row_experts, grouping: None });
        }

        let device = chosen.device();
        let (sorted, choice_of_row) = chosen.cast(DType::I32).sort(0, Order::Ascending)?;
        let numbers = Tensor::positions(&[experts + 1], device).cast(DType::I32);
        let first_rows = if rows.saturating_mul(experts) <= Routing::MOST_COMPARISONS {
            sorted.lt(numbers.unsqueeze(1)?)?.sum(1)?
        } else {
            sorted.searchsorted(&numbers, Side::Left)?
        };
        let mut row_of_choice = Tensor::zeros_unchecked(&[rows], DType::I64, device);
        row_of_choice.index_copy_(0, &choice_of_row, Tensor::positions(&[rows], device))?;
        let token_of_row = choice_of_row.floor_divide(choices)?.with_bounds(Bounds::below(tokens));
        let row_experts = RowExperts { table: first_rows.dense()?, is_grouped: true };
        let grouping = Some(Grouping { token_of_row, row_of_choice });
        Ok(Routing { tokens, choices, experts, row_experts, grouping })
    }

    fn rows(&self) -> usize {
        self.tokens * self.choices
    }

    /// From `[tokens, width]` to `[tokens * choices, width]`: a copy of each token for each of its choices.
    ///
    /// The order of the rows is this routing's own. Elementwise work and norms of rows do not depend on it.
    pub fn dispatch(&self, tokens: &Tensor) -> Result<Tensor> {
        let width = self.check_matrix("Routing::dispatch", "tokens", tokens, self.tokens)?;
        match &self.grouping {
            Some(grouping) => tokens.index_select(0, &grouping.token_of_row),
            None => tokens.unsqueeze(1)?.expand([self.tokens, self.choices, width])?.reshape([self.rows(), width]),
        }
    }

    /// From `[tokens * choices, width]` to `[tokens, width]`: the sum of each token's rows, each times its weight.
    /// `weights` is `[tokens, choices]`, as the chosen experts were.
    pub fn combine(&self, rows: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let op = "Routing::combine";
        let width = self.check_matrix(op, "rows", rows, self.rows())?;
        if self.check_matrix(op, "weights", weights, self.tokens)? != self.choices {
            bail!(Shape, op, "the weights {:?} must have one for each of {} choices", weights.shape(), self.choices);
        }
        let by_choice = match &self.grouping {
            Some(grouping) => rows.index_select(0, &grouping.row_of_choice)?,
            None => rows.clone(),
        };
        by_choice.reshape([self.tokens, self.choices, width])?.try_mul(weights.unsqueeze(2)?)?.sum(1)
    }

    /// Gives its width.
    fn check_matrix(&self, op: &'static str, name: &str, matrix: &Tensor, rows: usize) -> Result<usize> {
        self.row_experts.table.same_device(op, matrix)?;
        match *matrix.shape() {
            [given, width] if given == rows => Ok(width),
            _ => bail!(Shape, op, "the {name} must be a matrix of {rows} rows, but the shape is {:?}", matrix.shape()),
        }
    }
}

/// # Mixtures of experts
impl Tensor {
    /// Multiplies each row by the transpose of its expert's matrix: from `[rows, inputs]` to `[rows, outputs]`, with a
    /// weight of `[experts, outputs, inputs]`. The rows are those of [`Routing::dispatch`]; [`Routing`] has an example.
    ///
    /// One launch reads only the chosen matrices, and the host does not wait to learn which those are. Dtypes,
    /// quantised weights and epilogues are as for [`linear`](Self::linear).
    ///
    /// Two cases do wait, and then take the experts one at a time: the backward pass, and f64 beside another dtype.
    #[doc(alias("grouped_mm", "gather_mm", "mul_mat_id", "grouped_gemm"))]
    pub fn expert_linear(&self, weight: impl Into<Weight>, routing: &Routing) -> Result<Tensor> {
        let op = "expert_linear";
        let weight = weight.into();
        self.check_float(op, "input", self)?;
        self.check_float(op, "weight", &weight.placeholder())?;
        let width = routing.check_matrix(op, "input", self, routing.rows())?;
        let outputs = match *weight.shape() {
            [experts, outputs, inputs] if [experts, inputs] == [routing.experts, width] => outputs,
            _ => bail!(
                Shape,
                op,
                "the weight must be [{}, outputs, {width}] for these experts and rows, but its shape is {:?}",
                routing.experts,
                weight.shape()
            ),
        };
        let shape = [routing.rows(), outputs];
        if check_new(op, &shape, self.dtype(), self.device())? == 0 || width == 0 {
            return Ok(Tensor::zeros_unchecked(&shape, self.dtype(), self.device()));
        }
        weight.as_experts([routing.experts, outputs, width]).linear(self, &routing.row_experts)
    }
}
