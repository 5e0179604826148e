//! The handle to a tensor: a view of a node, on a device.
//!
//! A handle also carries `marks` for training. Two of them have a file each: `lineage` lets an optimiser know its own
//! parameters, and `running_state` brings a batch norm's statistics from a copy of a model to the model itself.

mod lineage;
mod marks;
mod running_state;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub(crate) use lineage::Lineage;
pub(super) use marks::InheritedMarks;
use marks::Marks;
pub(crate) use marks::Role;
pub(crate) use running_state::{StateUpdate, WatchedState};

use crate::autograd::Track;
use crate::backend::Backend;
use crate::buffer::Buffer;
use crate::graph::View;
use crate::layout::Layout;
use crate::{DType, Device};

/// An array of up to 16 axes on a device.
///
/// A tensor is a value: `clone` and views are cheap and share storage, and writing to one handle never changes another.
/// Elementwise operations are lazy. They are fused into one kernel, which runs when something reads the result.
///
/// ```
/// use cltensor::{Device, Tensor, s};
///
/// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
/// let mut y = (&x * 2.0 + 1.0).t();
/// y.assign(s![0], 0.0)?;
/// assert_eq!(y.to_vec::<f32>()?, [0.0, 0.0, 5.0, 9.0]);
/// assert_eq!(x.sum(..)?.item::<f32>()?, 10.0);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("ndarray", "Array", "ClTensor"))]
#[must_use]
pub struct Tensor {
    pub(super) view: View,
    pub(super) device: Device,
    pub(super) track: Track<Tensor>,
    pub(crate) marks: Marks,
    /// The buffer that [`Tensor::stored`] has given to a plan. Another thread may rearrange the node meanwhile.
    pub(super) pinned: OnceLock<Arc<Buffer>>,
}

// Inlined, this would be repeated at thousands of calls, and lengthen every build.
impl Clone for Tensor {
    #[inline(never)]
    fn clone(&self) -> Tensor {
        Tensor {
            view: self.view.clone(),
            device: self.device.clone(),
            track: self.track.clone(),
            marks: self.marks.clone(),
            pinned: OnceLock::new(),
        }
    }
}

// For the same reasons as `Device`.
impl std::panic::UnwindSafe for Tensor {}
impl std::panic::RefUnwindSafe for Tensor {}

/// # Shape, dtype and device
impl Tensor {
    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.view.layout.shape
    }

    /// The number of axes.
    #[doc(alias("dim", "rank"))]
    pub fn ndim(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    #[doc(alias("nelement", "nElement"))]
    pub fn numel(&self) -> usize {
        self.view.layout.numel()
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.view.node.dtype
    }

    /// The device that holds the elements.
    #[doc(alias = "getDevice")]
    pub fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        self.device.backend()
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.view.layout
    }

    /// The result is on no tape until the caller attaches a VJP.
    pub(super) fn from_view(view: View, device: &Device) -> Tensor {
        Tensor {
            view,
            device: device.clone(),
            track: Track::default(),
            marks: Marks::default(),
            pinned: OnceLock::new(),
        }
    }
}

/// Describes the tensor without evaluating it. `Display` shows the elements.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}, {}, {})", self.shape(), self.dtype(), self.device)
    }
}
