//! Operations that apply to the real and the imaginary part separately: views, copies, sums and conversions.

use std::borrow::Borrow;

use super::Complex;
use crate::error::{Result, bail};
use crate::{Axes, Axis, DType, Device, Position, Slice, Tensor};

/// Each row is a method of `Tensor`, with its arguments. A generic argument is converted once, by the expression after
/// `=>`, so that both calls can use it.
macro_rules! on_both_parts {
    ($($name:ident($($argument:ident: $given:ty $(=> $kept:expr)?),*);)*) => {$(
        #[doc = concat!("[`Tensor::", stringify!($name), "`] of both parts.")]
        pub fn $name(&self, $($argument: $given),*) -> Result<Complex> {
            $($(let $argument = $kept;)?)*
            self.each_part(stringify!($name), |part| part.$name($(Clone::clone(&$argument)),*))
        }
    )*};
}

/// # Views, sums and conversions
impl Complex {
    on_both_parts! {
        reshape(shape: impl AsRef<[usize]> => shape.as_ref());
        expand(shape: impl AsRef<[usize]> => shape.as_ref());
        squeeze(axis: impl Into<Axis> => axis.into());
        unsqueeze(axis: impl Into<Axis> => axis.into());
        flip(axis: impl Into<Axis> => axis.into());
        transpose(a: impl Into<Axis> => a.into(), b: impl Into<Axis> => b.into());
        permute(order: impl Into<Axes> => order.into());
        narrow(axis: impl Into<Axis> => axis.into(), start: usize, len: usize);
        select(axis: impl Into<Axis> => axis.into(), index: impl Into<Position> => index.into());
        slice(slice: impl AsRef<[Slice]> => slice.as_ref());
        diagonal(offset: isize);
        roll(shift: isize, axis: impl Into<Axis> => axis.into());
        index_select(axis: impl Into<Axis> => axis.into(), index: &Tensor);
        sum(axes: impl Into<Axes> => axes.into());
        mean(axes: impl Into<Axes> => axes.into());
        cumsum(axis: impl Into<Axis> => axis.into());
        to_device(device: &Device);
    }

    /// Applies a real linear function to both parts: any other view or copy, padding with zeros, or a real filter.
    ///
    /// ```
    /// use cltensor::{Complex, DType, Device, Tensor};
    ///
    /// let z = Complex::from(Tensor::ones([2], DType::F32, &Device::cpu())?) * (1.0, -2.0);
    /// assert_eq!(z.map_parts(|part| part.pad(0, 0, 1, 0))?.to_string(), "[1.-2.j 1.-2.j 0.+0.j]");
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn map_parts(&self, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Complex> {
        self.each_part("map_parts", function)?.checked("map_parts")
    }

    /// [`Tensor::t`] of both parts. It does not conjugate.
    pub fn t(&self) -> Result<Complex> {
        self.each_part("t", |part| Ok(part.t()))
    }

    /// The conjugate transpose of the last two axes.
    #[doc(alias = "mH")]
    pub fn adjoint(&self) -> Result<Complex> {
        let z = self.checked("adjoint")?;
        if z.ndim() < 2 {
            bail!(Shape, "adjoint", "needs a matrix or a batch of them, but the shape is {:?}", z.shape());
        }
        z.transpose(-2, -1)?.conj()
    }

    /// [`Tensor::flatten`] of both parts.
    pub fn flatten(&self) -> Result<Complex> {
        self.each_part("flatten", |part| Ok(part.flatten()))
    }

    /// [`Tensor::cat`] of both parts.
    pub fn cat(pieces: &[impl Borrow<Complex>], axis: impl Into<Axis>) -> Result<Complex> {
        let axis = axis.into();
        let [re, im] = parts_of("cat", pieces)?;
        Ok(Complex { re: Tensor::cat(&re, axis)?, im: Tensor::cat(&im, axis)? })
    }

    /// [`Tensor::stack`] of both parts.
    pub fn stack(pieces: &[impl Borrow<Complex>], axis: impl Into<Axis>) -> Result<Complex> {
        let axis = axis.into();
        let [re, im] = parts_of("stack", pieces)?;
        Ok(Complex { re: Tensor::stack(&re, axis)?, im: Tensor::stack(&im, axis)? })
    }

    /// Views a last axis of size 2 as the real and the imaginary part: PyTorch's `view_as_complex`.
    #[doc(alias = "view_as_complex")]
    pub fn from_pairs(pairs: &Tensor) -> Result<Complex> {
        if pairs.shape().last() != Some(&2) {
            bail!(Shape, "from_pairs", "needs a last axis of size 2, but the shape is {:?}", pairs.shape());
        }
        Complex::new(pairs.select(-1, 0)?, pairs.select(-1, 1)?)
    }

    /// Copies the two parts into a new last axis, as most libraries lay them out: PyTorch's `view_as_real`.
    #[doc(alias = "view_as_real")]
    pub fn to_pairs(&self) -> Result<Tensor> {
        let Complex { re, im } = self.checked("to_pairs")?;
        Tensor::stack(&[re, im], -1)
    }

    /// These numbers with parts of another float dtype.
    pub fn to_dtype(&self, dtype: DType) -> Result<Complex> {
        if !dtype.is_float() {
            bail!(DType, "to_dtype", "the parts of complex numbers are floats, not {dtype}; convert re or im alone");
        }
        self.each_part("to_dtype", |part| part.to_dtype(dtype))
    }

    /// The same numbers, through which no gradient flows.
    pub fn detach(&self) -> Complex {
        Complex { re: self.re.detach(), im: self.im.detach() }
    }

    /// Runs the pending work of both parts, in one kernel where it can.
    pub fn eval(&self) -> Result<()> {
        crate::eval([&self.re, &self.im])
    }

    /// The size of each axis of the real parts.
    pub fn shape(&self) -> &[usize] {
        self.re.shape()
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.re.ndim()
    }

    /// The number of complex elements.
    pub fn numel(&self) -> usize {
        self.re.numel()
    }

    /// The dtype of the parts: f32 for NumPy's `complex64`.
    pub fn dtype(&self) -> DType {
        self.re.dtype()
    }

    /// The device of the parts.
    pub fn device(&self) -> &Device {
        self.re.device()
    }

    pub(crate) fn each_part(&self, op: &'static str, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Complex> {
        let Complex { re, im } = self.checked(op)?;
        Ok(Complex { re: function(&re)?, im: function(&im)? })
    }

    pub(crate) fn cast(&self, dtype: DType) -> Complex {
        Complex { re: self.re.cast(dtype), im: self.im.cast(dtype) }
    }
}

fn parts_of(op: &'static str, pieces: &[impl Borrow<Complex>]) -> Result<[Vec<Tensor>; 2]> {
    let parts = pieces.iter().map(|piece| piece.borrow().checked(op).map(|Complex { re, im }| (re, im)));
    parts.collect::<Result<(Vec<_>, Vec<_>)>>().map(Into::into)
}
