//! Finds out whether a driver's conversions between f16 and f32 flush subnormal halves to zero.
//!
//! The embedded profile allows that. Small gradients and the scales of real Q6_K blocks are such halves, so the
//! prelude converts them itself where the driver does not.

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use half::f16;

use super::{Cost, Grid, ProgramSource, Runtime};
use crate::Result;
use crate::backend::Backend;
use crate::backend::opencl::PRELUDE;
use crate::backend::opencl::handles::Arg;
use crate::error::bail;

const NAME: &str = "the driver's conversion of subnormal halves";
const CHECK: &str = include_str!("../../../../kernels/checks/halves.cl");

/// The same numbers in both formats, as in `kernels/checks/halves.cl`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
struct Numbers {
    floats: [f32; 6],
    halves: [u16; 6],
}

impl Runtime {
    pub(super) fn flushes_halves(&self) -> Result<bool> {
        let may_flush = self.checks_every_kernel() || self.info.is_embedded;
        Ok(may_flush && !self.passes(&NAME, NAME, || self.check_halves())?)
    }

    fn check_halves(&self) -> Result<()> {
        let halves = [0x0001, 0x83FF, 0x0155, 0x8002, 0x03FF, 0x82AA];
        let given = Numbers { floats: halves.map(|bits| f16::from_bits(bits).to_f32()), halves };
        let mut converted = Numbers::zeroed();
        let program = self.program(&NAME, || ProgramSource::new("half check", format!("{PRELUDE}{CHECK}")))?;
        let from = self.upload(bytes_of(&given))?;
        let to = self.upload(bytes_of(&converted))?;
        let args = [Arg::Buffer(&from), Arg::Buffer(&to)];
        self.launch(program.kernel("check")?, &args, Grid { groups: 1, group_size: 1 }, Cost::new(0, 0))?;
        self.download(&to, 0, bytes_of_mut(&mut converted))?;
        if converted != given {
            bail!(Unsupported, "f16", "the driver flushes subnormal halves, so the kernels convert those themselves");
        }
        Ok(())
    }
}
