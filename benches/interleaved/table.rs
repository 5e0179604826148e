//! A Markdown table that is printed row by row, in which a row that fails does not stop the rest.
//!
//! `results.py` finds the columns by their titles.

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

    pub fn row(&mut self, name: &str, cells: Outcome<Vec<String>>) {
        match cells {
            Ok(cells) => println!("| {name} | {} |", cells.join(" | ")),
            Err(error) => {
                self.failures += 1;
                eprintln!("{name}: {error}");
                println!("| {name} | **failed** {}", "| ".repeat(self.columns - 1).trim_end());
            }
        }
    }

    pub fn finish(self) -> Outcome<()> {
        match self.failures {
            0 => Ok(()),
            count => Err(format!("{count} of cltensor's results are missing or wrong").into()),
        }
    }
}
