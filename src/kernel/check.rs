//! Checks a launch against the kernel's signature. Drivers answer these mistakes with a bare code, or crash.

use super::Argument;
use crate::backend::opencl::{AddressSpace, Parameter, Signature};
use crate::error::bail;
use crate::{DType, DeviceInfo, DeviceKind, Result};

pub(super) const OP: &str = "launch";
/// Enough to fill any device's compute unit, without starving a kernel of registers.
const USUAL_GROUP_SIZE: usize = 256;
/// A smaller work-group leaves some of a GPU's lanes idle.
const WARP_SIZE: usize = 32;

/// The dtype of an OpenCL C scalar type.
fn dtype_of(type_name: &str) -> Option<DType> {
    Some(match type_name {
        "char" => DType::I8,
        "uchar" => DType::U8,
        "short" => DType::I16,
        "ushort" => DType::U16,
        "int" => DType::I32,
        "uint" => DType::U32,
        "long" => DType::I64,
        "ulong" => DType::U64,
        "half" => DType::F16,
        "float" => DType::F32,
        "double" => DType::F64,
        _ => return None,
    })
}

/// What the parameter needs, if the argument is not that.
fn mismatch(Parameter { space, type_name, .. }: &Parameter, argument: &Argument<'_>) -> Option<String> {
    if ["image", "sampler_t"].iter().any(|opaque| type_name.starts_with(opaque)) && !type_name.ends_with('*') {
        return Some("an image or a sampler, which cannot be passed from here".into());
    }
    match (space, argument, argument.tensor()) {
        (AddressSpace::Buffer, _, Some(tensor)) => {
            // An integer pointer may be meant to see the bits of any dtype. A float pointer never is.
            let element = type_name.trim_end_matches(|c: char| c == '*' || c == ' ' || c.is_ascii_digit());
            let wanted = dtype_of(element).filter(|&dtype| dtype.is_float() && dtype != tensor.dtype())?;
            Some(format!("a tensor of {wanted}"))
        }
        (AddressSpace::Buffer, ..) => Some("a tensor, from input() or output()".into()),
        (AddressSpace::Local, Argument::Local(_), _) => None,
        (AddressSpace::Local, ..) => Some("local memory, from local()".into()),
        (AddressSpace::Value, &Argument::Scalar(given, _), _) => {
            let wanted = dtype_of(type_name)?;
            // Without an extension, a 16-bit float can only travel as its bits.
            let same_kind = wanted.is_float() == given.is_float() || wanted == DType::U16;
            (wanted.size() != given.size() || !same_kind).then(|| format!("a scalar of {wanted}"))
        }
        (AddressSpace::Value, ..) => Some("a number, from scalar()".into()),
    }
}

pub(super) fn arguments(
    name: &str,
    signature: &Signature,
    arguments: &[Argument<'_>],
    info: &DeviceInfo,
) -> Result<()> {
    let wanted = signature.parameters.len();
    let given = arguments.len();
    if wanted != given {
        bail!(InvalidArgument, OP, "the kernel {name} takes {wanted} arguments, but {given} were given");
    }
    let mut local_bytes = signature.local_bytes;
    for (index, (parameter, argument)) in signature.parameters.iter().zip(arguments).enumerate() {
        // A driver need not describe its parameters.
        if let Some(parameter) = parameter
            && let Some(wanted) = mismatch(parameter, argument)
        {
            let given = match argument {
                Argument::Input(tensor) => format!("a tensor of {}", tensor.dtype()),
                Argument::Output(tensor) => format!("a tensor of {}", tensor.dtype()),
                Argument::Scalar(dtype, _) => format!("a scalar of {dtype}"),
                Argument::Local(_) => "local memory".into(),
            };
            let declared = format!("{} {}", parameter.type_name, parameter.name);
            bail!(InvalidArgument, OP, "argument {index} of {name} ({declared}) needs {wanted}, not {given}");
        }
        if let Argument::Local(bytes) = argument {
            local_bytes = local_bytes.saturating_add(*bytes);
        }
    }
    // NVIDIA's cards have more than they report, and refuse cleanly. PoCL aborts.
    if local_bytes > info.local_memory && info.compute_capability.is_none() {
        let limit = info.local_memory;
        bail!(
            InvalidArgument,
            OP,
            "{name} needs {local_bytes} bytes of local memory, and {} has {limit}",
            info.label()
        );
    }
    Ok(())
}

/// The work-group's size: the one given or required, checked, or else one that fits.
pub(super) fn work_group(
    name: &str,
    signature: &Signature,
    global: &[usize],
    local: Option<&[usize]>,
    info: &DeviceInfo,
) -> Result<Vec<usize>> {
    if !(1..=3).contains(&global.len()) {
        bail!(InvalidArgument, OP, "the global size {global:?} must have one to three dimensions");
    }
    if global.iter().try_fold(1usize, |count, &size| count.checked_mul(size)).is_none() {
        bail!(InvalidArgument, OP, "the global size {global:?} has too many work-items to count");
    }
    let required = signature.required_group.as_ref().map(|sizes| &sizes[..global.len()]);
    let Some(local) = local.or(required) else { return Ok(fitting_group(global, signature.group_limit, info)) };
    let divides = |(&all, &group): (&usize, &usize)| group != 0 && all % group == 0;
    if local.len() != global.len() || !global.iter().zip(local).all(divides) {
        let way_out = "round the global size up, and guard the kernel";
        bail!(InvalidArgument, OP, "the work-group {local:?} does not divide the global size {global:?}; {way_out}");
    }
    let items = local.iter().fold(1usize, |count, &size| count.saturating_mul(size));
    if let Some(sizes) = signature.required_group {
        // The product also covers the dimensions that the launch leaves out.
        let is_as_required = required == Some(local) && sizes.iter().product::<usize>() == items;
        if !is_as_required {
            bail!(InvalidArgument, OP, "{name} requires a work-group of {sizes:?}, not {local:?}");
        }
    }
    let limit = signature.group_limit;
    let sizes = info.max_item_sizes;
    if items > limit || local.iter().zip(sizes).any(|(&size, most)| size > most) {
        bail!(
            InvalidArgument,
            OP,
            "the work-group {local:?} is too large: {name} allows {limit} work-items, within {sizes:?}"
        );
    }
    Ok(local.to_vec())
}

/// A user's kernel may have no bounds check, so the work-group must divide the global size. An OpenCL CPU compiles
/// again for each size of work-group, so there only powers of two are used.
fn fitting_group(global: &[usize], limit: usize, info: &DeviceInfo) -> Vec<usize> {
    let mut room = limit.min(USUAL_GROUP_SIZE);
    let mut group = Vec::with_capacity(global.len());
    for (&all, most) in global.iter().zip(info.max_item_sizes) {
        let mut divisors = (1..=room.min(most)).rev().filter(|size| all % size == 0);
        let power_of_two = divisors.clone().find(|size| size.is_power_of_two()).unwrap_or(1);
        let takes_power_of_two = power_of_two >= WARP_SIZE || info.kind == DeviceKind::OpenClCpu;
        let size = if takes_power_of_two { power_of_two } else { divisors.next().unwrap_or(1) };
        room /= size;
        group.push(size);
    }
    group
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chosen_group_divides_the_work_and_keeps_within_every_limit() {
        let gpu = DeviceInfo { kind: DeviceKind::Gpu, max_item_sizes: [1024, 1024, 64], ..DeviceInfo::host() };
        assert_eq!(fitting_group(&[1 << 20], 1024, &gpu), [256]);
        assert_eq!(fitting_group(&[1000], 1024, &gpu), [250]);
        assert_eq!(fitting_group(&[1009], 1024, &gpu), [1]);
        assert_eq!(fitting_group(&[96, 64], 128, &gpu), [32, 4]);
        assert_eq!(fitting_group(&[16, 16], 256, &DeviceInfo { max_item_sizes: [1024, 1, 1], ..gpu.clone() }), [16, 1]);
        assert_eq!(fitting_group(&[1000], 1024, &DeviceInfo { kind: DeviceKind::OpenClCpu, ..gpu }), [8]);
    }
}
