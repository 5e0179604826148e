//! Tensors made from data on the host.

use ndarray::{ArrayRef, Dimension};

use crate::error::{Error, Result, bail};
use crate::primitives::upload;
use crate::tensor::check::check_new;
use crate::{DType, Device, Element, Tensor};

/// # Creation from host data
impl Tensor {
    /// A tensor of `data`, which is in row-major order.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![1, 2, 3, 4, 5, 6], [2, 3], &Device::cpu())?;
    /// assert_eq!(x.t().to_vec::<i32>()?, [1, 4, 2, 5, 3, 6]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("tensor", "array", "asarray", "as_tensor"))]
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
    #[doc(alias = "frombuffer")]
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
    #[doc(alias = "from_numpy")]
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
}
