//! The host's side of `kernels/fused/pairs.cl`: the inputs that `rope` of neighbours reads with a shuffle.

use super::space::{Axis, Space};
use crate::backend::opencl::dtype_token;
use crate::plan::{Action, Step};

pub(super) const PAIRS: &str = include_str!("../../../../../kernels/fused/pairs.cl");

/// Where the columns are pairs of neighbours, a bit for each operand that needs only a shuffle of its lanes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Pairs {
    /// Those that read elements 1, 0, 3, 2.
    pub swapped: u32,
    /// Those that read elements 0, 0, 1, 1.
    pub doubled: u32,
}

impl Pairs {
    /// `None` unless some operand is swapped, since it costs a program.
    pub fn of(space: &Space) -> Option<Pairs> {
        let [within @ Axis { size: 2, .. }, between] = &space.columns[..] else { return None };
        let having = |strides: [isize; 2]| {
            let has_them = |operand: usize| [within.strides[operand], between.strides[operand]] == strides;
            (0..space.operands()).map(|operand| u32::from(has_them(operand)) << operand).sum()
        };
        let pairs = Pairs { swapped: having([-1, 2]), doubled: having([0, 1]) };
        (pairs.swapped != 0 && space.width > 1).then_some(pairs)
    }

    /// The statement for step `index`, if it is not the usual one.
    pub(super) fn statement(self, step: Step, index: usize) -> Option<String> {
        let dtype = dtype_token(step.dtype);
        Some(match step.action {
            Action::Load(input) if self.swapped >> input & 1 == 1 => {
                format!("    LOAD_SWAPPED({input}, {dtype}, step{index})\n")
            }
            Action::Load(input) if self.doubled >> input & 1 == 1 => {
                format!("    LOAD_DOUBLED({input}, {dtype}, step{index})\n")
            }
            Action::Position(input) => format!("    POSITION_IN_PAIRS({input}, step{index})\n"),
            _ => return None,
        })
    }
}
