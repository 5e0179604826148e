//! What one device has learnt about its GEMM kernels in this process. `Runtime::notes` keeps it.

use std::sync::{Arc, Mutex};

use rustc_hash::{FxHashMap, FxHashSet};

use super::defaults::Rated;
use super::variant::Variant;
use crate::DType;
use crate::plan::Expression;
use crate::sync::lock;

#[derive(Default)]
pub(super) struct Knowledge {
    /// From the tuning file or the defaults, on a dtype's first use.
    pub rates: Mutex<FxHashMap<DType, Arc<[Rated]>>>,
    /// The variants that failed where another then worked.
    pub failed: Mutex<FxHashSet<Variant>>,
    pub expressions: Expressions,
}

/// Each expression costs a build of every kernel that it meets. So a device fuses this many, and runs the rest as maps.
pub(super) const MAX_EXPRESSIONS: usize = 64;

/// The epilogue expressions that a device has met, each with whether it is still fused.
#[derive(Default)]
pub(super) struct Expressions(Mutex<FxHashMap<Expression, bool>>);

impl Expressions {
    /// Whether to fuse this expression. A new one is admitted while there is room.
    pub fn admit(&self, expression: &Expression) -> bool {
        let mut met = lock(&self.0);
        if !met.contains_key(expression) && met.len() < MAX_EXPRESSIONS {
            met.insert(expression.clone(), true);
        }
        met.get(expression) == Some(&true)
    }

    pub fn refuse(&self, expression: &Expression) {
        lock(&self.0).insert(expression.clone(), false);
    }
}
