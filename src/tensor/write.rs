//! Writes, and the gate that keeps them from showing through other handles.

use super::Tensor;
use crate::args::Value;
use crate::error::{Result, bail};
use crate::layout::{Layout, broadcast_shapes};
use crate::ops::Binary;
use crate::plan::{Map, Strided};
use crate::{DType, Operand, Slice};

impl Tensor {
    /// Writes `value`, broadcast and converted to this tensor's dtype, over the part that `slice` picks.
    ///
    /// The write is in place unless another handle or pending work can see this tensor's storage; then the tensor is
    /// copied first. After an error it is unchanged.
    ///
    /// A temporary view lives to the end of its statement. So in `x.assign(s![1], x.select(0, 0)?.tanh())` it still sees
    /// `x`, which is copied; give the value a `let` of its own first.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Tensor, s};
    /// let mut x = Tensor::zeros([2, 3], DType::I32, &Device::cpu())?;
    /// let before = x.clone();
    /// x.assign(s![0, 1..], 7)?;
    /// x.assign(s![1], x.select(0, 0)? + 1)?;
    /// assert_eq!(x.to_vec::<i32>()?, [0, 7, 7, 1, 8, 8]);
    /// assert_eq!(before.to_vec::<i32>()?, [0; 6]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn assign(&mut self, slice: impl AsRef<[Slice]>, value: impl Into<Operand>) -> Result<()> {
        let slice = slice.as_ref();
        let shape = Slice::apply("assign", slice, self.layout())?.shape;
        let mut value = self.value_to_write("assign", value.into(), &shape)?;
        if shape.contains(&0) {
            return Ok(());
        }
        self.open_for_writing([&mut value])?;
        let part = Slice::apply("assign", slice, self.layout())?;
        value.write_into(Strided { layout: part, ..self.stored()? })
    }

    /// An operand in this tensor's dtype, checked to broadcast to `shape` but not yet broadcast.
    pub(crate) fn value_to_write(&self, op: &'static str, value: Operand, shape: &[usize]) -> Result<Tensor> {
        let value = match value.0 {
            Value::Scalar(scalar) => return Tensor::filled(op, shape, scalar, self.dtype(), self.device()),
            Value::Tensor(tensor) => tensor,
        };
        self.same_device(op, &value)?;
        let mut layout = value.layout().clone();
        while layout.shape.len() > shape.len() && layout.shape[0] == 1 {
            layout = layout.select(0, 0);
        }
        if broadcast_shapes(shape, &layout.shape).is_none_or(|both| both[..] != *shape) {
            bail!(Shape, op, "cannot write a value of shape {:?} over a part of shape {shape:?}", value.shape());
        }
        Ok(value.with_layout(layout).cast(self.dtype()))
    }

    /// The gate for every write. Afterwards this tensor is evaluated, does not overlap itself, and nothing else can see
    /// its storage, not even `sources`, which the write will read.
    ///
    /// The sources let go of the storage first. In the other order, `x.assign(s![0], x.select(0, 1)?)` would copy all of
    /// `x`, and not one row.
    pub(crate) fn open_for_writing<const N: usize>(&mut self, sources: [&mut Tensor; N]) -> Result<()> {
        for source in sources {
            if self.is_shared() {
                source.eval()?;
                if std::sync::Arc::ptr_eq(&source.view.node, &self.view.node) {
                    *source = source.pending_copy(source.dtype());
                    source.eval()?;
                }
            }
        }
        let distinct = !self.layout().may_overlap();
        self.copy_for_writing_unless(distinct)
    }

    /// Stores this tensor, broadcast, in a destination of its dtype that it does not depend on. Pending work is fused in.
    pub(crate) fn write_into(&self, destination: Strided<'_>) -> Result<()> {
        if destination.layout.numel() == 0 {
            return Ok(());
        }
        let source = self.with_layout(Layout::broadcast_to(self.layout(), &destination.layout.shape));
        source.consume(|fused| Map { fused, outputs: &[destination] }.with_plan(|plan| self.backend().run(plan)))
    }

    /// An assigning operator. It stays lazy: the kernel that evaluates it reuses the old buffer if nothing else needs it.
    pub(super) fn update(&mut self, name: &'static str, op: Binary, other: Operand) -> Result<()> {
        let result = Tensor::binary(op, self.into(), other)?;
        let (from, to) = (result.dtype(), self.dtype());
        if result.shape() != self.shape() {
            bail!(Shape, name, "the result has the shape {:?}, and must keep {:?}", result.shape(), self.shape());
        }
        if (from.is_float() && !to.is_float()) || (from != DType::Bool && to == DType::Bool) {
            bail!(DType, name, "the result is {from}, which cannot be stored in {to}; convert with to_dtype first");
        }
        *self = result.cast(to);
        Ok(())
    }
}
