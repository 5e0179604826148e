//! The standard workloads on the best device, timed by criterion.
//!
//! `cargo bench --bench throughput -- [REGEX] [--save-baseline NAME | --baseline NAME]`
//!
//! Criterion has no unit for arithmetic, so its "elements" are floating-point operations here: read Gelem/s as GFLOP/s.

mod harness;
mod settled;
#[allow(dead_code, reason = "the peers' code and the targets are for the comparison")]
mod workloads;

use cltensor::Result;
use criterion::Throughput;
use harness::Harness;
use workloads::Work;

fn main() -> Result<()> {
    let device = settled::device()?;
    let mut harness = Harness::new(&device);
    let small = false;
    for workload in workloads::standard(&device, small) {
        let throughput = match workload.work {
            Work::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
            Work::Flops(flops) => Throughput::Elements(flops as u64),
        };
        let make_inputs = || workloads::to_device(&workload.host_inputs()?, &device);
        harness.measure("throughput", &workload.name, throughput, make_inputs, |inputs| (workload.run)(inputs)?.eval());
    }
    Ok(())
}
