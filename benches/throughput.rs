//! The standard workloads on the best device, alone, in GB/s and GFLOP/s.
//!
//! `cargo bench --bench throughput -- [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`

mod workloads;

use cltensor::{Device, Result};
use workloads::timing::{median_time, spell};
use workloads::{Options, Outcome, Table, Workload};

fn cells(workload: &Workload, device: &Device, options: &Options) -> Outcome<String> {
    let inputs = workload.host_inputs()?.iter().map(|input| input.to_device(device)).collect::<Result<Vec<_>>>()?;
    let seconds = options.median_of_rounds(|| median_time(device, || (workload.run)(&inputs)?.eval()))?;
    Ok(format!("{} | {}", spell(seconds), workload.work.rate(seconds)))
}

fn main() -> Outcome<()> {
    let options = Options::parse(&[])?;
    let device = Device::best()?;
    println!("{}.\n", workloads::describe(&device));
    let mut table = Table::start("Work | Time | Throughput", "lrr");
    for workload in workloads::standard(&device, options.small).iter().filter(|row| options.wants(&row.name)) {
        table.row(&workload.name, cells(workload, &device, &options));
    }
    table.finish()
}
