//! SwiGLU, alone or as a mixture of experts.

use cltensor::{Order, Result, Routing, Tensor, Weight};

use super::{MakeWeight, Sizes, floats};

pub struct FeedForward {
    gate: Weight,
    up: Weight,
    down: Weight,
    /// Its weight, and how many experts it picks.
    router: Option<(Tensor, usize)>,
}

impl FeedForward {
    pub fn new(Sizes { width, hidden, experts, .. }: Sizes, make_weight: MakeWeight<'_>) -> Result<FeedForward> {
        let mut weight = |rows, columns| match experts {
            Some([count, _]) => make_weight(&[count, rows, columns]),
            None => make_weight(&[rows, columns]),
        };
        let gate = weight(hidden, width)?;
        let router = experts.map(|[count, top_k]| floats(&[count, width], 0.02, gate.device()).map(|it| (it, top_k)));
        Ok(FeedForward { router: router.transpose()?, gate, up: weight(hidden, width)?, down: weight(width, hidden)? })
    }

    pub fn bytes(&self) -> usize {
        let all = self.gate.bytes() + self.up.bytes() + self.down.bytes();
        self.router.as_ref().map_or(all, |(_, top_k)| all / self.gate.shape()[0] * top_k)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let Some((router, top_k)) = &self.router else {
            let hidden = x.linear(&self.gate, None)?.silu() * x.linear(&self.up, None)?;
            return hidden.linear(&self.down, None);
        };
        let (scores, chosen) = x.to_dtype(router.dtype())?.linear(router, None)?.topk(*top_k, 1, Order::Descending)?;
        let routing = Routing::new(&chosen, router.size(0)?)?;
        let rows = routing.dispatch(x)?;
        let hidden = rows.expert_linear(&self.gate, &routing)?.silu() * rows.expert_linear(&self.up, &routing)?;
        routing.combine(&hidden.expert_linear(&self.down, &routing)?, &scores.softmax(1)?.to_dtype(x.dtype())?)
    }
}
