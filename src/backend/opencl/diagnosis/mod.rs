//! Why there is no usable GPU: what is installed, and what to do about it.

mod advice;
mod survey;

use std::fmt;

pub(crate) use survey::Survey;

/// One library or driver file that was looked at.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Probe {
    /// The library's name, or the path of an `.icd` file.
    pub name: String,
    /// The file that the name led to, or the library that the `.icd` file names, where that is known.
    pub target: Option<String>,
    /// Why it cannot be used, if it cannot.
    pub problem: Option<String>,
}

/// Something that is wrong, with its likely fix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub problem: String,
    /// What to do.
    pub fix: String,
}

/// What [`diagnose`](crate::diagnose) found. It prints as a report that ends with the likely fix.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Diagnosis {
    /// The OpenCL libraries that were tried, in order. The last one is in use, unless it has a problem.
    pub libraries: Vec<Probe>,
    /// The `.icd` files that register drivers with that library.
    pub drivers: Vec<Probe>,
    /// The likeliest cause first. Empty when a GPU is usable and the settings are right.
    pub findings: Vec<Finding>,
}

impl Diagnosis {
    /// The OpenCL library in use.
    pub fn library(&self) -> Option<&Probe> {
        self.libraries.last().filter(|library| library.problem.is_none())
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if let Some(target) = self.target.as_ref().filter(|&target| *target != self.name) {
            write!(f, " -> {target}")?;
        }
        write!(f, ": {}", self.problem.as_deref().unwrap_or("loads"))
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for (title, probes) in [("OpenCL libraries tried", &self.libraries), ("Registered drivers", &self.drivers)] {
            lines.push(format!("{title}:{}", if probes.is_empty() { " none found" } else { "" }));
            lines.extend(probes.iter().map(|probe| format!("  {probe}")));
        }
        lines.extend(
            self.findings.iter().map(|found| format!("\nProblem: {}\nLikely fix: {}", found.problem, found.fix)),
        );
        f.write_str(&lines.join("\n"))
    }
}
