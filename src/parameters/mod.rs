//! Structures of named tensors: models, their gradients, and the files that hold them.

mod listing;
mod load;
mod prefix;
mod state;
mod structures;

use std::collections::BTreeMap;
#[cfg(feature = "safetensors")]
use std::path::Path;

pub use listing::Listing;
pub(crate) use listing::{Listed, check_distinct, check_same_structure, join_names, listed, listed_mut};
pub use load::{Load, LoadReport};
pub use structures::Frozen;

use crate::error::{Result, bail, quote};
use crate::primitives::Role;
use crate::{DType, Device, Tensor};

/// Named tensors: a model, or its gradients. Names are PyTorch's, such as `blocks.0.weight`.
///
/// [`parameters!`](crate::parameters!) implements it for a struct. Floats are trained unless they are [`Frozen`], or
/// [`freeze_if`](Self::freeze_if) has chosen them. Integers and bools never are. To tie weights, keep one tensor and
/// use it twice: two fields are two parameters.
///
/// ```
/// use cltensor::{DType, Device, Parameters, Rng, nn};
///
/// let mut rng = Rng::new(1);
/// let device = Device::cpu();
/// let mut layers = vec![nn::Linear::new(4, 8, &mut rng, &device)?, nn::Linear::new(8, 2, &mut rng, &device)?];
/// assert_eq!(layers.parameter_count(), 58);
/// let halves = layers.to_dtype(DType::BF16)?.state_dict()?;
/// assert_eq!(Vec::from_iter(halves.keys()), ["0.bias", "0.weight", "1.bias", "1.weight"]);
/// layers.load_state_dict(halves)?; // converted to the layers' own dtype
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "Module")]
pub trait Parameters {
    /// Calls [`Listing::field`] for each field that holds tensors.
    fn list<'a>(&'a self, listing: &mut Listing<&'a Tensor>);

    /// Calls [`Listing::field_mut`] for the same fields as [`list`](Self::list), in the same order.
    fn list_mut<'a>(&'a mut self, listing: &mut Listing<&'a mut Tensor>);

    /// The number of elements that are trained.
    fn parameter_count(&self) -> usize {
        listed(self).iter().filter(|entry| entry.is_trained()).map(|entry| entry.tensor.numel()).sum()
    }

    /// Freezes exactly the tensors for whose name and value `frozen` is true, and unfreezes the others: PyTorch's
    /// `requires_grad_`. A frozen tensor gets no gradient, does not count in `clip_grad_norm`, and is not updated.
    ///
    /// The choice lasts through writes, loading, `clone`, `to_dtype` and `to_device`. It is not saved in files, and a
    /// new tensor that you put in a field is not frozen. A field of the type [`Frozen`] is always frozen.
    ///
    /// ```
    /// use cltensor::{Device, Parameters, Rng, nn};
    ///
    /// let mut layer = nn::Linear::new(4, 8, &mut Rng::new(1), &Device::cpu())?;
    /// layer.freeze_if(|name, _tensor| name == "weight");
    /// assert_eq!(layer.parameter_count(), 8);
    /// layer.freeze_if(|_, _| false);
    /// assert_eq!(layer.parameter_count(), 40);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("requires_grad_", "requires_grad"))]
    fn freeze_if(&mut self, frozen: impl Fn(&str, &Tensor) -> bool)
    where
        Self: Sized,
    {
        for Listed { name, tensor, .. } in listed_mut(self).into_iter().filter(|entry| entry.is_trainable) {
            tensor.marks.role = tensor.marks.role.frozen_if(frozen(&name, tensor));
        }
    }

    /// Every tensor, trained or not, by its name. It is an error if two have one name.
    #[doc(alias = "named_parameters")]
    fn state_dict(&self) -> Result<BTreeMap<String, Tensor>> {
        state::by_name("state_dict", listed(self))
    }

    /// The part of the [`state_dict`](Self::state_dict) that is trained, such as a model's LoRA adapters.
    /// [`Load::only_trained`] loads it back.
    #[doc(alias = "get_peft_model_state_dict")]
    fn trained_state_dict(&self) -> Result<BTreeMap<String, Tensor>> {
        state::by_name("trained_state_dict", listed(self).into_iter().filter(Listed::is_trained).collect())
    }

    /// Replaces every tensor by the one of its name, converted to its dtype and moved to its device.
    ///
    /// Missing, extra and misshapen tensors are an error that lists them. After any error, nothing has changed.
    fn load_state_dict(&mut self, state: BTreeMap<String, Tensor>) -> Result<()> {
        self.load_state_dict_with(state, Load::default()).map(drop)
    }

    /// [`load_state_dict`](Self::load_state_dict), with a prefix, leniently, or into a part of the model.
    fn load_state_dict_with(&mut self, state: BTreeMap<String, Tensor>, options: Load) -> Result<LoadReport> {
        state::load_map(listed_mut(self), &state, &options)
    }

    /// Writes the [`state_dict`](Self::state_dict), as a file that PyTorch loads.
    #[cfg(feature = "safetensors")]
    fn save_safetensors(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        crate::io::Safetensors::write(path, &state::by_name("save_safetensors", listed(self))?, [("format", "pt")])
    }

    /// Writes the [`trained_state_dict`](Self::trained_state_dict). It is an error if nothing is trained.
    #[cfg(feature = "safetensors")]
    #[doc(alias = "save_pretrained")]
    fn save_trained_safetensors(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let trained = self.trained_state_dict()?;
        if trained.is_empty() {
            bail!(InvalidArgument, "save_trained_safetensors", "no tensor is trained; check the names in freeze_if");
        }
        crate::io::Safetensors::write(path, &trained, [("format", "pt")])
    }

    /// [`load_state_dict`](Self::load_state_dict) from a file, or from the shards that an index lists.
    #[cfg(feature = "safetensors")]
    fn load_safetensors(&mut self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        self.load_safetensors_with(path, Load::default()).map(drop)
    }

    /// [`load_safetensors`](Self::load_safetensors), with a prefix, leniently, or into a part of the model. A tensor
    /// that is left over is not read.
    #[cfg(feature = "safetensors")]
    #[doc(alias = "from_pretrained")]
    fn load_safetensors_with(&mut self, path: impl AsRef<Path>, options: Load) -> Result<LoadReport>
    where
        Self: Sized,
    {
        state::load_file(listed_mut(self), path.as_ref(), &options)
    }

    /// The same structure on another device. A [`Weight`](crate::Weight) is split if it outgrows the largest buffer
    /// there.
    fn to_device(&self, device: &Device) -> Result<Self>
    where
        Self: Clone,
    {
        let mut fitted = self.clone();
        listing::split_weights(&mut fitted, device.info().max_allocation)?;
        convert_each(fitted, |entry| entry.tensor.to_device(device))
    }

    /// The same structure, with its floats in another float dtype. Gradients flow through the conversion, as
    /// mixed-precision training needs.
    ///
    /// The running statistics of a batch norm stay at least f32. Inside
    /// [`value_and_grad_mut`](crate::value_and_grad_mut), a batch norm of the copy updates the statistics of the
    /// original model.
    #[doc(alias = "autocast")]
    fn to_dtype(&self, dtype: DType) -> Result<Self>
    where
        Self: Clone,
    {
        if !dtype.is_float() {
            bail!(DType, "to_dtype", "parameters need a float dtype, not {dtype}");
        }
        convert_each(self.clone(), |entry| match entry.tensor.dtype() {
            own if !own.is_float() => Ok(entry.tensor.clone()),
            _ if entry.is_running_statistic => entry.tensor.to_dtype(dtype.computed_in()),
            _ => entry.tensor.to_dtype(dtype),
        })
    }

    /// Gradients of zero, with which [`accumulate_grad`](crate::accumulate_grad) starts. They take no memory, and an
    /// optimiser skips any that nothing has been added to.
    #[must_use = "the model holds no gradients, and is unchanged"]
    fn zero_grad(&self) -> Self
    where
        Self: Clone,
    {
        let mut gradients = self.clone();
        for entry in listed_mut(&mut gradients) {
            *entry.tensor = entry.tensor.unused_gradient();
        }
        gradients
    }

    /// The same structure, with each trained tensor replaced by what `map` makes of it, evaluated.
    fn map_trained(&self, mut map: impl FnMut(&Tensor) -> Result<Tensor>) -> Result<Self>
    where
        Self: Clone,
    {
        self.zip_trained(self, |tensor, _| map(tensor))
    }

    /// [`map_trained`](Self::map_trained) over two structures with the same names and shapes. Use it to
    /// average models, or the gradients of several devices.
    ///
    /// It is an error if [`freeze_if`](Self::freeze_if) has frozen a parameter in only one of the two.
    ///
    /// An optimiser skips a parameter whose gradient is marked as unused. The result keeps that mark if both gradients
    /// have it and the result is zero. Unless `zip` only scales or adds, checking for zero waits for the device.
    fn zip_trained(&self, other: &Self, mut zip: impl FnMut(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Self>
    where
        Self: Clone,
    {
        let mut result = self.clone();
        let others = listed(other);
        check_same_structure("zip_trained", "the second structure", &listed(self), &others)?;
        for (own, other) in listed_mut(&mut result).into_iter().zip(others).filter(|(own, _)| own.is_trainable) {
            let roles = [own.tensor.marks.role, other.tensor.marks.role];
            if roles.iter().all(|role| role.is_frozen()) {
                continue;
            }
            // A sum or an average that continued across an unfreezing would be wrong, whether it skipped the tensor or
            // not.
            if roles.contains(&Role::Frozen) {
                let name = quote(&own.name);
                bail!(
                    InvalidArgument,
                    "zip_trained",
                    "{name} is frozen in only one structure; call freeze_if alike on both"
                );
            }
            let values = zip(own.tensor, other.tensor)?;
            let may_be_unused = roles.iter().all(|role| role.is_unused()) && !values.is_tracked();
            if values.marks.role.is_unused() || (may_be_unused && !values.any(..)?.item::<bool>()?) {
                own.tensor.set_values(values.unused_gradient());
            } else {
                own.tensor.set_values(values);
                own.tensor.eval()?;
            }
        }
        Ok(result)
    }
}

fn convert_each<P: Parameters>(mut result: P, change: impl Fn(&Listed<&mut Tensor>) -> Result<Tensor>) -> Result<P> {
    for entry in listed_mut(&mut result) {
        let converted = change(&entry)?;
        // Initial values stay undrawn, since the converted model may be loaded next.
        *entry.tensor = match entry.tensor.awaits_first_read() {
            true => converted.stored_on_first_read(),
            false => converted.eval_unless_rearranged().map(|()| converted)?,
        };
        entry.tensor.mark_as_converted_model();
    }
    Ok(result)
}

/// Implements [`Parameters`] for a struct. List the fields that hold tensors, and after a `;` all the others.
///
/// A field's name is its name in files, unless `as` gives another.
///
/// ```
/// use cltensor::{Frozen, Tensor, nn, parameters};
///
/// #[derive(Clone)]
/// struct Block {
///     norm: nn::LayerNorm,
///     layers: Vec<nn::Linear>,
///     mask: Frozen<Tensor>,
///     heads: usize,
/// }
/// parameters!(Block { norm as "ln_1", layers, mask; heads });
///
/// struct Twice<P> {
///     first: P,
///     second: P,
/// }
/// parameters!(impl[P: cltensor::Parameters] Twice<P> { first, second });
/// ```
///
/// It does not compile if a field is left out, so that none goes untrained by mistake:
///
/// ```compile_fail
/// struct Pair {
///     first: cltensor::Tensor,
///     second: cltensor::Tensor,
/// }
/// cltensor::parameters!(Pair { first });
/// ```
#[macro_export]
macro_rules! parameters {
    (@name $field:ident) => { ::core::stringify!($field).trim_start_matches("r#") };
    (@name $field:ident $name:literal) => { $name };
    (impl[$($generics:tt)*] $type:ty {
        $($field:ident $(as $name:literal)?),* $(,)? $(; $($other:ident),* $(,)?)?
    }) => {
        impl<$($generics)*> $crate::Parameters for $type {
            #[allow(unused_variables)]
            fn list<'listed>(&'listed self, listing: &mut $crate::Listing<&'listed $crate::Tensor>) {
                let Self { $($field,)* $($($other: _,)*)? } = self;
                $(listing.field($crate::parameters!(@name $field $($name)?), $field);)*
            }

            #[allow(unused_variables)]
            fn list_mut<'listed>(&'listed mut self, listing: &mut $crate::Listing<&'listed mut $crate::Tensor>) {
                $(listing.field_mut($crate::parameters!(@name $field $($name)?), &mut self.$field);)*
            }
        }
    };
    ($type:ty { $($fields:tt)* }) => { $crate::parameters!(impl[] $type { $($fields)* }); };
}
