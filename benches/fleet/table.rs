//! Results, for people. They go to standard error, and leave standard output to the JSON.

use std::time::Duration;

use comfy_table::{Table, presets::ASCII_MARKDOWN};

/// Figures of a single run, each told as soon as it is known.
#[derive(Default)]
pub(crate) struct Results {
    figures: Vec<(String, f64)>,
    prefix: String,
}

impl Results {
    /// Puts the name of a phase before the figures that follow.
    pub(crate) fn begin(&mut self, phase: &str) {
        self.prefix = format!("{phase}: ");
    }

    pub(crate) fn note(&mut self, what: &str, value: f64) {
        let what = format!("{}{what}", self.prefix);
        eprintln!("{what}: {}", figure(Some(value)));
        self.figures.push((what, value));
    }

    pub(crate) fn seconds(&mut self, what: &str, took: Duration) {
        self.note(&format!("{what} (s)"), took.as_secs_f64());
    }

    /// Shows them as a table, and returns them as JSON.
    pub(crate) fn show(self, title: &str) -> serde_json::Value {
        let rows =
            self.figures.iter().map(|(what, value)| vec![what.clone(), figure(Some(*value))]);
        show(vec![title.to_owned(), String::new()], rows);
        self.figures.into_iter().collect()
    }
}

pub(crate) fn show(header: Vec<String>, rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(ASCII_MARKDOWN).set_header(header).add_rows(rows);
    eprintln!("\n{table}\n");
}

pub(crate) fn median(samples: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    let upper = samples.get(samples.len() / 2)?;
    Some(samples[(samples.len() - 1) / 2].midpoint(*upper))
}

/// About three significant digits.
pub(crate) fn figure(value: Option<f64>) -> String {
    match value {
        None => String::new(),
        Some(value) if value >= 100.0 || value.fract() == 0.0 => format!("{value:.0}"),
        Some(value) if value >= 10.0 => format!("{value:.1}"),
        Some(value) if value >= 0.1 => format!("{value:.2}"),
        Some(value) => format!("{value:.4}"),
    }
}
