//! Data in and out: vectors, bytes, ndarray, and other devices.

use ndarray::{ArrayD, ArrayRef, Dimension};

use super::Tensor;
use super::check::check_new;
use crate::dtype::sealed::Sealed;
use crate::dtype::with_element;
use crate::error::{Error, Result, bail};
use crate::primitives::{download, transfer, upload};
use crate::{DType, Device, Element, Scalar};

impl Tensor {
    /// A tensor of `data`, which is in row-major order.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.t().to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn from_vec<T: Element>(data: Vec<T>, shape: impl AsRef<[usize]>, device: &Device) -> Result<Tensor> {
        Tensor::upload("from_vec", bytemuck::cast_slice(&data), shape.as_ref(), T::DTYPE, device)
    }

    /// Like [`from_vec`](Self::from_vec), from borrowed data.
    pub fn from_slice<T: Element>(data: &[T], shape: impl AsRef<[usize]>, device: &Device) -> Result<Tensor> {
        Tensor::upload("from_slice", bytemuck::cast_slice(data), shape.as_ref(), T::DTYPE, device)
    }

    /// A tensor of little-endian elements in row-major order. The bytes need no alignment.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor};
    /// let x = Tensor::from_bytes(&[1, 0, 0, 1], [2], DType::U16, &Device::cpu())?;
    /// assert_eq!(x.to_vec::<u16>()?, [1, 256]);
    /// assert_eq!(x.to_bytes()?, [1, 0, 0, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn from_bytes(
        little_endian: &[u8],
        shape: impl AsRef<[usize]>,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let shape = shape.as_ref();
        let given = little_endian.len();
        let needed = check_new("from_bytes", shape, dtype, device)? * dtype.size();
        if given != needed {
            bail!(Shape, "from_bytes", "the shape {shape:?} of {dtype} needs {needed} bytes, but {given} were given");
        }
        Tensor::upload("from_bytes", little_endian, shape, dtype, device)
    }

    /// A tensor of an ndarray array or view, whatever its layout.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// use cltensor::ndarray::array;
    ///
    /// let a = array![[1.0f32, 2.0], [3.0, 4.0]];
    /// let x = Tensor::from_ndarray(&a.t(), &Device::cpu())?;
    /// assert_eq!(x.to_ndarray::<f32>()?, a.t().into_dyn());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn from_ndarray<T: Element, D: Dimension>(array: &ArrayRef<T, D>, device: &Device) -> Result<Tensor> {
        let count = check_new("from_ndarray", array.shape(), T::DTYPE, device)?;
        let send =
            |data: &[T]| Tensor::upload("from_ndarray", bytemuck::cast_slice(data), array.shape(), T::DTYPE, device);
        if let Some(data) = array.as_slice() {
            return send(data);
        }
        let mut data = Vec::new();
        data.try_reserve_exact(count).map_err(|_| Error::host_is_full::<T>(count))?;
        array.iter().for_each(|&element| data.push(element));
        send(&data)
    }

    fn upload(op: &'static str, bytes: &[u8], shape: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
        let needed = check_new(op, shape, dtype, device)?;
        let given = bytes.len() / dtype.size();
        if given != needed {
            bail!(Shape, op, "the shape {shape:?} needs {needed} elements, but {given} were given");
        }
        upload(bytes, shape, dtype, device)
    }

    /// The elements in row-major order, whatever the layout. `T` must be the tensor's dtype.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        self.read("to_vec")
    }

    /// The elements as an ndarray array in standard layout. `T` must be the tensor's dtype.
    pub fn to_ndarray<T: Element>(&self) -> Result<ArrayD<T>> {
        Ok(ArrayD::from_shape_vec(self.shape(), self.read("to_ndarray")?).expect("the shape is checked and matches"))
    }

    /// The elements as little-endian bytes in row-major order, as [`from_bytes`](Self::from_bytes) takes them.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = download::<u8>(self)?;
        if self.dtype() == DType::Bool {
            bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(bytes)
    }

    fn read<T: Element>(&self, op: &'static str) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype() {
            bail!(DType, op, "the tensor holds {}, not {}; convert it with to_dtype", self.dtype(), T::DTYPE);
        }
        Ok(download::<T::Stored>(self)?.into_iter().map(T::from_stored).collect())
    }

    /// The element of a tensor that has exactly one. It converts between floats freely, and otherwise only where the
    /// value is kept.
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
        let kept = back.to_f64() == value.to_f64() && back.to_i128() == value.to_i128();
        if !(kept || self.dtype().is_float() && T::DTYPE.is_float()) {
            bail!(DType, "item", "{} cannot hold the {} value {value}", T::DTYPE, self.dtype());
        }
        Ok(converted)
    }

    /// The elements of any dtype, for code that looks at a few.
    pub(crate) fn to_scalars(&self) -> Result<Vec<Scalar>> {
        with_element!(self.dtype(), T => Ok(self.to_vec::<T>()?.into_iter().map(Scalar::from).collect()))
    }

    /// This tensor on another device, by way of host memory.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1u8, 2], [2], &Device::best()?)?;
    /// assert_eq!(x.to_device(&Device::cpu())?.device(), &Device::cpu());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn to_device(&self, device: &Device) -> Result<Tensor> {
        if self.device() == device {
            return Ok(self.clone());
        }
        check_new("to_device", self.shape(), self.dtype(), device)?;
        Ok(self.marked_copy(transfer(self, device)?))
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
