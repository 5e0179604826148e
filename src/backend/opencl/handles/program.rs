//! Programs, and the kernels in them.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex};

use super::arguments::HeldArguments;
use super::{Answer, Arg, Context, Failure, Memory, Outcome, Owned, enumerate, fixed};
use crate::backend::opencl::loader::Raw;
use crate::backend::opencl::names::*;
use crate::sync::lock;

pub(in crate::backend::opencl) struct ProgramHandle {
    handle: Owned,
    context: Arc<Context>,
}

impl ProgramHandle {
    pub fn from_source(context: &Arc<Context>, text: &str) -> Outcome<ProgramHandle> {
        // A length of zero means "up to the terminator", and some drivers look for one whatever the length.
        let terminated = [text.as_bytes(), b"\0"].concat();
        let api = context.api;
        let start = terminated.as_ptr().cast();
        // SAFETY: one string is passed, which is terminated and holds at least the stated length. It is copied.
        let raw = unsafe { create!(api, clCreateProgramWithSource(context.handle.raw, 1, &start, &text.len())) }?;
        Ok(ProgramHandle { handle: Owned { raw, release: api.clReleaseProgram }, context: Arc::clone(context) })
    }

    /// Drivers do not check binaries well: this one must have come, whole, from the same driver.
    pub fn from_binary(context: &Arc<Context>, binary: &[u8]) -> Outcome<ProgramHandle> {
        // NVIDIA's binaries are text.
        let terminated = [binary, b"\0"].concat();
        let api = context.api;
        let device = context.device.raw;
        let start = terminated.as_ptr();
        // SAFETY: each list has one entry, and the binary holds at least the stated length. It is copied.
        let raw = unsafe {
            create!(api, clCreateProgramWithBinary(context.handle.raw, 1, &device, &binary.len(), &start, null_mut()))
        }?;
        Ok(ProgramHandle { handle: Owned { raw, release: api.clReleaseProgram }, context: Arc::clone(context) })
    }

    pub fn build(&self, options: &CStr) -> Outcome {
        let Context { api, device, .. } = *self.context;
        // SAFETY: the list holds the context's one device. With no callback, the build ends before the call does.
        unsafe { call!(api, clBuildProgram(self.handle.raw, 1, &device.raw, options.as_ptr(), null(), null())) }
    }

    pub fn log(&self) -> Outcome<Answer> {
        let Context { api, device, .. } = *self.context;
        // SAFETY: the program is alive, and `Answer::to` passes space for `size` bytes.
        Answer::to(|size, space, used| unsafe {
            call!(api, clGetProgramBuildInfo(self.handle.raw, device.raw, CL_PROGRAM_BUILD_LOG, size, space, used))
        })
    }

    pub fn binary(&self) -> Outcome<Vec<u8>> {
        let api = self.context.api;
        let raw = self.handle.raw;
        let word = size_of::<usize>();
        let mut size = 0usize;
        // SAFETY: the program has one device, so the answer is one `size_t`.
        unsafe {
            call!(api, clGetProgramInfo(raw, CL_PROGRAM_BINARY_SIZES, word, (&raw mut size).cast(), null_mut()))
        }?;
        if size == 0 {
            return Err(Failure { call: "clGetProgramInfo", code: CL_INVALID_BINARY });
        }
        let mut binary = vec![0u8; size];
        let mut start = binary.as_mut_ptr();
        // SAFETY: the argument is a list of one pointer, to as many bytes as the driver has just asked for.
        unsafe { call!(api, clGetProgramInfo(raw, CL_PROGRAM_BINARIES, word, (&raw mut start).cast(), null_mut())) }?;
        Ok(binary)
    }

    pub fn kernels(self: &Arc<Self>) -> Outcome<Vec<KernelHandle>> {
        let api = self.context.api;
        let raw = self.handle.raw;
        // SAFETY: the program is alive, and `enumerate` passes space for `capacity` handles.
        let kernels = enumerate(|capacity, space, count| unsafe {
            call!(api, clCreateKernelsInProgram(raw, capacity, space, count))
        })?;
        let own = |raw| {
            let handle = Owned { raw, release: api.clReleaseKernel };
            let object = KernelObject { handle, arguments: HeldArguments::default() };
            KernelHandle { object: Mutex::new(object), program: Arc::clone(self) }
        };
        Ok(kernels.into_iter().map(own).collect())
    }
}

struct KernelObject {
    handle: Owned,
    arguments: HeldArguments,
}

pub(in crate::backend::opencl) struct KernelHandle {
    /// A kernel object holds its arguments, so one thread must have it from the first argument to the enqueue.
    object: Mutex<KernelObject>,
    program: Arc<ProgramHandle>,
}

impl KernelHandle {
    pub fn query(&self, what: u32) -> Outcome<Answer> {
        let api = self.program.context.api;
        let kernel = &lock(&self.object).handle;
        // SAFETY: the kernel is alive, and `Answer::to` passes space for `size` bytes.
        Answer::to(|size, space, used| unsafe { call!(api, clGetKernelInfo(kernel.raw, what, size, space, used)) })
    }

    /// The most work-items in a group of any dimensions.
    pub fn group_limit(&self) -> Outcome<usize> {
        self.query_group(CL_KERNEL_WORK_GROUP_SIZE)
    }

    pub fn preferred_multiple(&self) -> Outcome<usize> {
        self.query_group(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE)
    }

    /// From `reqd_work_group_size`, or zeros.
    pub fn required_group(&self) -> Outcome<[usize; 3]> {
        self.query_group(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)
    }

    pub fn local_bytes(&self) -> Outcome<u64> {
        self.query_group(CL_KERNEL_LOCAL_MEM_SIZE)
    }

    fn query_group<T: bytemuck::Pod>(&self, what: u32) -> Outcome<T> {
        let Context { api, device, .. } = &*self.program.context;
        let kernel = &lock(&self.object).handle;
        // SAFETY: the kernel is alive and was built for this device, and `fixed` passes space for `size` bytes.
        fixed(|size, space| unsafe {
            call!(api, clGetKernelWorkGroupInfo(kernel.raw, device.raw, what, size, space, null_mut()))
        })
    }

    pub fn query_argument(&self, index: u32, what: u32) -> Outcome<Answer> {
        let api = self.program.context.api;
        let kernel = &lock(&self.object).handle;
        // SAFETY: as in `query`. The driver checks the index.
        Answer::to(|size, space, used| unsafe {
            call!(api, clGetKernelArgInfo(kernel.raw, index, what, size, space, used))
        })
    }

    /// Sets the arguments that differ from those of the last launch, and has `enqueue` launch the kernel with them.
    pub(super) fn with_arguments(&self, args: &[Arg<'_>], enqueue: impl FnOnce(Raw) -> Outcome) -> Outcome {
        let api = self.program.context.api;
        let mut kernel = lock(&self.object);
        let raw = kernel.handle.raw;
        let set = |index, arg| {
            let (size, value) = match arg {
                Arg::Buffer(buffer) => (size_of::<usize>(), (&raw const buffer.block::<Memory>().handle.raw).cast()),
                Arg::Value(bytes) => (bytes.len(), bytes.as_ptr().cast()),
                Arg::Local(bytes) => (bytes, null()),
            };
            // SAFETY: `value` is null or holds `size` bytes, which are copied, and the lock is held. No value is
            // taken for a handle: the crate's kernels match their callers, and users' arguments are checked.
            unsafe { call!(api, clSetKernelArg(raw, index, size, value)) }
        };
        let outcome = kernel.arguments.update(args, set).and_then(|()| enqueue(raw));
        // OpenCL does not say what a kernel holds after a failure.
        outcome.inspect_err(|_| kernel.arguments.forget())
    }
}
