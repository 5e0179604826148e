//! Lends a tensor's memory to other OpenCL code.

use std::ffi::c_void;

use crate::backend::opencl::Runtime;
use crate::error::bail;
use crate::{Result, Tensor};

/// # The OpenCL buffer
impl Tensor {
    /// Makes the tensor contiguous and unshared, and gives its `cl_mem`, valid until the tensor is next used.
    ///
    /// The elements start at the first byte, and the buffer may be longer than they are. Commands on
    /// [`Device::raw_queue`](crate::Device::raw_queue) run in order with the crate's own, so they need no waiting.
    /// The handle is borrowed: do not release it. An empty tensor has none, nor has one on `Device::cpu()`.
    ///
    /// ```
    /// use cltensor::{Device, Tensor};
    /// use opencl3::command_queue::enqueue_write_buffer;
    /// use opencl3::{event::release_event, types::CL_BLOCKING};
    ///
    /// # let Ok(device) = Device::open("opencl") else { return Ok(()) };
    /// let mut x = Tensor::from_slice(&[1u8, 2, 3], [3], &device)?;
    /// let queue = device.raw_queue().unwrap();
    /// let buffer = x.raw_buffer()?;
    /// let byte = std::ptr::from_ref(&9u8).cast();
    /// // SAFETY: both handles are alive, and the write is blocking and inside the tensor.
    /// let written = unsafe { enqueue_write_buffer(queue, buffer, CL_BLOCKING, 1, 1, byte, 0, std::ptr::null()) };
    /// // SAFETY: the event is ours.
    /// unsafe { release_event(written.unwrap()).unwrap() };
    /// assert_eq!(x.to_vec::<u8>()?, [1, 9, 3]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("data_ptr", "untyped_storage", "storage"))]
    pub fn raw_buffer(&mut self) -> Result<*mut c_void> {
        super::runtime("raw_buffer", self.device())?.check_alive()?;
        if self.numel() == 0 {
            bail!(InvalidArgument, "raw_buffer", "a tensor of shape {:?} is empty, so it has no buffer", self.shape());
        }
        super::refuse_if_tracked("raw_buffer", self)?;
        self.make_unique()?;
        Ok(Runtime::raw_buffer(self.stored()?.buffer))
    }
}
