//! What a request asks for, and the ways to refuse it.

use std::str::FromStr;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use towline_schema::meta::is_dns_label;

use super::Dashboard;

const MAX_QUERY_BYTES: usize = 2048;

/// Why a request gets no answer, with the way out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) message: String,
    /// A namespace that the reader may see, if they asked for all and may not.
    pub(super) home: Option<String>,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), home: None }
    }

    /// The headers that go with it.
    pub(super) fn headers(&self) -> HeaderMap {
        let challenge = (header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
        (self.status == StatusCode::UNAUTHORIZED).then_some(challenge).into_iter().collect()
    }
}

/// A query string. A parameter that is blank counts as absent, as forms send those.
#[derive(Clone, Debug, Default)]
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn of(uri: &Uri) -> Result<Self, Refusal> {
        let text = uri.query().unwrap_or_default();
        if text.len() > MAX_QUERY_BYTES {
            let why = format!("A query may have {MAX_QUERY_BYTES} bytes at most.");
            return Err(Refusal::new(StatusCode::URI_TOO_LONG, why));
        }
        let pairs = form_urlencoded::parse(text.as_bytes());
        Ok(pairs.fold(Self::default(), |query, (name, value)| query.with(&name, value.trim())))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn number<N: FromStr>(&self, name: &str) -> Result<Option<N>, Refusal> {
        let why = |_| {
            Refusal::new(
                StatusCode::BAD_REQUEST,
                format!("`{name}` is out of range, or no whole number."),
            )
        };
        self.get(name).map(|text| text.parse().map_err(why)).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, Refusal> {
        let why =
            |_| Refusal::new(StatusCode::BAD_REQUEST, format!("`{name}` must be true or false."));
        self.get(name).map_or(Ok(false), |text| text.parse().map_err(why))
    }

    /// The same with one parameter set, or removed if the value is empty.
    pub(super) fn with(mut self, name: &str, value: &str) -> Self {
        self.0.retain(|(key, _)| key != name);
        self.0.extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
        self
    }

    /// The same with no other parameters than these.
    pub(super) fn only(&self, names: &[&str]) -> Self {
        Self(self.0.iter().filter(|(key, _)| names.contains(&key.as_str())).cloned().collect())
    }

    /// A link to `path` with this query.
    pub(super) fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }
}

pub(super) fn check_namespace(name: &str) -> Result<(), Refusal> {
    is_dns_label(name).then_some(()).ok_or_else(|| {
        let why = format!(
            "{name:?} is no namespace: use up to 63 lower-case letters, digits and inner `-`."
        );
        Refusal::new(StatusCode::BAD_REQUEST, why)
    })
}

impl Dashboard {
    /// Lets a request for one namespace, or for all, pass if it can be answered truly.
    pub(super) async fn admit(
        &self,
        headers: &HeaderMap,
        namespace: Option<&str>,
    ) -> Result<(), Refusal> {
        namespace.map(check_namespace).transpose()?;
        self.0.guard.check(headers, namespace).await?;
        if !self.0.board.is_filled() {
            let why = "The hub has not listed its objects yet. If this lasts, /readyz says why.";
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_text_survives_a_link(text in "\\PC{0,40}") {
            let link = Query::default().with("q", &text).with("page", "2").link("/");
            let query = Query::of(&link.parse().unwrap()).unwrap();
            prop_assert_eq!(query.get("q").unwrap_or_default(), text.trim());
            prop_assert_eq!(query.number("page"), Ok(Some(2)));
        }
    }
}
