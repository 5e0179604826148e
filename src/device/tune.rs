//! Which kernels a device multiplies matrices with, and measuring them on request.

use crate::backend::opencl::gemm::{self, TuneProgress, TuneReport};
use crate::error::bail;
use crate::{DType, Device, Result};

impl Device {
    /// Whether large products of this dtype run on matrix units, such as tensor cores. Converting f32 to such a dtype
    /// then makes a product several times as fast. It builds nothing.
    #[doc(alias("tensor_cores", "is_bf16_supported"))]
    pub fn has_matrix_units(&self, dtype: DType) -> bool {
        dtype.is_float() && self.supports(dtype) && self.opencl().is_some_and(|own| gemm::has_matrix_units(own, dtype))
    }

    /// Names the kernel that multiplies large matrices of this dtype here, such as `wgmma 128x256`.
    ///
    /// The kernel is built, and on a GPU checked, so the answer allows for any that fail. The name is
    /// for people: it may change between releases.
    ///
    /// ```
    /// use cltensor::{DType, Device};
    ///
    /// assert_eq!(Device::cpu().matmul_kernel(DType::F32)?, "ndarray, in blocks");
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn matmul_kernel(&self, dtype: DType) -> Result<String> {
        if dtype == DType::Bool {
            bail!(DType, "matmul_kernel", "bool matrices have no product; convert them with to_dtype");
        }
        if !self.supports(dtype) {
            bail!(Unsupported, "matmul_kernel", "{self} has no {dtype}; use f32 or another device");
        }
        match self.opencl() {
            Some(runtime) => gemm::kernel_name(runtime, dtype),
            None => Ok(if dtype.is_float() { "ndarray, in blocks" } else { "plain loops, in blocks" }.into()),
        }
    }

    /// Checks and times every configuration of the float matrix products on this device, which should be idle.
    ///
    /// It takes up to a couple of minutes, and calls `progress` before each configuration. The speeds of those that
    /// are right then take the place of the defaults, in this program and, through the cache folder, in later ones.
    /// Another kernel adds in another order, so the last bits of results may change. Nothing is tuned without this call.
    ///
    /// ```
    /// let device = cltensor::Device::cpu(); // has nothing to tune, unlike Device::best()
    /// let report = device.tune(|progress| eprintln!("{} of {}", progress.done, progress.total))?;
    /// println!("{report}");
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn tune(&self, mut progress: impl FnMut(TuneProgress<'_>)) -> Result<TuneReport> {
        self.opencl().map_or(Ok(TuneReport::default()), |runtime| gemm::tune(runtime, &mut progress))
    }
}
