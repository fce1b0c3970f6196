//! Text on its way to a terminal.

use std::io::{self, Write};

use anyhow::Context;
pub(crate) use towline_schema::text::printable;

use super::colour;

pub(super) fn write_line(shown: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", shown.trim_end()) {
        // A reader such as `head` has seen enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// Tells why a command has failed.
pub(crate) fn report(error: &anyhow::Error) {
    eprintln!("error: {}", printable(&format!("{error:#}")));
}

/// Text for standard output: made safe, then coloured if that is wanted there.
pub(crate) fn for_terminal(text: &str) -> String {
    let safe = printable(text);
    if colour::is_wanted(&io::stdout()) { colour::paint(&safe) } else { safe }
}

/// Rows under a header, in columns as kubectl prints them. Each cell stays on one line.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.map(|cell| printable(&cell.replace('\n', " "))));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}
