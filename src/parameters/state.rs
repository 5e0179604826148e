//! State dicts: listing a structure's tensors by name, and loading them back.

use std::collections::BTreeMap;

use super::{Listed, check_distinct, join_names};
use crate::error::{Result, bail, quote};
use crate::{Device, Tensor};

type Shapes<'a> = BTreeMap<&'a str, &'a [usize]>;

pub(super) fn by_name(op: &'static str, entries: Vec<Listed<&Tensor>>) -> Result<BTreeMap<String, Tensor>> {
    check_distinct(op, &entries)?;
    Ok(entries.into_iter().map(|entry| (entry.name, entry.tensor.clone().unmarked())).collect())
}

pub(super) fn load_map(entries: Vec<Listed<&mut Tensor>>, state: &BTreeMap<String, Tensor>) -> Result<()> {
    let shapes = state.iter().map(|(name, tensor)| (&name[..], tensor.shape())).collect();
    load("load_state_dict", "the state", entries, shapes, &|name, _| Ok(state[name].clone()))
}

#[cfg(feature = "safetensors")]
pub(super) fn load_file(entries: Vec<Listed<&mut Tensor>>, path: &std::path::Path) -> Result<()> {
    let file = crate::io::Safetensors::open(path)?;
    let shapes = file.entries().map(|entry| (entry.name(), entry.shape())).collect();
    let read = |name: &str, device: &Device| {
        let is_supported = file.entry(name).and_then(|entry| entry.dtype()).is_some_and(|dtype| device.supports(dtype));
        file.tensor(name, &if is_supported { device.clone() } else { Device::cpu() })
    };
    load("load_safetensors", &path.display().to_string(), entries, shapes, &read)
}

/// Nothing changes until every new tensor is in place on its device. `read` may give one on any device.
fn load(
    op: &'static str,
    what: &str,
    entries: Vec<Listed<&mut Tensor>>,
    shapes: Shapes<'_>,
    read: &dyn Fn(&str, &Device) -> Result<Tensor>,
) -> Result<()> {
    check_distinct(op, &entries)?;
    check_fits(op, what, entries.iter().map(|entry| (&entry.name[..], entry.tensor.shape())).collect(), shapes)?;
    let convert = |Listed { name, tensor: own, .. }: &Listed<&mut Tensor>| {
        let new = read(name, own.device())?;
        let new = if own.device().supports(new.dtype()) { new } else { new.to_dtype(own.dtype())? };
        let new = new.to_device(own.device())?.to_dtype(own.dtype())?;
        new.eval().map(|()| new)
    };
    let new: Vec<_> = entries.iter().map(convert).collect::<Result<_>>()?;
    entries.into_iter().zip(new).for_each(|(entry, new)| entry.tensor.set_values(new));
    Ok(())
}

/// Refuses `what`, listing its missing, extra and misshapen tensors, if it has any.
pub(super) fn check_fits(op: &'static str, what: &str, own: Shapes<'_>, given: Shapes<'_>) -> Result<()> {
    let absent = |names: &Shapes<'_>, from: &Shapes<'_>| {
        join_names(names.keys().filter(|name| !from.contains_key(*name)).map(|name| quote(name)))
    };
    let misshapen = own.iter().filter_map(|(name, own)| {
        given.get(name).filter(|given| *given != own).map(|given| format!("{} is {given:?}, not {own:?}", quote(name)))
    });
    let faults =
        [("missing", absent(&own, &given)), ("extra", absent(&given, &own)), ("misshapen", join_names(misshapen))];
    let faults: Vec<_> =
        faults.iter().filter(|(_, names)| !names.is_empty()).map(|(kind, names)| format!("{kind}: {names}")).collect();
    if !faults.is_empty() {
        bail!(InvalidArgument, op, "{what} does not fit the parameters; {}", faults.join("; "));
    }
    Ok(())
}
