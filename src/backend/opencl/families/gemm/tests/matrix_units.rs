//! Every configuration for matrix units: on a card that has them, else on a CPU with stand-ins for the instructions.

use super::super::method::*;
use super::cases::Case;
use super::cases::Lay::*;
use super::kernels::{ALIGNED, OBLONG, ODD, around};
use super::{cards, force, open_with, skip};
use crate::DType::{self, BF16, F16, F64};
use crate::backend::opencl::KernelStyle;
use crate::testing::ran_apart;
use crate::{Device, DeviceInfo, DeviceKind};

const EMULATED: &str = "emulated";
/// In a card's name, makes its stand-in flush subnormal operands, as MI200's does.
pub(super) const FLUSHING: &str = "flushing";
pub(super) const UNITS: [Unit; 5] =
    [Unit::Rdna3, Unit::Rdna4, Unit::Cdna, Unit::Xmx { lanes: 8 }, Unit::Xmx { lanes: 16 }];

pub(super) fn is_emulated(info: &DeviceInfo) -> bool {
    info.name.starts_with(EMULATED)
}

/// What takes the place of a method's instructions on this device, if anything.
pub(crate) fn stand_in(method: Method, info: &DeviceInfo) -> Option<&'static str> {
    is_emulated(info).then_some(match method {
        Method::Waves { .. } if info.amd_chip() == Some("gfx90a") || info.name.contains(FLUSHING) => {
            concat!("#define FLUSHES_OPERANDS\n", include_str!("emulated_waves.cl"))
        }
        Method::Waves { .. } => include_str!("emulated_waves.cl"),
        _ => include_str!("emulated_ptx.cl"),
    })
}

/// Makes a CPU play a card, with stand-ins for its matrix units.
pub(super) fn play(info: &mut DeviceInfo, card: DeviceInfo) {
    info.name = format!("{EMULATED} {}", card.name);
    info.compute_capability = card.compute_capability;
    info.sub_group_sizes = card.sub_group_sizes;
    info.extensions.extend(card.extensions);
}

/// The device itself if it has a method's matrix units, else a CPU that plays such a card, if it has the room.
pub(super) fn with_units_for(method: Method, dtype: DType) -> Option<Device> {
    let room = if matches!(method, Method::Wgmma { .. }) { 256 << 10 } else { 128 << 10 };
    let device = open_with(KernelStyle::Gpu, |info| {
        if info.kind == DeviceKind::OpenClCpu && info.local_memory >= room {
            play(info, cards::all().into_iter().map(|card| card.1).rfind(|card| method.suits(card, dtype)).unwrap());
        }
    })?;
    if !method.suits(device.info(), dtype) {
        skip(&format!(
            "{device} lacks {method} for {dtype}, and is no CPU with the {room} bytes of local memory to play it"
        ));
        return None;
    }
    Some(device)
}

/// `layout` is a place in `ALIGNED`.
fn force_edges(device: &Device, method: Method, dtype: DType, layout: usize) {
    let tile = method.tile().unwrap();
    let is_real = !is_emulated(device.info());
    let case = |sizes, lays| Case::new(dtype, sizes, lays);
    for sizes in around(tile, 1).into_iter().step_by(if is_real { 1 } else { 2 }) {
        force(device, method, 1, &case(sizes, ALIGNED[layout]));
    }
    force(device, method, 1, &case([tile.m, tile.n + 4, 6 * tile.k], ALIGNED[layout]).adding(Rows));
    // Whole pieces, which no kernel copies, and tiles cut short every way.
    force(device, method, 1, &case([24, tile.n + 8, tile.k + 8], ALIGNED[layout]).adding(OddColumns));
    force(device, method, 2, &case([21, 27, 70], ODD[layout]).adding(Repeated).batched(&[2]));
    force(device, method, 2, &case([20, 28, 70], ALIGNED[layout]));
    if is_real {
        force(device, method, 1, &case(OBLONG, ALIGNED[layout]));
        force(device, method, 1, &case([150, 170, 90], [Reversed, Shared]).batched(&[2, 3]));
    }
}

/// Each configuration, with a dtype and a layout. Those of one instruction read both operands both ways between them.
fn programs() -> Vec<(Method, DType, usize)> {
    let mut programs =
        vec![(MMA_LARGE, F16, 0), (MMA_SMALL, BF16, 3), (MMA_F64_LARGE, F64, 2), (MMA_F64_SMALL, F64, 1)];
    programs.extend([(WGMMA_LARGE, BF16, 2), (WGMMA_SMALL, BF16, 1), (WGMMA_SMALL, F16, 0)]);
    for (unit, layout) in UNITS.into_iter().zip([0, 1, 2, 3, 0]) {
        let [large, small] = unit.methods();
        programs.extend([(large, F16, layout), (small, BF16, 3 - layout)]);
    }
    programs
}

#[test]
fn every_configuration_that_the_card_has_is_right_in_every_layout() {
    let Some(device) = super::open(KernelStyle::Gpu) else { return };
    let own: Vec<_> = programs().into_iter().filter(|&(method, dtype, _)| method.suits(device.info(), dtype)).collect();
    if own.is_empty() {
        return skip(&format!("{device} has no matrix units that the crate can use"));
    }
    for (method, dtype, _) in own {
        (0..4).for_each(|layout| force_edges(&device, method, dtype, layout));
    }
}

fn emulate(programs: &[(Method, DType, usize)]) {
    let devices: Vec<_> = programs.iter().map(|&(method, dtype, _)| with_units_for(method, dtype)).collect();
    if devices.iter().all(Option::is_none) || ran_apart() {
        return;
    }
    for (device, &(method, dtype, layout)) in devices.iter().zip(programs) {
        device.iter().for_each(|device| force_edges(device, method, dtype, layout));
    }
}

#[test]
fn a_configuration_of_each_of_nvidias_instructions_is_right() {
    emulate(&[(MMA_SMALL, BF16, 3), (WGMMA_SMALL, F16, 0)]);
}

#[test]
fn a_configuration_for_amd_and_one_for_intel_are_right() {
    emulate(&[(Unit::Rdna3.methods()[1], BF16, 3), (Unit::Xmx { lanes: 16 }.methods()[1], BF16, 0)]);
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_configuration_is_right_with_stand_ins() {
    crate::testing::child::in_shares(2, |share| {
        for (method, dtype, layout) in programs().into_iter().skip(share).step_by(2) {
            let device = with_units_for(method, dtype).expect("a device that can play every card");
            force_edges(&device, method, dtype, layout);
            println!("right: {method} for {dtype} as {}", device.info().name);
        }
    });
}
