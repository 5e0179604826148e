//! A profile in Chrome's trace event format.

use std::path::Path;

use super::{Profile, plural};
use crate::backend::{Activity, Span};
use crate::{Error, ErrorSource, Result};

impl Profile {
    /// The timeline as Chrome trace JSON, with one track each for kernels, transfers and builds.
    pub fn chrome_trace(&self) -> String {
        // An event of phase `M` names the process or a track, and one of phase `X` is a span of time.
        let name_event = |what, track, name: &str| {
            format!(r#"{{"ph":"M","pid":1,"tid":{track},"name":"{what}","args":{{"name":{}}}}}"#, quoted(name))
        };
        let track = |activity| activity as usize + 1;
        let mut events = vec![name_event("process_name", 0, &self.device)];
        for activity in [Activity::Kernel, Activity::Transfer, Activity::Build] {
            events.push(name_event("thread_name", track(activity), plural(activity)));
        }
        events.extend(self.spans.iter().map(|Span { work, start, duration }| {
            format!(
                r#"{{"ph":"X","pid":1,"tid":{},"name":{},"ts":{:.3},"dur":{:.3},"args":{{"bytes":{},"flops":{}}}}}"#,
                track(work.activity),
                quoted(&work.name),
                start.saturating_duration_since(self.start).as_secs_f64() * 1e6,
                duration.as_secs_f64() * 1e6,
                work.bytes,
                work.flops,
            )
        }));
        format!("{{\"traceEvents\":[\n{}\n]}}\n", events.join(",\n"))
    }

    /// Writes [`chrome_trace`](Profile::chrome_trace) to a file, for Perfetto or `chrome://tracing` to open.
    ///
    /// ```
    /// let ((), profile) = cltensor::Device::cpu().profile(|| ())?;
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let folder = folder.path();
    /// profile.write_chrome_trace(folder.join("trace.json"))?;
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "export_chrome_trace")]
    pub fn write_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        std::fs::write(path, self.chrome_trace()).map_err(|error| Error::File {
            op: "write_chrome_trace",
            path: path.into(),
            detail: error.to_string(),
            source: Some(ErrorSource::new(error)),
        })
    }
}

/// A JSON string.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' | '\0'..' ' => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
