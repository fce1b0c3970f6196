//! A set's spec, checked. A field that is not known is refused: a typo must not prune anything.

use gotmpl::MissingKey;
use serde::{Deserialize, Deserializer, Serialize, de::DeserializeOwned, de::Error as _};
use serde_json::Value;
use towline_expr::{FieldSelector, Syntax};
use towline_schema::{
    argo::{self, ApplicationSet},
    meta::Meta,
};

use crate::{Problem, generator::Generator, options::Site, rollout::Strategy, template::Dialect};

pub(crate) struct Spec {
    /// The set's, which plugins are told.
    pub(crate) name: String,
    pub(crate) generators: Vec<Generator>,
    pub(crate) template: Value,
    pub(crate) template_patch: String,
    pub(crate) dialect: Dialect,
    pub(crate) site: Site,
    pub(crate) policy: SyncPolicy,
    pub(crate) preserved: PreservedFields,
    pub(crate) ignored: Vec<Ignored>,
    /// `None` if every Application is updated at once.
    pub(crate) strategy: Option<Strategy>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Written {
    generators: Vec<Value>,
    template: Value,
    #[serde(default)]
    go_template: bool,
    #[serde(default)]
    go_template_options: Vec<String>,
    #[serde(default)]
    sync_policy: SyncPolicy,
    #[serde(default)]
    preserved_fields: PreservedFields,
    #[serde(default)]
    ignore_application_differences: Vec<WrittenIgnored>,
    /// [`Strategy`] reads it.
    #[serde(default, rename = "strategy")]
    _strategy: Value,
    #[serde(default)]
    template_patch: String,
    /// Argo CD no longer reads it either: nested selectors always apply.
    #[serde(default, rename = "applyNestedSelectors")]
    _apply_nested_selectors: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct SyncPolicy {
    applications_sync: ApplicationsSync,
    pub(crate) preserve_resources_on_deletion: bool,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ApplicationsSync {
    CreateOnly,
    CreateUpdate,
    CreateDelete,
    #[default]
    #[serde(alias = "")]
    Sync,
}

impl SyncPolicy {
    /// The policy alone, whatever is wrong with the rest of the spec.
    pub(crate) fn of(set: &ApplicationSet) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Part {
            sync_policy: Option<SyncPolicy>,
        }
        Some(set.spec.as_ref()?.parse::<Part>().ok()?.sync_policy.unwrap_or_default())
    }

    pub(crate) fn updates(self) -> bool {
        matches!(self.applications_sync, ApplicationsSync::CreateUpdate | ApplicationsSync::Sync)
    }

    pub(crate) fn deletes(self) -> bool {
        matches!(self.applications_sync, ApplicationsSync::CreateDelete | ApplicationsSync::Sync)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PreservedFields {
    pub(crate) annotations: Vec<String>,
    pub(crate) labels: Vec<String>,
}

/// One path of `ignoreApplicationDifferences`.
pub(crate) struct Ignored {
    /// Empty for every Application.
    pub(crate) application: String,
    pub(crate) selector: FieldSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct WrittenIgnored {
    name: String,
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
}

impl Spec {
    pub(crate) fn of(set: &ApplicationSet, site: Site) -> Result<Self, Problem> {
        let mut spec = set.spec.as_ref().and_then(|spec| spec.parse().ok()).unwrap_or_default();
        argo::drop_unset(&mut spec);
        let written: Written = read(&spec).map_err(|cause| Problem::invalid(cause).at("spec"))?;
        let strategy = Strategy::of(set)?;
        if strategy.is_some() && !written.sync_policy.updates() {
            let cause = "a rollout has to update Applications; write create-update or sync";
            return Err(Problem::invalid(cause).at("spec.syncPolicy.applicationsSync"));
        }
        let generators = (written.generators.iter().enumerate()).map(|(n, generator)| {
            Generator::parse_entry(&format!("spec.generators[{n}]"), generator, 0)
        });
        Ok(Self {
            name: set.name().into(),
            generators: generators.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect(),
            dialect: written.dialect().map_err(Problem::invalid)?,
            ignored: written.ignored().map_err(Problem::invalid)?,
            template: written.template,
            template_patch: written.template_patch,
            site,
            policy: written.sync_policy,
            preserved: written.preserved_fields,
            strategy,
        })
    }

    /// The project whose repository Secrets its generators may use.
    pub(crate) fn project(&self) -> &str {
        self.template["spec"]["project"]
            .as_str()
            .filter(|project| !project.contains("{{"))
            .unwrap_or("")
    }

    /// Whether a pruned Application must leave its workload, whichever finalizers it has by now.
    pub(crate) fn preserves_workloads(&self) -> bool {
        let own = self.generators.iter().filter_map(|generator| generator.template.as_ref());
        let mut finalizers = (own.chain([&self.template]))
            .filter_map(|template| template["metadata"]["finalizers"].as_array())
            .flatten();
        self.policy.preserve_resources_on_deletion
            && !self.template_patch.contains(argo::RESOURCES_FINALIZER)
            && !finalizers.any(|finalizer| finalizer.as_str().is_some_and(argo::cascades))
    }
}

impl Written {
    fn dialect(&self) -> Result<Dialect, String> {
        let mut missing_key = MissingKey::default();
        for option in &self.go_template_options {
            let known =
                option.trim().strip_prefix("missingkey=").and_then(|value| value.parse().ok());
            missing_key = known.ok_or_else(|| {
                format!(
                    "spec.goTemplateOptions: {option:?} is not an option; write missingkey=error, \
                     zero, invalid or default"
                )
            })?;
        }
        Ok(if self.go_template { Dialect::Go(missing_key) } else { Dialect::Flat })
    }

    fn ignored(&self) -> Result<Vec<Ignored>, String> {
        let mut ignored = Vec::new();
        for rule in &self.ignore_application_differences {
            let pointers = rule.json_pointers.iter().map(|path| (Syntax::JsonPointer, path));
            let expressions = rule.jq_path_expressions.iter().map(|path| (Syntax::Jq, path));
            for (syntax, path) in pointers.chain(expressions) {
                let selector = FieldSelector::parse(syntax, path).map_err(|cause| {
                    format!("spec.ignoreApplicationDifferences: {path:?}: {cause}")
                })?;
                ignored.push(Ignored { application: rule.name.clone(), selector });
            }
        }
        Ok(ignored)
    }
}

pub(crate) fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|cause| cause.to_string())
}

/// A string, which may have been typed as `true` or `7` without quotes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub(crate) struct Text(pub(crate) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Bool(flag) => Ok(Self(flag.to_string())),
            Value::Number(number) if !number.is_f64() => Ok(Self(number.to_string())),
            // The version 1.10 has become 1.1 by now.
            Value::Number(number) => Err(D::Error::custom(format!("put {number} in quotes"))),
            _ => Err(D::Error::custom(
                "expected a string; put quotes around a value that starts with {{",
            )),
        }
    }
}
