//! The page's text. Whatever a driver or the environment said is put in code spans and blocks, so that it stays text.

use std::env::consts::{ARCH, OS};

use super::child::Outcome;
use super::parts::{Part, SECTIONS, Section};

/// The variables that choose or change a driver.
const SETTINGS: [&str; 6] = ["CLTENSOR_", "OCL_ICD_", "POCL_", "RUSTICL_", "OCLGRIND_", "CUDA_VISIBLE_DEVICES"];
/// A driver that fails every build says much the same each time, and a bug tracker limits a page's size.
const DETAIL_CHARACTERS: usize = 6000;

pub struct Page {
    selector: Option<String>,
    names: Vec<String>,
    /// The number of parts in a whole report.
    whole: usize,
    /// For the first of `names`.
    outcomes: Vec<Outcome>,
}

impl Page {
    pub fn new(selector: Option<&str>, parts: &[Part], whole: usize) -> Page {
        let names = parts.iter().map(|part| part.name.clone()).collect();
        Page { selector: selector.map(String::from), names, whole, outcomes: Vec::new() }
    }

    pub fn add(&mut self, outcome: Outcome) {
        self.outcomes.push(outcome);
    }

    pub fn troubles(&self) -> usize {
        self.outcomes.iter().filter(|outcome| outcome.trouble.is_some()).count()
    }

    pub fn verdict(&self) -> String {
        let done = self.outcomes.len();
        let count = self.names.len();
        let mut verdict = format!("{} of {count} parts passed.", done - self.troubles());
        if let Some(next) = self.names.get(done) {
            verdict += &format!(" Unfinished: this was written before \"{next}\" ran.");
        }
        if count < self.whole {
            verdict += &format!(" Another {} were not asked for.", self.whole - count);
        }
        verdict
    }

    pub fn render(&self) -> String {
        let mut blocks = vec!["# cltensor report".into(), format!("**{}**", self.verdict()), self.setting()];
        blocks.extend(self.what_went_wrong());
        blocks.extend(SECTIONS.into_iter().flat_map(|section| self.section(section)));
        blocks.join("\n\n") + "\n"
    }

    fn setting(&self) -> String {
        // A GPU that stops opening leaves later parts on another device, which must show.
        let mut devices: Vec<_> = self.outcomes.iter().filter_map(|outcome| outcome.device.as_deref()).collect();
        devices.dedup();
        let mut lines: Vec<String> =
            devices.into_iter().map(|device| format!("- Device: {}", code_span(device))).collect();
        let build = if cfg!(debug_assertions) { "a debug build, which is slower" } else { "a release build" };
        lines.push(format!("- cltensor {} on {OS}, {ARCH}; {build}", env!("CARGO_PKG_VERSION")));
        lines.extend(self.selector.iter().map(|selector| format!("- {}", code_span(&format!("--device {selector}")))));
        let variables = std::env::vars_os().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let settings = variables.filter(|variable| SETTINGS.iter().any(|start| variable.starts_with(start)));
        lines.extend(settings.map(|setting| format!("- {}", code_span(&setting))));
        lines.join("\n")
    }

    fn what_went_wrong(&self) -> Vec<String> {
        let mut blocks = Vec::from_iter((self.troubles() > 0).then(|| "## What went wrong".to_string()));
        let parts: Vec<_> = self.names.iter().map(String::as_str).zip(&self.outcomes).collect();
        for alike in parts.chunk_by(|(_, a), (_, b)| (&a.trouble, &a.details) == (&b.trouble, &b.details)) {
            let names = Vec::from_iter(alike.iter().map(|part| part.0));
            let outcome = alike[0].1;
            let Some(trouble) = &outcome.trouble else { continue };
            blocks.push(format!("**{}**: {trouble}.", names.join("; ")));
            blocks.extend((!outcome.details.trim().is_empty()).then(|| code_block(&shortened(&outcome.details))));
        }
        blocks
    }

    fn section(&self, Section { title, columns }: Section) -> Vec<String> {
        let line = |cells: Vec<String>| format!("\n| {} |", cells.join(" | "));
        let rows = self.outcomes.iter().flat_map(|outcome| &outcome.rows).filter(|row| row.0 == title);
        let rows: String = rows.map(|(_, cells)| line(cells.iter().map(|text| cell(text)).collect())).collect();
        let texts = self.outcomes.iter().flat_map(|outcome| &outcome.texts).filter(|text| text.0 == title);
        let mut blocks: Vec<String> = texts.map(|(_, text)| code_block(text)).collect();
        if !rows.is_empty() {
            blocks.insert(0, format!("| {} |\n|{}{rows}", columns.join(" | "), "---|".repeat(columns.len())));
        }
        if !blocks.is_empty() {
            blocks.insert(0, format!("## {title}"));
        }
        blocks
    }
}

/// Its start and its end, where it is long.
fn shortened(text: &str) -> String {
    let letters: Vec<char> = text.chars().collect();
    let half = DETAIL_CHARACTERS / 2;
    let left_out = letters.len().saturating_sub(DETAIL_CHARACTERS);
    if left_out == 0 {
        return text.into();
    }
    let start = String::from_iter(&letters[..half]);
    let end = String::from_iter(&letters[half + left_out..]);
    format!("{start}\n[{left_out} characters left out]\n{end}")
}

/// Control characters are spelled out, but for those in `kept`.
fn printable(text: &str, kept: &[char]) -> String {
    let plain = |letter: char| !letter.is_control() || kept.contains(&letter);
    text.chars().map(|letter| if plain(letter) { letter.into() } else { letter.escape_default().to_string() }).collect()
}

/// More backticks than any run of them in `text`.
fn fence(text: &str, least: usize) -> String {
    "`".repeat(text.split(|letter| letter != '`').map(|run| run.len() + 1).fold(least, usize::max))
}

fn code_block(text: &str) -> String {
    let fence = fence(text, 3);
    format!("{fence}text\n{}\n{fence}", printable(&text.replace("\r\n", "\n"), &['\n', '\t']).trim_matches('\n'))
}

fn code_span(text: &str) -> String {
    let fence = fence(text, 1);
    let gap = if text.contains('`') { " " } else { "" };
    format!("{fence}{gap}{}{gap}{fence}", printable(text, &[]))
}

/// Cells hold the crate's own words and figures.
fn cell(text: &str) -> String {
    let escape = |letter: char| if "\\`*_[]<>|&~$".contains(letter) { format!("\\{letter}") } else { letter.into() };
    printable(text, &[]).chars().map(escape).collect()
}
