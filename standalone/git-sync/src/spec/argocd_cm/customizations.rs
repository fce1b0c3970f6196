//! The keys `resource.customizations.TYPE.GROUP_KIND`, and the one key that they replace.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;
use towline_schema::{pull::is_true, sync::SETTINGS};

use super::parse;
use crate::{
    fault::Fault,
    spec::{
        application::IgnoreRule,
        health_scripts::{HealthScript, HealthScripts},
        ignore::Rule,
        known_types::{KnownField, KnownTypes},
        pattern::KindPattern,
    },
};

const LEGACY: &str = "resource.customizations";

/// A group and a kind, either of which may be a glob.
type Target = (String, String);

/// The legacy key sorts first, so the others override it, as in Argo CD's `GetResourceOverrides`.
#[derive(Clone, Default)]
pub(super) struct Customizations {
    pub(super) known_types: KnownTypes,
    ignored: BTreeMap<Target, Arc<Rule>>,
    pub(super) health_scripts: HealthScripts,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LegacyEntry {
    known_type_fields: Vec<KnownField>,
    ignore_differences: String,
    #[serde(rename = "health.lua")]
    health: String,
    #[serde(rename = "health.lua.useOpenLibs")]
    has_open_libs: bool,
    /// It takes up the types that have no effect here.
    #[serde(flatten)]
    _rest: BTreeMap<String, Value>,
}

impl Customizations {
    /// Passes over any other key, and changes nothing if it fails.
    pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), Fault> {
        if key == LEGACY {
            *self = Self::read_legacy(text)?;
            return Ok(());
        }
        let Some((type_, name)) = split(key) else { return Ok(()) };
        match type_ {
            "knownTypeFields" => {
                self.known_types.set(target(name, '_')?, parse(text)?);
                Ok(())
            }
            "ignoreDifferences" => self.ignore(target(name, '_')?, text),
            "health" => self.set_health(&target(name, '_')?, text, key),
            "useOpenLibs" => {
                self.health_script(&target(name, '_')?)?.has_open_libs = is_true(text);
                Ok(())
            }
            "actions" | "ignoreResourceUpdates" => Ok(()),
            _ => Err(Fault::Invalid(format!("Argo CD has no customization called {type_:?}"))),
        }
    }

    fn read_legacy(text: &str) -> Result<Self, Fault> {
        let mut read = Self::default();
        for (name, entry) in parse::<BTreeMap<String, LegacyEntry>>(text)? {
            let target = target(&name, '/')?;
            read.known_types.set(target.clone(), entry.known_type_fields);
            read.set_health(&target, &entry.health, &format!("health.lua of {name}"))?;
            read.health_script(&target)?.has_open_libs = entry.has_open_libs;
            read.ignore(target, &entry.ignore_differences).map_err(|fault| fault.at(&name))?;
        }
        Ok(read)
    }

    fn ignore(&mut self, target: Target, text: &str) -> Result<(), Fault> {
        let IgnoreRule { json_pointers, jq_path_expressions, managed_fields_managers, .. } =
            parse(text)?;
        let (group, kind) = target.clone();
        let rule = Rule::global(IgnoreRule {
            group,
            kind,
            json_pointers,
            jq_path_expressions,
            managed_fields_managers,
            ..IgnoreRule::default()
        })?;
        self.ignored.insert(target, Arc::new(rule));
        Ok(())
    }

    fn health_script(&mut self, (group, kind): &Target) -> Result<&mut HealthScript, Fault> {
        self.health_scripts.entry(format!("{group}/{kind}").trim_start_matches('/'))
    }

    fn set_health(&mut self, target: &Target, source: &str, key: &str) -> Result<(), Fault> {
        let script = self.health_script(target)?;
        (script.source, script.origin) = (source.into(), format!("{key} in {SETTINGS}"));
        Ok(())
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.ignored.values().filter(|rule| !rule.is_empty())
    }
}

/// The kinds that a key is about, if its name tells.
pub(super) fn kinds_of(key: &str) -> Option<KindPattern> {
    let (group, kind) = target(split(key)?.1, '_').ok()?;
    KindPattern::new(&group, &kind).ok()
}

/// The type of customization, and what it is for.
fn split(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix(LEGACY)?.strip_prefix('.')?.split_once('.')
}

fn target(name: &str, separator: char) -> Result<Target, Fault> {
    match name.split(separator).collect::<Vec<_>>()[..] {
        ["all"] => Ok(("*".into(), "*".into())),
        [kind] => Ok((String::new(), kind.into())),
        [group, kind] => Ok((group.into(), kind.into())),
        _ => Err(Fault::Invalid(format!("{name:?} is not KIND or GROUP{separator}KIND"))),
    }
}
