//! A size, stride or padding for each spatial axis.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};
use crate::layout::Shape;

/// One number for every spatial axis, or an array, slice or `Vec` with one for each.
///
/// ```
/// use cltensor::Conv;
///
/// let options = Conv::default().stride(2).padding([1, 0]);
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Extent(SmallVec<[usize; 3]>);

impl From<usize> for Extent {
    fn from(number: usize) -> Extent {
        Extent(smallvec![number])
    }
}

impl<const N: usize> From<[usize; N]> for Extent {
    fn from(numbers: [usize; N]) -> Extent {
        numbers[..].into()
    }
}

impl From<&[usize]> for Extent {
    fn from(numbers: &[usize]) -> Extent {
        Extent(numbers.into())
    }
}

impl From<Vec<usize>> for Extent {
    fn from(numbers: Vec<usize>) -> Extent {
        numbers[..].into()
    }
}

impl Extent {
    /// One number for each of `axes` spatial axes. Refuses any below `minimum`.
    pub(crate) fn per_axis(&self, op: &'static str, name: &str, axes: usize, minimum: usize) -> Result<Shape> {
        let numbers = match self.0[..] {
            [number] => smallvec![number; axes],
            ref numbers if numbers.len() == axes => Shape::from_slice(numbers),
            _ => bail!(InvalidArgument, op, "the {name} {:?} needs one number, or one for each of {axes} axes", self.0),
        };
        if numbers.iter().any(|&number| number < minimum) {
            bail!(InvalidArgument, op, "the {name} must be at least {minimum}, not {numbers:?}");
        }
        Ok(numbers)
    }
}
