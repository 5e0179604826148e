//! `--report FILE`: one Markdown page about a device, for a bug report.
//!
//! This process never calls OpenCL. Each part runs in a child, so a driver that crashes or hangs loses only that part,
//! and the page is written again after each.

mod child;
mod markdown;
mod parts;
mod request;
mod speed;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

pub use child::{PART_FLAG, serve};
use markdown::Page;
pub use request::Request;

/// After this many parts in a row have not got as far as an open device, the rest are not tried.
const ATTEMPTS_TO_OPEN: usize = 2;

/// Returns the exit status, or the message for a wrong request.
pub fn write(request: &Request) -> Result<u8, String> {
    let mut parts = parts::all();
    let names: Vec<String> = parts.iter().map(|part| part.name.clone()).collect();
    if let Some(word) = request.only.iter().find(|word| !names.iter().any(|name| name.contains(*word))) {
        return Err(format!("gpuinfo: no part's name contains \"{word}\"; the parts are:\n  {}", names.join("\n  ")));
    }
    parts.retain(|part| request.only.is_empty() || request.only.iter().any(|word| part.name.contains(word)));

    let unwritable = |error| format!("gpuinfo: cannot write {}: {error}", request.file.display());
    let file = destination(&request.file).map_err(unwritable)?;
    let mut page = Page::new(request.selector.as_deref(), &parts, names.len());
    replace(&file, &page.render()).map_err(unwritable)?;

    let mut unopened = 0;
    for (index, part) in parts.iter().enumerate() {
        progress(&format!("[{:>2}/{}] {:<36}", index + 1, parts.len(), part.name));
        let started = Instant::now();
        let outcome = if part.needs_device() && unopened == ATTEMPTS_TO_OPEN {
            child::Outcome::not_run("not run, as the device does not open".into())
        } else {
            let outcome = child::run(part, request.selector.as_deref(), request.time_limit)
                .unwrap_or_else(|error| child::Outcome::not_run(format!("could not be run: {error}")));
            unopened = if part.needs_device() && outcome.device.is_none() { unopened + 1 } else { 0 };
            outcome
        };
        let seconds = started.elapsed().as_secs_f64();
        progress(&format!("{seconds:>4.0} s  {}\n", outcome.trouble.as_deref().unwrap_or("ok")));
        page.add(outcome);
        replace(&file, &page.render()).map_err(unwritable)?;
    }
    progress(&format!("{} The page is {}\n", page.verdict(), request.file.display()));
    Ok(u8::from(page.troubles() > 0))
}

/// A closed terminal is no reason to lose the page.
fn progress(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The file behind any link. One that exists must be a regular file that may be written, since it will be replaced.
fn destination(path: &Path) -> io::Result<PathBuf> {
    match std::fs::metadata(path) {
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        Ok(_) => std::fs::OpenOptions::new().write(true).open(path).and_then(|_| path.canonicalize()),
        Err(_) => std::path::absolute(path),
    }
}

/// By a rename, so that the page is whole at every moment, and after a driver has taken the machine down.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    file.write_all(text.as_bytes())?;
    if let Ok(old) = std::fs::metadata(path) {
        file.as_file().set_permissions(old.permissions())?;
    }
    // Some network folders refuse this.
    let _ = file.as_file().sync_data();
    file.persist(path)?;
    Ok(())
}
