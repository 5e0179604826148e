//! Programs that users wrote: built so that their parameters can be asked about, and launched in any dimensions.

use std::sync::Arc;

use super::{Cost, Kernel, Program, Runtime, exit};
use crate::Result;
use crate::backend::Work;
use crate::backend::opencl::handles::{Arg, Range};
use crate::backend::opencl::names::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AddressSpace {
    /// A `global` or `constant` pointer.
    Buffer,
    Local,
    Value,
}

#[derive(Debug, Clone)]
pub(crate) struct Parameter {
    pub space: AddressSpace,
    /// Such as `float*`, with no qualifiers.
    pub type_name: String,
    pub name: String,
}

/// What the driver knows about how a kernel must be called.
#[derive(Debug, Clone)]
pub(crate) struct Signature {
    /// `None` where the driver will not describe a parameter.
    pub parameters: Vec<Option<Parameter>>,
    /// From `reqd_work_group_size`.
    pub required_group: Option<[usize; 3]>,
    /// The local memory that the kernel declares itself.
    pub local_bytes: usize,
    /// The most work-items in a group of any dimensions.
    pub group_limit: usize,
}

pub(crate) struct UserProgram {
    pub program: Program,
    /// One for each kernel, taken before any launch: some answers count the arguments last set.
    signatures: Vec<Signature>,
}

impl UserProgram {
    pub fn kernel(&self, name: &str) -> Result<(&Kernel, &Signature)> {
        let place = self.program.place_of(name)?;
        Ok((&self.program.kernels[place], &self.signatures[place]))
    }
}

impl Runtime {
    /// Its binary is not cached: drivers describe the parameters only of a program built from source.
    pub fn build_user_program(&self, text: &str, name: &str) -> Result<UserProgram> {
        let options = self.options("-cl-std=CL1.2 -w -cl-kernel-arg-info");
        let _in_compiler = exit::enter_compiler();
        let _timing = self.counters.recorder.time(|| Work::build(name));
        let program = self.unless_it_crashed(name, &format!("{}\n{options:?}\n{text}", self.identity), || {
            let handle = Arc::new(self.compile_source(name, &options, text)?);
            self.attempt(0, || self.describe(name, &handle))
        })?;
        let signatures = program.kernels.iter().map(|kernel| self.signature(kernel)).collect::<Result<_>>()?;
        Ok(UserProgram { program, signatures })
    }

    fn signature(&self, Kernel { handle, .. }: &Kernel) -> Result<Signature> {
        let parameter = |index| {
            let ask = |what| handle.query_argument(index, what).ok();
            let space = match ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER)?.number() as u32 {
                CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT => AddressSpace::Buffer,
                CL_KERNEL_ARG_ADDRESS_LOCAL => AddressSpace::Local,
                _ => AddressSpace::Value,
            };
            Some(Parameter {
                space,
                type_name: ask(CL_KERNEL_ARG_TYPE_NAME)?.text(),
                name: ask(CL_KERNEL_ARG_NAME)?.text(),
            })
        };
        self.attempt(0, || {
            Ok(Signature {
                parameters: (0..handle.query(CL_KERNEL_NUM_ARGS)?.number() as u32).map(parameter).collect(),
                required_group: Some(handle.required_group()?).filter(|sizes| !sizes.contains(&0)),
                local_bytes: handle.local_bytes()? as usize,
                group_limit: handle.group_limit()?.clamp(1, self.info.max_group_size),
            })
        })
    }

    /// `global` and `local` have the same one to three dimensions, none of them zero.
    pub fn launch_user_kernel(
        &self,
        kernel: &Kernel,
        args: &[Arg<'_>],
        global: &[usize],
        local: &[usize],
        bytes: u64,
    ) -> Result<()> {
        let padded = |sizes: &[usize]| std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1));
        let range = Range { dimensions: global.len(), offset: [0; 3], global: padded(global), local: padded(local) };
        self.enqueue(kernel, &kernel.label, args, &range, Cost::new(bytes, 0))?;
        self.counters.launches.increment();
        // Nothing says how long it runs, so it starts at once.
        self.flush()
    }
}
