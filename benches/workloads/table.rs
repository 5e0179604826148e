//! A Markdown table that is printed row by row, in which a row that fails does not stop the rest.

use super::Outcome;

pub struct Table {
    columns: usize,
    failures: usize,
}

impl Table {
    /// `alignment` has an `l` or an `r` for each column.
    pub fn start(header: &str, alignment: &str) -> Table {
        let rule: String = alignment.chars().map(|side| if side == 'r' { "--:|" } else { "---|" }).collect();
        println!("| {header} |\n|{rule}");
        Table { columns: alignment.len(), failures: 0 }
    }

    pub fn row(&mut self, name: &str, cells: Outcome<String>) {
        let cells = cells.unwrap_or_else(|error| {
            self.failures += 1;
            eprintln!("{name}: {error}");
            format!("{}**failed**", "| ".repeat(self.columns - 2))
        });
        println!("| {name} | {cells} |");
    }

    pub fn finish(self) -> Outcome<()> {
        match self.failures {
            0 => Ok(()),
            count => Err(format!("{count} of cltensor's results are missing or wrong").into()),
        }
    }
}

/// A speed as a multiple of another's, with the ratio to aim for.
pub fn beside_target(ratio: f64, other: &str, target: f64) -> String {
    format!("**{ratio:.2} x {other}** (target {target}{})", if ratio < target { ", behind" } else { "" })
}
