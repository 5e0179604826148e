//! The command line, and the report in text or JSON.

use cltensor::{DType, Device, DeviceInfo, Diagnosis, PlatformInfo, Probe, SelfTestReport};
use serde_json::{Value, json};

use super::facts;

pub const USAGE: &str = "\
Usage: gpuinfo [--json] [--test [--only WORD]...] [--device SELECTOR]
       gpuinfo --report FILE [--only WORD]... [--time-limit SECONDS] [--device SELECTOR]

Shows the OpenCL devices, which one cltensor picks, and what is wrong when there is no GPU.

  --json             Print the same as JSON.
  --test             Run the self-test on the device.
  --device SELECTOR  Use this device: cpu, gpu, opencl, opencl:1 or opencl:<part of a name>.
                     The default is CLTENSOR_DEVICE, or else the best one.
  --report FILE      Write a Markdown page for a bug report: the device and its driver, the self-test, the kernels
                     chosen and their speed. A driver that crashes or hangs in one part loses only that part.
  --only WORD        Run only the self-test's groups, or the report's parts, whose names contain this.
  --time-limit SECONDS
                     Stop a part of the report after this long. The default is 300.

Exits with 1 if the requested device is missing or fails a test, and with 2 for a wrong argument.";

const LABEL_WIDTH: usize = 24;
const LINE_WIDTH: usize = 110;

#[derive(Default)]
struct Options {
    json: bool,
    test: bool,
    groups: Vec<&'static str>,
    selector: Option<String>,
}

impl Options {
    /// `None` asks for help.
    fn parse(arguments: &[String]) -> Result<Option<Options>, String> {
        let mut options = Options::default();
        let mut arguments = arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            match argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value))) {
                ("--json", None) => options.json = true,
                ("--test", None) => options.test = true,
                ("--device", attached) => {
                    let selector = attached.or_else(|| arguments.next()).ok_or("--device needs a selector")?;
                    options.selector = Some(selector.into());
                }
                ("--only", attached) => options.groups.extend(groups_named(attached.or_else(|| arguments.next()))?),
                ("-h" | "--help", None) => return Ok(None),
                _ => return Err(format!("unknown argument {argument}")),
            }
        }
        Ok(Some(options))
    }
}

/// The groups of the self-test whose names contain `word`.
fn groups_named(word: Option<&str>) -> Result<Vec<&'static str>, String> {
    let all = Vec::from_iter(cltensor::self_test_groups());
    let named = Vec::from_iter(all.iter().copied().filter(|name| word.is_some_and(|word| name.contains(word))));
    if named.is_empty() { Err(format!("--only needs a word from: {}", all.join(", "))) } else { Ok(named) }
}

/// With no `groups`, it runs them all.
fn self_test(device: &Device, groups: &[&str]) -> Vec<SelfTestReport> {
    if groups.is_empty() {
        return vec![cltensor::self_test(device)];
    }
    groups.iter().map(|name| cltensor::self_test_group(device, name).expect("it is listed")).collect()
}

/// Returns the exit status, or the message for a wrong command line.
pub fn run(arguments: &[String], mut print: impl FnMut(&str)) -> Result<u8, String> {
    let options = Options::parse(arguments).map_err(|mistake| format!("gpuinfo: {mistake}\n\n{USAGE}"))?;
    let Some(options) = options else {
        print(USAGE);
        return Ok(0);
    };
    let survey = Survey {
        platforms: cltensor::platforms().unwrap_or_default(),
        diagnosis: cltensor::diagnose(),
        best: Device::best(),
        requested: options.selector.as_deref().map(Device::open),
    };
    if !options.json {
        print(&survey.devices());
        // This part builds kernels. If a driver crashes on one, the part above has already been seen.
        print(&survey.choices());
    }

    let device = survey.requested.as_ref().unwrap_or(&survey.best);
    let mut reports = Vec::new();
    if let Ok(device) = device
        && (options.test || !options.groups.is_empty())
    {
        if !options.json {
            print(&format!("\nTesting {device}. The first run compiles its kernels, which can take a minute."));
        }
        reports = self_test(device, &options.groups);
    }
    let failures = Vec::from_iter(reports.iter().flat_map(|report| &report.failures));

    if options.json {
        let passed: usize = reports.iter().map(|report| report.passed).sum();
        let mut all = survey.json();
        all["self_test"] =
            if reports.is_empty() { Value::Null } else { json!({ "passed": passed, "failures": failures }) };
        print(&format!("{all:#}"));
    } else {
        for report in &reports {
            print(&report.to_string());
        }
    }
    Ok(u8::from(device.is_err() || !failures.is_empty()))
}

struct Survey {
    platforms: Vec<PlatformInfo>,
    diagnosis: Diagnosis,
    best: cltensor::Result<Device>,
    requested: Option<cltensor::Result<Device>>,
}

impl Survey {
    fn devices(&self) -> String {
        let library = format!("OpenCL library: {}", library(&self.diagnosis).unwrap_or("none"));
        if self.platforms.is_empty() { library } else { format!("{library}\n{}", list_platforms(&self.platforms)) }
    }

    fn choices(&self) -> String {
        let mut lines = Vec::new();
        for device in Device::all() {
            lines.push(format!("\nLarge matrix products on {device}"));
            lines.extend(matmul_kernels(&device).map(|(dtype, kernel)| row(2, dtype, &kernel)));
        }
        let outcome = |device: &cltensor::Result<Device>| match device {
            Ok(device) => format!("picks {device}"),
            Err(error) => format!("fails: {error}"),
        };
        lines.push(format!("\nDevice::best() {}", outcome(&self.best)));
        lines.extend(self.requested.iter().map(|device| format!("--device {}", outcome(device))));
        if !self.diagnosis.findings.is_empty() {
            lines.push(format!("\n{}", self.diagnosis));
        }
        lines.join("\n")
    }

    fn json(&self) -> Value {
        let probe = |probe: &Probe| json!({ "name": probe.name, "target": probe.target, "problem": probe.problem });
        let device = |info: &DeviceInfo| {
            let mut facts = facts::json(info);
            facts["matmul"] =
                json!(Device::open(&info.selector).ok().map(|open| Value::from_iter(matmul_kernels(&open))));
            facts
        };
        let platform = |platform: &PlatformInfo| {
            json!({
                "name": platform.name,
                "vendor": platform.vendor,
                "version": platform.version,
                "problem": platform.problem,
                "devices": Value::from_iter(platform.devices.iter().map(device)),
            })
        };
        let outcome = |device: &cltensor::Result<Device>| match device {
            Ok(device) => json!({ "selector": device.info().selector, "name": device.info().name }),
            Err(error) => json!({ "error": error.to_string() }),
        };
        let findings =
            self.diagnosis.findings.iter().map(|found| json!({ "problem": found.problem, "fix": found.fix }));
        json!({
            "library": library(&self.diagnosis),
            "platforms": Value::from_iter(self.platforms.iter().map(platform)),
            "best": outcome(&self.best),
            "requested": self.requested.as_ref().map(outcome),
            "libraries_tried": Value::from_iter(self.diagnosis.libraries.iter().map(probe)),
            "drivers": Value::from_iter(self.diagnosis.drivers.iter().map(probe)),
            "findings": Value::from_iter(findings),
        })
    }
}

pub fn library(diagnosis: &Diagnosis) -> Option<&str> {
    diagnosis.library().map(|library| library.target.as_deref().unwrap_or(&library.name))
}

pub fn list_platforms(platforms: &[PlatformInfo]) -> String {
    let mut lines = Vec::new();
    for platform in platforms {
        lines.push(format!("\nPlatform: {}", platform.name));
        lines.extend([row(2, "Vendor", &platform.vendor), row(2, "Version", &platform.version)]);
        if platform.devices.is_empty() {
            lines.push(row(2, "Devices", platform.problem.as_deref().unwrap_or("none")));
        }
        for device in &platform.devices {
            lines.push(format!("\n  {}: {}", device.selector, device.name));
            lines.extend(facts::rows(device).iter().map(|(label, value)| row(4, label, value)));
        }
    }
    lines.join("\n")
}

/// Each answer costs a build, and only on NVIDIA's tensor cores does the method depend on the dtype.
fn matmul_kernels(device: &Device) -> impl Iterator<Item = (&'static str, String)> {
    let all = [DType::F32, DType::F16, DType::BF16, DType::F64];
    let is_nvidia = device.info().compute_capability.is_some();
    let dtypes = all.into_iter().take(if is_nvidia { all.len() } else { 1 });
    dtypes.map(|dtype| (dtype.name(), device.matmul_kernel(dtype).unwrap_or_else(|error| error.to_string())))
}

/// A label, and a value that wraps in its own column.
fn row(indent: usize, label: &str, value: &str) -> String {
    let mut text = format!("{:indent$}{label:width$}", "", width = LABEL_WIDTH - indent - 1);
    let mut column = text.len();
    for word in value.split_whitespace() {
        if column + word.len() >= LINE_WIDTH && column >= LABEL_WIDTH {
            column = LABEL_WIDTH - 1;
            text += &format!("\n{:column$}", "");
        }
        text += &format!(" {word}");
        column += 1 + word.len();
    }
    text
}
