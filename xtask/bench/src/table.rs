//! The results, as a Markdown table that can be pasted into `docs/performance.md`.

use std::fmt::Display;

use crate::measure::{Comparison, Figure};

const HEADINGS: [&str; 5] = ["Work", "handseal", "Baseline", "Baseline's result", "Ratio"];

pub(crate) struct Row([String; HEADINGS.len()]);

impl Row {
    pub(crate) fn alone(work: &str, figure: impl Display) -> Self {
        Self([work.into(), figure.to_string(), String::new(), String::new(), String::new()])
    }

    pub(crate) fn new(work: &str, baseline: &str, best: &Comparison<impl Figure>) -> Self {
        Self([
            work.into(),
            best.subject.to_string(),
            baseline.into(),
            best.baseline.to_string(),
            format!("{:.2}", best.subject.ratio(best.baseline)),
        ])
    }
}

pub(crate) fn print(rows: &[Row]) {
    let head = [HEADINGS, ["---"; _]].map(|cells| Row(cells.map(String::from)));
    let lines = || head.iter().chain(rows).map(|Row(cells)| cells);
    let width = |column: usize| lines().map(|cells| cells[column].len()).max().unwrap_or(0);
    for cells in lines() {
        for (column, cell) in cells.iter().enumerate() {
            print!("| {cell:0$} ", width(column));
        }
        println!("|");
    }
}
