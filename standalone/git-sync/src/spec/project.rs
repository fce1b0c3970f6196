//! What an AppProject permits.

use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Value, json};
use towline_git::{Glob, Remote, normalise};
use towline_schema::{argo::IN_CLUSTER_SERVER, meta::ObjectKey, sync::IN_CLUSTER_NAME};

use crate::{
    fault::Fault,
    json::{
        Read, {self},
    },
    resource::ResourceId,
};

pub(crate) struct Project {
    pub(crate) key: ObjectKey,
    rules: Rules,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    #[serde(deserialize_with = "addresses")]
    source_repos: Vec<Pattern>,
    source_namespaces: Vec<Pattern>,
    destinations: Vec<Destination>,
    cluster_resource_whitelist: Vec<Kinds>,
    cluster_resource_blacklist: Vec<Kinds>,
    namespace_resource_whitelist: Option<Vec<Kinds>>,
    namespace_resource_blacklist: Vec<Kinds>,
    sync_windows: Vec<Value>,
    #[serde(rename = "description")]
    _description: Value,
    /// They govern Argo CD's own API.
    #[serde(rename = "roles")]
    _roles: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Destination {
    server: Pattern,
    name: Pattern,
    namespace: Pattern,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Kinds {
    group: Pattern,
    kind: Pattern,
    name: Pattern,
}

/// A glob, which denies if it starts with `!`. An absent one matches the empty text.
#[derive(Default)]
pub(crate) struct Pattern {
    glob: Option<Glob>,
    denies: bool,
}

impl Pattern {
    fn new<E: serde::de::Error>(
        text: &str,
        compile: impl Fn(&str) -> Result<Glob, towline_git::Error>,
    ) -> Result<Self, E> {
        let denied = text.strip_prefix('!');
        let text = denied.unwrap_or(text);
        let glob = (!text.is_empty()).then(|| compile(text)).transpose().map_err(E::custom)?;
        Ok(Self { glob, denies: denied.is_some() })
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.glob.as_ref().map_or(text.is_empty(), |glob| glob.matches(text)) != self.denies
    }

    fn rejects(&self, text: &str) -> bool {
        self.denies && !self.matches(text)
    }
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match String::deserialize(deserializer)? {
            text if text.len() > 1 && text.starts_with('/') && text.ends_with('/') => {
                Err(D::Error::custom("a regular expression is not supported; write a glob"))
            }
            text => Self::new(&text, Glob::new),
        }
    }
}

fn addresses<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Pattern>, D::Error> {
    let compile = |text: &str| match text {
        "*" => Glob::new(text),
        _ => Glob::of_paths(&normalise(text)),
    };
    let texts = Vec::<String>::deserialize(deserializer)?;
    texts.iter().map(|text| Pattern::new(text, compile)).collect()
}

impl Project {
    pub(crate) fn read(key: ObjectKey, spec: &Value) -> Result<Read<Self>, Fault> {
        let place = format!("AppProject {key}");
        let Read { value: rules, unsupported } =
            json::read("spec", spec).map_err(|fault| fault.at(&place))?;
        let unsupported = unsupported.map(|fault| fault.at(&place));
        Ok(Read { value: Self { key, rules }, unsupported })
    }

    /// The spec of the `default` project that Argo CD creates for itself.
    pub(crate) fn unrestricted() -> Value {
        json!({
            "sourceRepos": ["*"],
            "destinations": [{"server": "*", "namespace": "*"}],
            "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
        })
    }

    /// Its own sync windows and those that it inherits, as they are written.
    #[allow(dead_code)]
    pub(crate) fn sync_windows(&self) -> &[Value] {
        &self.rules.sync_windows
    }

    pub(crate) fn permit_application(&self, namespace: &str) -> Result<(), Fault> {
        let listed = self.rules.source_namespaces.iter().any(|pattern| pattern.matches(namespace));
        let what = || format!("Applications in the namespace {namespace}");
        self.require(listed || namespace == self.key.namespace, what, "sourceNamespaces")
    }

    pub(crate) fn permit_source(&self, url: &str) -> Result<(), Fault> {
        let (patterns, normal) = (&self.rules.source_repos, normalise(url));
        let permitted = patterns.iter().any(|pattern| pattern.matches(&normal))
            && !patterns.iter().any(|pattern| pattern.rejects(&normal));
        // The address as it is written may start with a token.
        let shown = || {
            Remote::public(url).map_or_else(|_| "named".into(), |remote| remote.url().to_owned())
        };
        self.require(permitted, || format!("the repository {}", shown()), "sourceRepos")
    }

    pub(crate) fn permit_destination(&self, namespace: &str) -> Result<(), Fault> {
        let is_here = |rule: &Destination| {
            rule.server.matches(IN_CLUSTER_SERVER) || rule.name.matches(IN_CLUSTER_NAME)
        };
        let allows = |rule: &Destination| is_here(rule) && rule.namespace.matches(namespace);
        let denies = |rule: &Destination| {
            rule.name.rejects(IN_CLUSTER_NAME)
                || (rule.server.rejects(IN_CLUSTER_SERVER) && rule.namespace.matches(namespace))
                || (is_here(rule) && rule.namespace.rejects(namespace))
        };
        let all = &self.rules.destinations;
        let permitted = all.iter().any(allows) && !all.iter().any(denies);
        let what = || format!("the namespace {namespace:?} on {IN_CLUSTER_SERVER}");
        self.require(permitted, what, "destinations")
    }

    pub(crate) fn permit_object(&self, id: &ResourceId) -> Result<(), Fault> {
        let lists = |kinds: &[Kinds]| {
            kinds.iter().any(|rule| {
                rule.group.matches(&id.group)
                    && rule.kind.matches(&id.kind)
                    && (rule.name.glob.is_none() || rule.name.matches(&id.name))
            })
        };
        let (rules, what) = (&self.rules, || id.to_string());
        if id.namespace.is_empty() {
            self.require(
                lists(&rules.cluster_resource_whitelist),
                what,
                "clusterResourceWhitelist",
            )?;
            let denied = lists(&rules.cluster_resource_blacklist);
            return self.require(!denied, what, "clusterResourceBlacklist");
        }
        let allowed = rules.namespace_resource_whitelist.as_deref().is_none_or(lists);
        self.require(allowed, what, "namespaceResourceWhitelist")?;
        let denied = lists(&rules.namespace_resource_blacklist);
        self.require(!denied, what, "namespaceResourceBlacklist")?;
        self.permit_destination(&id.namespace)
    }

    fn require(&self, holds: bool, what: impl Fn() -> String, field: &str) -> Result<(), Fault> {
        let refusal =
            || format!("AppProject {} does not permit {}; see its {field}", self.key, what());
        if holds { Ok(()) } else { Err(Fault::Invalid(refusal())) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn project(spec: &Value) -> Project {
        Project::read(ObjectKey::new("argocd", "p"), spec).and_then(Read::whole).unwrap()
    }

    #[test]
    fn a_repository_needs_one_pattern_for_it_and_none_against() {
        let cases = [
            (json!([]), false),
            (json!(["*"]), true),
            (json!(["https://example.com/*"]), false),
            (json!(["https://example.com/**"]), true),
            (json!(["https://Example.com/team/app"]), true),
            (json!(["*", "!https://example.com/team/*"]), false),
            (json!(["!https://example.com/other/*"]), true),
        ];
        for (patterns, permitted) in cases {
            let project = project(&json!({"sourceRepos": patterns}));
            let outcome = project.permit_source("https://example.com/team/app.git");
            assert_eq!(outcome.is_ok(), permitted, "{patterns}");
        }
    }

    #[test]
    fn a_destination_needs_one_entry_for_it_and_none_against() {
        let anywhere = json!({"server": "*", "namespace": "*"});
        let cases = [
            (json!([]), false),
            (json!([{"name": "in-cluster", "namespace": "sh*"}]), true),
            (json!([{"server": "https://other", "namespace": "*"}]), false),
            (json!([{"server": "*"}]), false),
            (json!([anywhere, {"server": "*", "namespace": "!shop"}]), false),
            (json!([anywhere, {"server": "*", "namespace": "!kube-*"}]), true),
            (json!([anywhere, {"server": "!https://kubernetes.*", "namespace": "*"}]), false),
        ];
        for (destinations, permitted) in cases {
            let outcome =
                project(&json!({"destinations": destinations})).permit_destination("shop");
            assert_eq!(outcome.is_ok(), permitted, "{destinations}");
        }
    }

    #[test]
    fn cluster_kinds_are_denied_and_namespaced_ones_allowed_unless_listed() {
        let secret =
            ResourceId { kind: "Secret".into(), namespace: "a".into(), ..ResourceId::default() };
        let (all, secrets) = (json!([{"group": "*", "kind": "*"}]), json!([{"kind": "Secret"}]));
        let named = |name| json!([{"group": "", "kind": "Namespace", "name": name}]);
        let cases = [
            (json!({}), false, true),
            (json!({"clusterResourceWhitelist": named("team-*")}), true, true),
            (json!({"clusterResourceWhitelist": named("other")}), false, true),
            (
                json!({"clusterResourceWhitelist": all, "clusterResourceBlacklist": named("")}),
                false,
                true,
            ),
            (json!({"namespaceResourceWhitelist": []}), false, false),
            (json!({"namespaceResourceWhitelist": secrets}), false, true),
            (json!({"namespaceResourceBlacklist": secrets}), false, false),
        ];
        for (mut spec, namespaces, secrets) in cases {
            spec["destinations"] = json!([{"server": "*", "namespace": "*"}]);
            let permits = |id| project(&spec).permit_object(id).is_ok();
            let namespace = ResourceId::of_namespace("team-a");
            assert_eq!((permits(&namespace), permits(&secret)), (namespaces, secrets), "{spec}");
        }
    }
}
