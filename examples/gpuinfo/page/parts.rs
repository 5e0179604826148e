//! The sections of the page, and the parts that fill them.

use std::time::Instant;

use cltensor::{DType, Device};

use super::child::Findings;
use super::speed;
use crate::report;

#[derive(Clone, Copy, PartialEq)]
pub struct Section {
    pub title: &'static str,
    /// The first is a name. A section of plain text has none.
    pub columns: &'static [&'static str],
}

pub const DEVICES: Section = Section { title: "Devices and drivers", columns: &[] };
pub const SELF_TEST: Section = Section { title: "Self-test", columns: &["Group", "Passed", "Failed", "Time"] };
pub const KERNELS: Section = Section { title: "Kernels", columns: &["Work", "Kernels"] };
pub const SPEED: Section = Section { title: "Speed", columns: &["Work", "Time", "Rate"] };
pub const SECTIONS: [Section; 4] = [SELF_TEST, KERNELS, SPEED, DEVICES];

/// An error is the part's failure, and is shown whole.
pub type Done = Result<(), Box<dyn std::error::Error>>;
type DeviceJob = Box<dyn Fn(&Device, &mut Findings) -> Done>;

pub enum Job {
    Survey(fn(&mut Findings) -> Done),
    OnDevice(DeviceJob),
}

pub struct Part {
    pub name: String,
    pub job: Job,
}

impl Part {
    fn on_device(name: String, job: impl Fn(&Device, &mut Findings) -> Done + 'static) -> Part {
        Part { name, job: Job::OnDevice(Box::new(job)) }
    }

    pub fn needs_device(&self) -> bool {
        matches!(self.job, Job::OnDevice(_))
    }
}

/// In the order in which they run. Listing them does not touch OpenCL.
pub fn all() -> Vec<Part> {
    let mut parts = vec![
        Part { name: "devices".into(), job: Job::Survey(devices) },
        Part { name: "diagnosis".into(), job: Job::Survey(diagnosis) },
    ];
    for group in cltensor::self_test_groups() {
        parts.push(Part::on_device(format!("self-test: {group}"), move |device, out| self_test(device, group, out)));
    }
    for dtype in [DType::F32, DType::F16, DType::BF16, DType::F64] {
        parts.push(Part::on_device(format!("speed: {dtype} GEMM"), move |device, out| speed::gemm(device, dtype, out)));
    }
    parts.push(Part::on_device("speed: bandwidth".into(), speed::bandwidth));
    parts.push(Part::on_device("speed: transfers".into(), speed::transfers));
    parts.push(Part::on_device("speed: launches".into(), speed::launches));
    parts
}

/// Opens no device. The diagnosis does, and so is a part of its own.
fn devices(findings: &mut Findings) -> Done {
    let text = match cltensor::platforms() {
        Ok(platforms) if platforms.is_empty() => "There is no OpenCL platform.".into(),
        Ok(platforms) => report::list_platforms(&platforms),
        Err(error) => error.to_string(),
    };
    findings.text(DEVICES, &text);
    Ok(())
}

fn diagnosis(findings: &mut Findings) -> Done {
    let diagnosis = cltensor::diagnose();
    let mut text = format!("OpenCL library: {}", report::library(&diagnosis).unwrap_or("none"));
    if !diagnosis.findings.is_empty() {
        text += &format!("\n\n{diagnosis}");
    }
    findings.text(DEVICES, &text);
    Ok(())
}

fn self_test(device: &Device, group: &str, findings: &mut Findings) -> Done {
    let started = Instant::now();
    let test = cltensor::self_test_group(device, group)?;
    let time = format!("{:.1} s", started.elapsed().as_secs_f64());
    findings.row(SELF_TEST, &[group, &test.passed.to_string(), &test.failures.len().to_string(), &time]);
    if test.failures.is_empty() { Ok(()) } else { Err(test.failures.join("\n").into()) }
}
