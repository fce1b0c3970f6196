//! Reading a subresource that is text, such as a pod's log, line by line.

use std::collections::VecDeque;

use futures::{Stream, stream};
use http_body_util::BodyExt;
use kube::client::Body;
use towline_schema::{meta::ObjectKey, text::clip};

use crate::{Api, Error, api::encode, error::root_cause};

impl<T> Api<T> {
    /// The lines of a subresource, as the server sends them, for as long as it does. A line is cut
    /// to `longest` bytes. An error is the last item.
    pub async fn read_lines(
        &self,
        key: &ObjectKey,
        subresource: &'static str,
        query: &[(&str, String)],
        longest: usize,
    ) -> Result<impl Stream<Item = Result<String, Error>> + use<T>, Error> {
        let query: Vec<_> =
            query.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        let call = self.get_call(key, &format!("/{subresource}?{}", query.join("&")))?;
        let (client, action) = (self.client.clone(), call.action.clone());
        let body = Some(client.open(call).await?);
        let state = (body, Splitter { longest, ..Splitter::default() }, client, action);
        Ok(stream::try_unfold(state, async |(mut body, mut lines, client, action)| {
            let line = lines.next(&mut body).await;
            let line = line.map_err(|cause| client.unreachable(&action, root_cause(&cause)))?;
            Ok(line.map(|line| (line, (body, lines, client, action))))
        }))
    }
}

#[derive(Default)]
struct Splitter {
    longest: usize,
    whole: VecDeque<String>,
    begun: Vec<u8>,
}

impl Splitter {
    async fn next(&mut self, body: &mut Option<Body>) -> kube::Result<Option<String>> {
        while let Some(open) = body.as_mut().filter(|_| self.whole.is_empty()) {
            if let Some(frame) = open.frame().await {
                self.take(frame?.data_ref().map_or(&[], |data| data));
            } else {
                *body = None;
                self.take(if self.begun.is_empty() { b"" } else { b"\n" });
            }
        }
        Ok(self.whole.pop_front())
    }

    fn take(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            // One byte more than fits shows that something was cut.
            let room = (self.longest + 1).saturating_sub(self.begun.len());
            self.begun.extend(piece.iter().take(room));
            if piece.ends_with(b"\n") {
                let line = String::from_utf8_lossy(&self.begun);
                self.whole.push_back(clip(line.trim_end_matches(['\n', '\r']), self.longest));
                self.begun.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_however_they_arrive() {
        let text = b"one\r\n\nm\xc3\xa4h\n\xffx\n123456\n1234567890\n";
        for size in 1..text.len() {
            let mut lines = Splitter { longest: 6, ..Splitter::default() };
            text.chunks(size).for_each(|chunk| lines.take(chunk));
            assert_eq!(lines.whole, ["one", "", "mäh", "\u{fffd}x", "123456", "123…"], "{size}");
        }
    }
}
