//! Asking a generator plugin, which is a web service of the admin's own.

use serde::Deserialize;
use serde_json::{Map, Value};
use towline_runtime::off_thread;

use super::{Answer, session::Session};
use crate::budget::check_rows;

#[derive(Deserialize)]
struct Reply {
    output: Option<Output>,
}

#[derive(Deserialize)]
struct Output {
    parameters: Option<Vec<Map<String, Value>>>,
}

pub(super) async fn run(request: &str, session: &Session<'_>) -> Result<Answer, String> {
    let url = session.url(["api", "v1", "getparams.execute"], &[]);
    let reply: Reply = session.post(&url, request).await?;
    let Some(rows) = reply.output.and_then(|output| output.parameters) else {
        let what = "answers without output.parameters; have it send [] if that is meant";
        return Ok(Answer::new(&[], Some(session.failure(&url, what))));
    };
    check_rows(rows.len())?;
    let rows: Vec<_> = rows.into_iter().map(Value::Object).collect();
    Ok(off_thread(move || Answer::new(&rows, None)).await)
}
