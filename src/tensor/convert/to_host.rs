//! Reading a tensor back to the host.

use ndarray::ArrayD;

use crate::dtype::sealed::Sealed;
use crate::dtype::with_element;
use crate::error::{Result, bail};
use crate::primitives::download;
use crate::{DType, Element, Scalar, Tensor};

/// # Reading back to the host
///
/// These methods evaluate the tensor and wait for the device.
impl Tensor {
    /// The elements in row-major order, whatever the layout. `T` must be the tensor's dtype.
    #[doc(alias = "tolist")]
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.read("to_vec")
    }

    /// The elements as an ndarray array in standard layout. `T` must be the tensor's dtype.
    #[doc(alias = "numpy")]
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(ArrayD::from_shape_vec(self.shape(), self.read("to_ndarray")?).expect("the shape is checked and matches"))
    }

    /// The elements as little-endian bytes in row-major order, as [`from_bytes`](Self::from_bytes) takes them.
    #[doc(alias = "tobytes")]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = download::<u8>(self)?;
        if self.dtype() == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(bytes)
    }

    /// The only element of a tensor, as a Rust value. Any float converts to any other. Other conversions are an error
    /// unless they keep the value exactly.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::full([1], 300, DType::I64, &Device::cpu())?;
    /// assert_eq!(x.item::<f32>()?, 300.0);
    /// assert!(x.item::<u8>().is_err());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn item<T: Element>(&self) -> Result<T> {
        if self.numel() != 1 {
            bail!(Shape, "item", "needs one element, but the shape {:?} has {}", self.shape(), self.numel());
        }
        let value = self.to_scalars()?[0];
        let converted = from_scalar::<T>(value);
        let back: Scalar = converted.into();
        let is_exact = back.to_f64() == value.to_f64() && back.to_i128() == value.to_i128();
        let is_between_floats = self.dtype().is_float() && T::DTYPE.is_float();
        if !is_exact && !is_between_floats {
            bail!(DType, "item", "{} cannot hold the {} value {value}", T::DTYPE, self.dtype());
        }
        Ok(converted)
    }

    fn read<T: Element>(&self, op: &'static str) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            bail!(DType, op, "the tensor holds {}, not {}; convert it with to_dtype", self.dtype(), T::DTYPE);
        }
        Ok(download::<T::Stored>(self)?.into_iter().map(T::from_stored).collect())
    }

    /// The elements of a tensor of any dtype. It is meant for a few elements: each takes far more room as a `Scalar`.
    pub(crate) fn to_scalars(&self) -> Result<Vec<Scalar>> {
        with_element!(self.dtype(), T => Ok(self.to_vec::<T>()?.into_iter().map(Scalar::from).collect()))
    }
}

/// The nearest `T` to a scalar that `T` can hold, and an arbitrary one otherwise.
fn from_scalar<T: Element>(value: Scalar) -> T {
    let word = match T::DTYPE {
        DType::F16 => half::f16::from_f64(value.to_f64()).to_bits().into(),
        DType::BF16 => half::bf16::from_f64(value.to_f64()).to_bits().into(),
        dtype => value.to_word(dtype),
    };
    <T as Sealed>::from_stored(bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<T>()]))
}
