//! Every configuration for matrix units: on a card that has them, else on a CPU with stand-ins for the instructions.

use super::super::config::*;
use super::super::instructions::MatrixUnit;
use super::super::stand_ins::{EMULATED, is_emulated};
use super::cases::Case;
use super::cases::Lay::*;
use super::kernels::{ALIGNED, OBLONG, ODD, around};
use super::{cards, force, open_with, skip};
use crate::DType::{self, BF16, F16, F64};
use crate::backend::opencl::KernelStyle;
use crate::testing::ran_apart_or_skipped;
use crate::{Device, DeviceInfo, DeviceKind};

pub(crate) const UNITS: [MatrixUnit; 5] = [
    MatrixUnit::Rdna3,
    MatrixUnit::Rdna4,
    MatrixUnit::Cdna,
    MatrixUnit::Xmx { lanes: 8 },
    MatrixUnit::Xmx { lanes: 16 },
];

/// Makes a CPU play a card, with stand-ins for its matrix units.
pub(super) fn play(info: &mut DeviceInfo, card: DeviceInfo) {
    info.name = format!("{EMULATED} {}", card.name);
    info.compute_capability = card.compute_capability;
    info.sub_group_sizes = card.sub_group_sizes;
    info.extensions.extend(card.extensions);
}

/// The device itself if it has a config's matrix units, else a CPU that plays such a card, if it has the room.
pub(crate) fn with_units_for(config: Config, dtype: DType) -> Option<Device> {
    let room = if matches!(config, Config::Wgmma { .. }) { 256 << 10 } else { 128 << 10 };
    let device = open_with(KernelStyle::Gpu, |info| {
        if info.kind == DeviceKind::OpenClCpu && info.local_memory >= room {
            play(info, cards::all().into_iter().map(|card| card.1).rfind(|card| config.suits(card, dtype)).unwrap());
        }
    })?;
    if !config.suits(device.info(), dtype) {
        skip(&format!(
            "{device} lacks {config} for {dtype}, and is no CPU with the {room} bytes of local memory to play it"
        ));
        return None;
    }
    Some(device)
}

/// `layout` is a place in `ALIGNED`.
fn force_edges(device: &Device, config: Config, dtype: DType, layout: usize) {
    let tile = config.tile().unwrap();
    let is_real = !is_emulated(device.info());
    let case = |sizes, lays| Case::new(dtype, sizes, lays);
    for sizes in around(tile, 1).into_iter().step_by(if is_real { 1 } else { 2 }) {
        force(device, config, 1, &case(sizes, ALIGNED[layout]));
    }
    force(device, config, 1, &case([tile.m, tile.n + 4, 6 * tile.k], ALIGNED[layout]).adding(Rows));
    // Whole pieces, which no kernel copies, and tiles cut short every way.
    force(device, config, 1, &case([24, tile.n + 8, tile.k + 8], ALIGNED[layout]).adding(OddColumns));
    force(device, config, 2, &case([21, 27, 70], ODD[layout]).adding(Repeated).batched(&[2]));
    force(device, config, 2, &case([20, 28, 70], ALIGNED[layout]));
    if is_real {
        force(device, config, 1, &case(OBLONG, ALIGNED[layout]));
        force(device, config, 1, &case([150, 170, 90], [Reversed, Shared]).batched(&[2, 3]));
    }
}

/// Each configuration, with a dtype and a layout. Those of one instruction read both operands both ways between them.
fn programs() -> Vec<(Config, DType, usize)> {
    let mut programs =
        vec![(MMA_LARGE, F16, 0), (MMA_SMALL, BF16, 3), (MMA_F64_LARGE, F64, 2), (MMA_F64_SMALL, F64, 1)];
    programs.extend([(WGMMA_LARGE, BF16, 2), (WGMMA_SMALL, BF16, 1), (WGMMA_SMALL, F16, 0)]);
    for (unit, layout) in UNITS.into_iter().zip([0, 1, 2, 3, 0]) {
        let [large, small] = unit.configs();
        programs.extend([(large, F16, layout), (small, BF16, 3 - layout)]);
    }
    programs.extend([(MatrixUnit::Dot2.large_config(), F16, 1), (MatrixUnit::Dot2.small_config(), F16, 2)]);
    programs
}

#[test]
fn every_configuration_that_the_card_has_is_right_in_every_layout() {
    let Some(device) = super::open(KernelStyle::Gpu) else { return };
    let own: Vec<_> = programs().into_iter().filter(|&(config, dtype, _)| config.suits(device.info(), dtype)).collect();
    if own.is_empty() {
        return skip(&format!("{device} has no matrix units that the crate can use"));
    }
    for (config, dtype, _) in own {
        (0..4).for_each(|layout| force_edges(&device, config, dtype, layout));
    }
}

fn emulate(programs: &[(Config, DType, usize)]) {
    let devices: Vec<_> = programs.iter().map(|&(config, dtype, _)| with_units_for(config, dtype)).collect();
    if devices.iter().all(Option::is_none) || ran_apart_or_skipped() {
        return;
    }
    for (device, &(config, dtype, layout)) in devices.iter().zip(programs) {
        device.iter().for_each(|device| force_edges(device, config, dtype, layout));
    }
}

#[test]
fn a_configuration_of_each_of_nvidias_instructions_is_right() {
    emulate(&[(MMA_SMALL, BF16, 3), (WGMMA_SMALL, F16, 0)]);
}

#[test]
fn a_configuration_for_amd_and_one_for_intel_are_right() {
    emulate(&[(MatrixUnit::Rdna3.small_config(), BF16, 3), (MatrixUnit::Xmx { lanes: 16 }.small_config(), BF16, 0)]);
}

#[test]
#[ignore = "takes minutes; .ci/matrix-units runs it"]
fn every_configuration_is_right_with_stand_ins() {
    crate::testing::child::in_shares(2, |share| {
        for (config, dtype, layout) in programs().into_iter().skip(share).step_by(2) {
            let device = with_units_for(config, dtype).expect("a device that can play every card");
            force_edges(&device, config, dtype, layout);
            println!("right: {config} for {dtype} as {}", device.info().name);
        }
    });
}
