//! `Parameters` for tensors, weights and the standard containers.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use super::{Listing, Parameters};
use crate::tensor::Matrix;
use crate::{Complex, Tensor, Weight};

/// Parameters that are saved and loaded, but not trained: a pretrained part, or state such as a running mean.
/// To choose them at run time, use [`Parameters::freeze_if`].
///
/// They cost no gradient work. In a gradient they are lazy zeros, which an optimiser skips.
///
/// ```
/// use cltensor::{Device, Frozen, Tensor, value_and_grad};
///
/// let x = Tensor::from_vec(vec![3.0f32], [1], &Device::cpu())?;
/// let (_, (of_trained, of_frozen)) = value_and_grad(&(x.clone(), Frozen(x)), |(a, b)| Ok(a * &b.0))?;
/// assert_eq!((of_trained.item::<f32>()?, of_frozen.item::<f32>()?), (3.0, 0.0));
/// # Ok::<(), cltensor::Error>(())
/// ```
#[doc(alias = "register_buffer")]
#[derive(Debug, Clone, Default)]
pub struct Frozen<P>(pub P);

impl<P> Deref for Frozen<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.0
    }
}

impl<P> DerefMut for Frozen<P> {
    fn deref_mut(&mut self) -> &mut P {
        &mut self.0
    }
}

/// Each row is a type, a pattern for `self` and the listing, the body of `list`, and the body of `list_mut`.
macro_rules! structures {
    ($([$($generics:tt)*] $type:ty, |$own:pat_param, $listing:ident| $list:expr, $list_mut:expr;)*) => {$(
        impl<$($generics)*> Parameters for $type {
            fn list<'a>(&'a self, $listing: &mut Listing<&'a Tensor>) {
                let $own = self;
                $list
            }

            fn list_mut<'a>(&'a mut self, $listing: &mut Listing<&'a mut Tensor>) {
                let $own = self;
                $list_mut
            }
        }
    )*};
}

structures! {
    [] Tensor, |tensor, listing| listing.push(tensor), listing.push(tensor);
    [P: Parameters] Frozen<P>, |Frozen(part), listing|
        listing.frozen(|listing| part.list(listing)), listing.frozen(|listing| part.list_mut(listing));
    [P: Parameters + ?Sized] Box<P>, |part, listing| P::list(part, listing), P::list_mut(part, listing);
    [P: Parameters] Option<P>, |part, listing|
        part.iter().for_each(|part| part.list(listing)), part.iter_mut().for_each(|part| part.list_mut(listing));
    [P: Parameters] [P], |parts, listing|
        parts.iter().enumerate().for_each(|(index, part)| listing.field(index, part)),
        parts.iter_mut().enumerate().for_each(|(index, part)| listing.field_mut(index, part));
    [P: Parameters] Vec<P>, |parts, listing| parts[..].list(listing), parts[..].list_mut(listing);
    [P: Parameters, const N: usize] [P; N], |parts, listing| parts[..].list(listing), parts[..].list_mut(listing);
    [P: Parameters] BTreeMap<String, P>, |parts, listing|
        parts.iter().for_each(|(name, part)| listing.field(name, part)),
        parts.iter_mut().for_each(|(name, part)| listing.field_mut(name, part));
    [] (), |(), _listing| (), ();
}

impl Parameters for Weight {
    fn list<'a>(&'a self, listing: &mut Listing<&'a Tensor>) {
        match &self.0 {
            Matrix::Dense(tensor) => listing.push(tensor),
            Matrix::Split(matrix) => listing.field("parts", &matrix.parts),
            Matrix::Quantized(matrix) => listing.frozen(|listing| listing.field(matrix.name(), &matrix.parts)),
            Matrix::Experts(experts) => match experts.name() {
                Some(name) => listing.frozen(|listing| listing.field(name, &experts.parts)),
                None => listing.field("parts", &experts.parts),
            },
        }
    }

    fn list_mut<'a>(&'a mut self, listing: &mut Listing<&'a mut Tensor>) {
        listing.fit(self);
        match &mut self.0 {
            Matrix::Dense(tensor) => listing.push(tensor),
            Matrix::Split(matrix) => listing.field_mut("parts", &mut matrix.parts),
            Matrix::Quantized(matrix) => listing.frozen(|listing| listing.field_mut(matrix.name(), &mut matrix.parts)),
            Matrix::Experts(experts) => match experts.name() {
                Some(name) => listing.frozen(|listing| listing.field_mut(name, &mut experts.parts)),
                None => listing.field_mut("parts", &mut experts.parts),
            },
        }
    }
}

crate::parameters!(Complex { re, im });

macro_rules! tuples {
    ([$($part:ident $index:tt)+]) => {
        structures! {
            [$($part: Parameters),+] ($($part,)+), |parts, listing|
                { $(listing.field($index, &parts.$index);)+ }, { $(listing.field_mut($index, &mut parts.$index);)+ };
        }
    };
    ([$($done:tt)+] $part:ident $index:tt $($rest:tt)*) => {
        tuples!([$($done)+]);
        tuples!([$($done)+ $part $index] $($rest)*);
    };
}
tuples!([A 0] B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
