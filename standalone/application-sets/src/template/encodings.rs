//! Template functions that encode, decode and digest.

use base64::{Engine, prelude::BASE64_STANDARD};
use data_encoding::BASE32;
use gotmpl::Value;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde_json::Value as Json;
use sha2::Digest;
use towline_schema::yaml;

use super::sprig::{Args, Function, Outcome};
use crate::params::{from_json, map, text, texts, to_json};

pub(super) const FUNCTIONS: &[Function] = &[
    ("b64enc", 1..=1, |a| Ok(text(BASE64_STANDARD.encode(a.text(0)?)))),
    ("b64dec", 1..=1, |a| {
        let bytes = BASE64_STANDARD.decode(a.text(0)?).map_err(|_| "this is not base64")?;
        Ok(text(String::from_utf8_lossy(&bytes)))
    }),
    ("b32enc", 1..=1, |a| Ok(text(BASE32.encode(a.text(0)?.as_bytes())))),
    ("b32dec", 1..=1, |a| {
        let bytes = BASE32.decode(a.text(0)?.as_bytes()).map_err(|_| "this is not base32")?;
        Ok(text(String::from_utf8_lossy(&bytes)))
    }),
    ("sha1sum", 1..=1, |a| Ok(text(hex::encode(sha1::Sha1::digest(a.text(0)?))))),
    ("sha256sum", 1..=1, |a| Ok(text(hex::encode(sha2::Sha256::digest(a.text(0)?))))),
    ("sha512sum", 1..=1, |a| Ok(text(hex::encode(sha2::Sha512::digest(a.text(0)?))))),
    ("adler32sum", 1..=1, |a| Ok(text(adler2::adler32_slice(a.text(0)?.as_bytes()).to_string()))),
    ("toJson", 1..=1, |a| Ok(text(escape_html(&to_json(a.get(0)).to_string())))),
    ("toRawJson", 1..=1, |a| Ok(text(to_json(a.get(0)).to_string()))),
    ("toPrettyJson", 1..=1, |a| Ok(text(escape_html(&format!("{:#}", to_json(a.get(0))))))),
    ("fromJson", 1..=1, |a| Ok(parse_json(a.text(0)?).unwrap_or(Value::Nil))),
    ("mustFromJson", 1..=1, |a| parse_json(a.text(0)?)),
    ("toYaml", 1..=1, |a| {
        let yaml =
            serde_saphyr::to_string(&to_json(a.get(0))).map_err(|cause| cause.to_string())?;
        Ok(text(yaml.strip_suffix('\n').unwrap_or(&yaml)))
    }),
    ("fromYaml", 1..=1, |a| parse_yaml(a.text(0)?, Json::Object(serde_json::Map::new()))),
    ("fromYamlArray", 1..=1, |a| parse_yaml(a.text(0)?, Json::Array(Vec::new()))),
    ("urlParse", 1..=1, |a| Ok(split_url(a.text(0)?))),
    ("urlJoin", 1..=1, join_url),
];

/// Go's JSON does this, and a checksum of the text must come out the same.
fn escape_html(json: &str) -> String {
    json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

fn parse_json(text: &str) -> Outcome {
    Ok(from_json(&serde_json::from_str(text).map_err(|cause| cause.to_string())?))
}

fn parse_yaml(text: &str, empty: Json) -> Outcome {
    let documents = yaml::documents(text.as_bytes()).map_err(|cause| cause.to_string())?;
    Ok(from_json(&documents.into_iter().next().map_or(empty, |document| document.value)))
}

/// The parts as they are written. The `url` crate would drop a default port and add a slash, which
/// Go does not.
fn split_url(url: &str) -> Value {
    let (rest, fragment) = url.split_once('#').unwrap_or((url, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let schemed = rest.split_once(':').filter(|(scheme, _)| !scheme.contains('/'));
    let (scheme, rest) = schemed.unwrap_or(("", rest));
    let (opaque, (authority, path)) = match rest.strip_prefix("//") {
        Some(rest) => ("", rest.split_at(rest.find('/').unwrap_or(rest.len()))),
        None if scheme.is_empty() || rest.starts_with('/') => ("", ("", rest)),
        None => (rest, ("", "")),
    };
    let (userinfo, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    let with_port = host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']'));
    let hostname = with_port.map_or(host, |(name, _)| name).trim_matches(['[', ']']);
    let decoded = |part| percent_decode_str(part).decode_utf8_lossy();
    map(texts([
        ("scheme", &*scheme.to_lowercase()),
        ("userinfo", userinfo),
        ("host", host),
        ("hostname", hostname),
        ("path", &*decoded(path)),
        ("opaque", opaque),
        ("query", query),
        ("fragment", &*decoded(fragment)),
    ]))
}

fn join_url(args: Args<'_>) -> Outcome {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'?');
    let parts = args.map(0)?;
    let part = |name: &str| parts.get(name).and_then(Value::as_str).unwrap_or_default();
    let around = |before: &str, part: &str, after: &str| {
        if part.is_empty() { String::new() } else { format!("{before}{part}{after}") }
    };
    let escaped = |name| utf8_percent_encode(part(name), ESCAPED).to_string();
    let (authority, path) = (around("", part("userinfo"), "@") + part("host"), escaped("path"));
    let middle = match part("opaque") {
        "" if authority.is_empty() && (part("scheme").is_empty() || path.is_empty()) => path,
        "" if path.starts_with('/') => format!("//{authority}{path}"),
        "" => format!("//{authority}{}", around("/", &path, "")),
        opaque => opaque.into(),
    };
    let (query, fragment) = (around("?", part("query"), ""), around("#", &escaped("fragment"), ""));
    Ok(text([around("", part("scheme"), ":"), middle, query, fragment].concat()))
}
