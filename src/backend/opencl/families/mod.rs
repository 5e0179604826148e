//! Kernel families: each turns one kind of plan into source text and launches.

use super::Runtime;
use crate::Result;
use crate::plan::Plan;

pub(super) fn run(runtime: &Runtime, plan: &Plan<'_>) -> Result<()> {
    match *plan {
        Plan::Unused(_) => Ok(()),
    }
}
