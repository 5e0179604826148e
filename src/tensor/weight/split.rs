//! A matrix of floats that is too large for one buffer, held as parts of consecutive rows.

use crate::primitives::cat_columns;
use crate::{DType, Result, Tensor, Weight};

#[derive(Debug, Clone)]
pub(crate) struct Split {
    pub shape: [usize; 2],
    /// They have one dtype, and none is empty.
    pub parts: Vec<Tensor>,
}

impl Split {
    /// Each part, with the index of its first row in the whole matrix.
    fn parts_with_first_rows(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.parts.iter().scan(0, |next, part| Some((std::mem::replace(next, *next + part.shape()[0]), part)))
    }

    /// One row, which is in range, as `[1, columns]`.
    pub fn row(&self, row: usize) -> Result<Tensor> {
        let (first, part) =
            self.parts_with_first_rows().take_while(|(first, _)| *first <= row).last().expect("one starts at 0");
        part.narrow(0, row - first, 1)
    }

    /// `input @ self.T + bias`. The bias has one element for each row.
    pub fn linear(&self, input: &Tensor, bias: Option<&Tensor>) -> Result<Tensor> {
        let product = |(first, part): (usize, &Tensor)| {
            let bias = bias.map(|bias| bias.narrow(0, first, part.shape()[0])).transpose()?;
            input.linear(Weight::from(part), bias.as_ref())
        };
        cat_columns(self.parts_with_first_rows().map(product))
    }

    /// The rows at indices that are known to be in range.
    pub fn pick(&self, index: &Tensor) -> Result<Tensor> {
        let index = index.cast(DType::I64);
        let nearest =
            |first: usize, part: &Tensor| index.try_sub(first)?.clamp(0, part.shape()[0] - 1)?.embedding(part);
        self.parts_with_first_rows().skip(1).try_fold(nearest(0, &self.parts[0])?, |earlier, (first, part)| {
            index.ge(first)?.unsqueeze(-1)?.where_cond(nearest(first, part)?, earlier)
        })
    }
}
