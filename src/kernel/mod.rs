//! A user's own OpenCL C, over tensors.

mod check;
mod raw;

use std::fmt;
use std::sync::Arc;

use crate::backend::Backend;
use crate::backend::opencl::{Arg, Runtime, UserProgram};
use crate::error::bail;
use crate::{DType, Device, Element, Error, Result, Tensor};

/// A kernel in OpenCL C 1.2, built for one device. It is cheap to clone, and threads may share it.
///
/// ```
/// use cltensor::{Device, Kernel, Tensor};
///
/// # let Ok(device) = Device::open("opencl") else { return Ok(()) };
/// let source = "kernel void axpy(float a, global const float* x, global float* y) {
///     const size_t i = get_global_id(0);
///     y[i] += a * x[i];
/// }";
/// let axpy = Kernel::build(source, "axpy", &device)?;
/// let x = Tensor::from_slice(&[1.0f32, 2.0, 3.0], [3], &device)?;
/// let mut y = Tensor::from_slice(&[10.0f32, 20.0, 30.0], [3], &device)?;
/// // SAFETY: there is one work-item for each element, and only `y` is written.
/// unsafe { axpy.args().scalar(2.0f32).input(&x).output(&mut y).launch(&[3], None)? };
/// assert_eq!(y.to_vec::<f32>()?, [12.0, 24.0, 36.0]);
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias("ClKernel", "Program"))]
#[derive(Clone)]
pub struct Kernel {
    program: Arc<UserProgram>,
    name: Arc<str>,
    max_group_size: usize,
    device: Device,
}

// A panic leaves no shared state half changed, as for `Device`.
impl std::panic::UnwindSafe for Kernel {}
impl std::panic::RefUnwindSafe for Kernel {}

/// The arguments of one launch of a [`Kernel`], in the order of its parameters.
#[derive(Debug)]
#[must_use = "nothing runs until `launch` is called"]
pub struct Launch<'a> {
    kernel: &'a Kernel,
    arguments: Vec<Argument<'a>>,
}

#[derive(Debug)]
enum Argument<'a> {
    Input(&'a Tensor),
    Output(&'a mut Tensor),
    /// The value is in the first bytes.
    Scalar(DType, [u8; 8]),
    Local(usize),
}

impl Argument<'_> {
    fn tensor(&self) -> Option<&Tensor> {
        match self {
            Argument::Input(tensor) => Some(tensor),
            Argument::Output(tensor) => Some(tensor),
            Argument::Scalar(..) | Argument::Local(_) => None,
        }
    }
}

fn runtime<'a>(op: &'static str, device: &'a Device) -> Result<&'a Runtime> {
    let Some(runtime) = device.opencl() else {
        bail!(Unsupported, op, "{device} is not an OpenCL device; use Device::open(\"opencl\")");
    };
    Ok(runtime)
}

fn check_tensors(arguments: &[Argument<'_>], device: &Device) -> Result<()> {
    let mut tensors = arguments.iter().filter_map(Argument::tensor);
    if let Some(other) = tensors.clone().find(|tensor| tensor.device() != device) {
        let left = device.to_string();
        let right = other.device().to_string();
        return Err(Error::DeviceMismatch { op: check::OP, left, right });
    }
    tensors.try_for_each(|tensor| refuse_if_tracked(check::OP, tensor))
}

fn refuse_if_tracked(op: &'static str, tensor: &Tensor) -> Result<()> {
    if tensor.is_tracked() {
        bail!(Unsupported, op, "the gradient of {tensor:?} would be lost; give it one with custom_grad, or use detach");
    }
    Ok(())
}

impl Kernel {
    /// Compiles `source`, and picks its kernel called `name`. A build error carries the driver's log.
    ///
    /// The plain-Rust backend cannot run OpenCL C, and gives an error.
    pub fn build(source: &str, name: &str, device: &Device) -> Result<Kernel> {
        let program = Arc::new(runtime("Kernel::build", device)?.build_user_program(source, name)?);
        let (kernel, _) = program.kernel(name)?;
        let max_group_size = kernel.max_group_size();
        Ok(Kernel { program, name: name.into(), max_group_size, device: device.clone() })
    }

    /// The largest one-dimensional work-group that this kernel allows. It can be below the device's limit.
    pub fn max_group_size(&self) -> usize {
        self.max_group_size
    }

    /// Starts the argument list of a launch.
    pub fn args(&self) -> Launch<'_> {
        Launch { kernel: self, arguments: Vec::new() }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} on {})", self.name, self.device)
    }
}

impl<'a> Launch<'a> {
    /// A tensor to read. It arrives as one `global` pointer to its elements in row-major order, whatever its layout.
    pub fn input(self, tensor: &'a Tensor) -> Self {
        self.with(Argument::Input(tensor))
    }

    /// A tensor to write, which arrives as an input does, with its old contents. No other tensor sees the write.
    pub fn output(self, tensor: &'a mut Tensor) -> Self {
        self.with(Argument::Output(tensor))
    }

    /// A number of the parameter's own size and kind: `1.0f32` for a `float`. A `bool` is a `uchar`.
    pub fn scalar<T: Element>(self, value: T) -> Self {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        self.with(Argument::Scalar(T::DTYPE, bytes))
    }

    /// Local memory for a `local` pointer: room for `count` elements of `T` in each work-group.
    pub fn local<T: Element>(self, count: usize) -> Self {
        self.with(Argument::Local(count.saturating_mul(size_of::<T>())))
    }

    fn with(mut self, argument: Argument<'a>) -> Self {
        self.arguments.push(argument);
        self
    }

    /// Starts the kernel on exactly `global` work-items, in one to three dimensions, without waiting for it.
    ///
    /// `local` is the work-group's size, which must divide `global`. `None` picks one that does, so a global size
    /// that is a multiple of 64 runs best. With no work-items, nothing runs. After an error the outputs are unchanged.
    ///
    /// # Safety
    /// The kernel must stay inside its buffers and write only to outputs. The arguments must suit its parameters,
    /// which is checked wherever the driver describes them.
    #[allow(unsafe_code)]
    pub unsafe fn launch(self, global: &[usize], local: Option<&[usize]>) -> Result<()> {
        let Launch { kernel: Kernel { program, name, device, .. }, mut arguments } = self;
        let runtime = runtime(check::OP, device)?;
        let (kernel, signature) = program.kernel(name)?;
        check_tensors(&arguments, device)?;
        check::arguments(name, signature, &arguments, device.info())?;
        let local = check::work_group(name, signature, global, local, device.info())?;
        if global.contains(&0) {
            return Ok(());
        }

        // The kernel sees no strides. So each tensor is made contiguous, and an output unshared too.
        let mut dense = Vec::new();
        for argument in &mut arguments {
            dense.push(match argument {
                Argument::Input(tensor) => Some(tensor.dense()?),
                Argument::Output(tensor) => {
                    tensor.make_unique()?;
                    None
                }
                Argument::Scalar(..) | Argument::Local(_) => None,
            });
        }
        let tensors = || arguments.iter().filter_map(Argument::tensor);
        // An empty tensor has no buffer, and not every driver accepts a null one.
        let has_empty_tensor = tensors().any(|tensor| tensor.numel() == 0);
        let placeholder = if has_empty_tensor { Some(runtime.allocate(1)?) } else { None };
        let mut args = Vec::new();
        for (argument, dense) in arguments.iter().zip(&dense) {
            let buffer = |tensor| match &placeholder {
                Some(placeholder) if Tensor::numel(tensor) == 0 => Ok(placeholder),
                _ => Tensor::stored(tensor).map(|stored| stored.buffer),
            };
            args.push(match argument {
                Argument::Input(tensor) => Arg::Buffer(buffer(dense.as_ref().unwrap_or(tensor))?),
                Argument::Output(tensor) => Arg::Buffer(buffer(tensor)?),
                Argument::Scalar(dtype, bytes) => Arg::Value(&bytes[..dtype.size()]),
                // OpenCL refuses a size of zero.
                Argument::Local(bytes) => Arg::Local(*bytes.max(&1)),
            });
        }
        let bytes = tensors().map(|tensor| (tensor.numel() * tensor.dtype().size()) as u64).sum();
        runtime.launch_user_kernel(kernel, &args, global, &local, bytes)
    }
}
