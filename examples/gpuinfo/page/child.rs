//! One part in a process of its own: what the child writes, and how the parent watches it.
//!
//! The child adds a line of JSON to a file for each thing that it learns, so whatever came before a crash is kept. Its
//! standard output and error go to another file, since drivers print there.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use cltensor::Device;
use serde_json::{Value, json};

use super::parts::{self, Job, Part, Section};

/// A child's arguments are this, the part's name, the file for its findings, and the selector if there is one.
pub const PART_FLAG: &str = "--part-of-report";
/// A driver needs no longer than this to list its devices and open one.
const TIME_TO_OPEN: Duration = Duration::from_secs(60);
/// How much of the end of a child's output is kept.
const OUTPUT_BYTES: u64 = 4000;

/// Where a part puts what it finds.
pub struct Findings(File);

impl Findings {
    fn send(&mut self, message: Value) {
        self.0.write_all(format!("{message}\n").as_bytes()).expect("the temporary folder can be written");
    }

    pub fn row(&mut self, section: Section, cells: &[&str]) {
        self.send(json!({ "section": section.title, "row": cells }));
    }

    pub fn text(&mut self, section: Section, text: &str) {
        self.send(json!({ "section": section.title, "text": text }));
    }
}

/// The child's `main`.
pub fn serve(name: &str, findings: &Path, selector: Option<&str>) -> ExitCode {
    // The parent holds the other end, so a hung child does not outlive a killed parent and keep the card.
    std::thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        std::process::abort();
    });
    let part = parts::all().into_iter().find(|part| part.name == name).expect("the parent has the same parts");
    let mut findings = Findings(File::options().append(true).open(findings).expect("the parent has made the file"));
    let outcome = match part.job {
        Job::Survey(job) => job(&mut findings),
        Job::OnDevice(job) => selector.map_or_else(Device::best, Device::open).map_err(Into::into).and_then(|device| {
            findings.send(json!({ "device": format!("{device}, driver {}", device.info().driver_version) }));
            job(&device, &mut findings)
        }),
    };
    findings.send(json!({ "finished": true, "error": outcome.err().map(|error| error.to_string()) }));
    ExitCode::SUCCESS
}

/// What the parent learned from a child.
#[derive(Default)]
pub struct Outcome {
    /// The device and its driver, if it opened.
    pub device: Option<String>,
    /// Each with its section's title.
    pub rows: Vec<(String, Vec<String>)>,
    pub texts: Vec<(String, String)>,
    /// What went wrong, in a few words.
    pub trouble: Option<String>,
    /// The error, and the end of what the child printed.
    pub details: String,
}

impl Outcome {
    pub fn not_run(trouble: String) -> Outcome {
        Outcome { trouble: Some(trouble), ..Outcome::default() }
    }
}

pub fn run(part: &Part, selector: Option<&str>, limit: Duration) -> io::Result<Outcome> {
    let findings = tempfile::NamedTempFile::new()?;
    let mut output = tempfile::tempfile()?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args([PART_FLAG, &part.name]).arg(findings.path()).args(selector);
    // The speeds are those of the settled state.
    command.env("CLTENSOR_SPECIALIZE", "always");
    let mut child = command.stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;

    let started = Instant::now();
    let mut status = wait(&mut child, limit.min(TIME_TO_OPEN))?;
    if status.is_none() && findings.as_file().metadata()?.len() > 0 {
        status = wait(&mut child, limit.saturating_sub(started.elapsed()))?;
    }
    let waited = started.elapsed().as_secs();
    if status.is_none() {
        child.kill()?;
        // A process that is stuck inside the kernel's driver may never end.
        wait(&mut child, Duration::from_secs(5))?;
    }

    let mut outcome = Outcome::default();
    let mut finished = false;
    let string = |value: &Value| value.as_str().map(String::from);
    // A crash can leave half a line.
    for message in serde_json::Deserializer::from_slice(&std::fs::read(&findings)?).into_iter::<Value>().flatten() {
        let section = string(&message["section"]).unwrap_or_default();
        let cells = message["row"].as_array().map(|cells| cells.iter().filter_map(string).collect());
        outcome.rows.extend(cells.map(|cells| (section.clone(), cells)));
        outcome.texts.extend(string(&message["text"]).map(|text| (section, text)));
        outcome.device = outcome.device.or(string(&message["device"]));
        outcome.details.extend(string(&message["error"]).map(|error| error + "\n"));
        finished |= message["finished"] == true;
    }
    let when = match (finished, &outcome.device) {
        (true, _) => " while exiting",
        (false, None) if part.needs_device() => " while opening the device",
        _ => "",
    };
    outcome.trouble = match status {
        None => Some(format!("hung{when}, and was stopped after {waited} s")),
        Some(status) if !status.success() || !finished => Some(format!("crashed{when}, with {status}")),
        Some(_) => (!outcome.details.is_empty()).then(|| "failed".into()),
    };
    outcome.details += &end_of(&mut output)?;
    Ok(outcome)
}

/// `None` if it still runs.
fn wait(child: &mut Child, limit: Duration) -> io::Result<Option<ExitStatus>> {
    let started = Instant::now();
    while child.try_wait()?.is_none() && started.elapsed() < limit {
        std::thread::sleep(Duration::from_millis(20));
    }
    child.try_wait()
}

fn end_of(file: &mut File) -> io::Result<String> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(OUTPUT_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
