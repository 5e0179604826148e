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
    pub refused: Expressions,
}

/// The epilogues that made a kernel fail, and so run as maps.
#[derive(Default)]
pub(super) struct Expressions(Mutex<FxHashSet<Expression>>);

impl Expressions {
    pub fn contains(&self, expression: &Expression) -> bool {
        lock(&self.0).contains(expression)
    }

    pub fn insert(&self, expression: &Expression) {
        lock(&self.0).insert(expression.clone());
    }
}
