//! A matrix of floats that is too large for one buffer, and so is held as several of its rows each.

use crate::primitives::join_columns;
use crate::{DType, Result, Tensor, Weight};

#[derive(Debug, Clone)]
pub(crate) struct Split {
    pub shape: [usize; 2],
    /// They have one dtype, and none is empty.
    pub parts: Vec<Tensor>,
}

impl Split {
    /// Each part, after the number of its first row.
    fn placed(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.parts.iter().scan(0, |next, part| Some((std::mem::replace(next, *next + part.shape()[0]), part)))
    }

    /// The row is in range.
    pub fn row(&self, row: usize) -> Result<Tensor> {
        let (first, part) = self.placed().take_while(|(first, _)| *first <= row).last().expect("one starts at 0");
        part.narrow(0, row - first, 1)
    }

    /// The bias has one element for each row.
    pub fn linear(&self, input: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let product = |(first, part): (usize, &Tensor)| {
            let bias = bias.map(|bias| bias.narrow(0, first, part.shape()[0])).transpose()?;
            input.linear(Weight::from(part), bias.as_ref())
        };
        join_columns(self.placed().map(product))
    }

    /// The rows at indices that are known to be in range.
    pub fn pick(&self, index: &Tensor) -> Result<Tensor> {
        let index = index.cast(DType::I64);
        let nearest =
            |first: usize, part: &Tensor| index.try_sub(first)?.clamp(0, part.shape()[0] - 1)?.embedding(part);
        self.placed().skip(1).try_fold(nearest(0, &self.parts[0])?, |earlier, (first, part)| {
            index.ge(first)?.unsqueeze(-1)?.where_cond(nearest(first, part)?, earlier)
        })
    }
}
