//! State dicts: listing a structure's tensors by name, and loading them back.

use std::collections::BTreeMap;

use super::{Listed, Load, LoadReport, check_distinct, join_names, prefix};
use crate::error::{Result, bail, quote};
use crate::{Device, Tensor};

type Shapes<'a> = BTreeMap<&'a str, &'a [usize]>;

pub(super) fn by_name(op: &'static str, entries: Vec<Listed<&Tensor>>) -> Result<BTreeMap<String, Tensor>> {
    check_distinct(op, &entries)?;
    Ok(entries.into_iter().map(|entry| (entry.name, entry.tensor.clone().unmarked())).collect())
}

/// A map or a file of named tensors.
struct State<'a> {
    op: &'static str,
    /// What a message calls it.
    title: &'a str,
    shapes: Shapes<'a>,
    /// It is told where the tensor is wanted, and may give it on any device.
    read: &'a dyn Fn(&str, &Device) -> Result<Tensor>,
}

pub(super) fn load_map(
    entries: Vec<Listed<&mut Tensor>>,
    map: &BTreeMap<String, Tensor>,
    options: &Load,
) -> Result<LoadReport> {
    let shapes = map.iter().map(|(name, tensor)| (&name[..], tensor.shape())).collect();
    let read = &|name: &str, _: &Device| Ok(map[name].clone());
    State { op: "load_state_dict", title: "the state", shapes, read }.load_into(entries, options)
}

#[cfg(feature = "safetensors")]
pub(super) fn load_file(
    entries: Vec<Listed<&mut Tensor>>,
    path: &std::path::Path,
    options: &Load,
) -> Result<LoadReport> {
    let file = crate::io::Safetensors::open(path)?;
    let shapes = file.entries().map(|entry| (entry.name(), entry.shape())).collect();
    let read = &|name: &str, device: &Device| {
        let is_supported = file.entry(name).and_then(|entry| entry.dtype()).is_some_and(|dtype| device.supports(dtype));
        file.tensor(name, &if is_supported { device.clone() } else { Device::cpu() })
    };
    State { op: "load_safetensors", title: &path.display().to_string(), shapes, read }.load_into(entries, options)
}

impl State<'_> {
    /// Nothing changes until every new tensor is in place on its device.
    fn load_into(&self, mut entries: Vec<Listed<&mut Tensor>>, options: &Load) -> Result<LoadReport> {
        check_distinct(self.op, &entries)?;
        entries.retain(|entry| options.includes(entry));
        let model = entries.iter().map(|entry| (&entry.name[..], entry.tensor.shape())).collect();
        let report = self.check_fits(&model, options)?;

        let mut replacements = Vec::new();
        for Listed { name, tensor, .. } in entries {
            if let Some(name) = options.state_name(&name).filter(|name| self.shapes.contains_key(&name[..])) {
                replacements.push((self.read_like(&name, tensor)?, tensor));
            }
        }
        replacements.into_iter().for_each(|(new, own)| own.set_values(new));
        Ok(report)
    }

    /// A tensor of the state, with the dtype and the device of `own`.
    fn read_like(&self, name: &str, own: &Tensor) -> Result<Tensor> {
        let new = (self.read)(name, own.device())?;
        let new = if own.device().supports(new.dtype()) { new } else { new.to_dtype(own.dtype())? };
        let new = new.to_device(own.device())?.to_dtype(own.dtype())?;
        new.eval().map(|()| new)
    }

    /// Refuses the misfits that `options` do not allow, and reports the others.
    fn check_fits(&self, model: &Shapes<'_>, options: &Load) -> Result<LoadReport> {
        let State { op, title, shapes, .. } = self;
        let rename = |(name, shape): (&&str, _)| Some((options.model_name(name)?, shape));
        let renamed: Vec<(String, &&[usize])> = shapes.iter().filter_map(rename).collect();
        let mut misfits = Misfits::of(model, &renamed.iter().map(|(name, shape)| (&name[..], **shape)).collect());
        misfits.extra = misfits.extra.iter().filter_map(|name| options.state_name(name)).collect();

        let is_left_over = |name: &&&str| options.model_name(name).is_none_or(|name| !model.contains_key(&name[..]));
        let extra = shapes.keys().filter(is_left_over).map(|name| name.to_string()).collect();
        let report = LoadReport { missing: misfits.missing.clone(), extra };

        // Leniency that let nothing be loaded would leave a random model, in silence.
        let matched = model.len() - report.missing.len();
        if options.allows_missing && matched > 0 {
            misfits.missing.clear();
        }
        if options.allows_extra && matched > 0 {
            misfits.extra.clear();
        }
        let advice = || prefix::advice(&model.keys().copied().collect(), &shapes.keys().copied().collect(), matched);
        let Some(faults) = misfits.described() else {
            if let Some(advice) = (!report.missing.is_empty()).then(advice).flatten() {
                log::warn!("{op}: {} of the model's tensors were not loaded; {advice}", report.missing.len());
            }
            return Ok(report);
        };
        if let Some(advice) = advice() {
            bail!(InvalidArgument, op, "{title} does not fit the parameters; {advice}; {faults}");
        }
        let remedy = match (misfits.missing.is_empty(), misfits.extra.is_empty()) {
            _ if matched == 0 => "; no name matches",
            _ if !misfits.misshapen.is_empty() => "",
            (true, _) => "; to skip those, use Load::allow_extra",
            (_, true) => "; to keep the model's own values for those, use Load::allow_missing",
            _ => "; to load the rest, use Load::lenient",
        };
        bail!(InvalidArgument, op, "{title} does not fit the parameters; {faults}{remedy}")
    }
}

/// How some tensors differ from those that are wanted, by their names and shapes.
pub(super) struct Misfits {
    missing: Vec<String>,
    extra: Vec<String>,
    /// A sentence for each.
    misshapen: Vec<String>,
}

impl Misfits {
    pub fn of(wanted: &Shapes<'_>, given: &Shapes<'_>) -> Misfits {
        let absent = |names: &Shapes<'_>, from: &Shapes<'_>| {
            names.keys().filter(|name| !from.contains_key(*name)).map(|name| name.to_string()).collect()
        };
        let misshapen = wanted.iter().filter_map(|(name, wanted)| {
            let given = given.get(name).filter(|given| *given != wanted)?;
            Some(format!("{} is {given:?}, not {wanted:?}", quote(name)))
        });
        Misfits { missing: absent(wanted, given), extra: absent(given, wanted), misshapen: misshapen.collect() }
    }

    /// The lists, for a message. `None` if all are empty.
    pub fn described(&self) -> Option<String> {
        let quoted = |names: &[String]| join_names(names.iter().map(|name| quote(name)));
        let lists = [
            ("missing", quoted(&self.missing)),
            ("extra", quoted(&self.extra)),
            ("misshapen", join_names(self.misshapen.iter().cloned())),
        ];
        let lists: Vec<_> =
            lists.iter().filter(|(_, list)| !list.is_empty()).map(|(kind, list)| format!("{kind}: {list}")).collect();
        (!lists.is_empty()).then(|| lists.join("; "))
    }
}
