//! The fields that `ignoreDifferences` names. Its jq is parsed and run off the controllers' thread.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde_json::Value;
use towline_apply::ownership::child;
use towline_expr::{Error, FieldSelector, PointerBuf, Syntax};
use towline_runtime::off_thread;

use super::{application::IgnoreRule, argocd_cm::is_argocd_cm, pattern::KindPattern};
use crate::{
    fault::Fault,
    json::{list, text},
    resource::ResourceId,
};

pub(crate) struct Rule {
    written: IgnoreRule,
    kinds: KindPattern,
    selectors: Vec<FieldSelector>,
    /// Whether it is from `argocd-cm`, and so was written with no one Application in mind.
    is_global: bool,
}

impl Rule {
    pub(crate) async fn compile_all(written: &[IgnoreRule]) -> Result<Vec<Arc<Self>>, Fault> {
        if written.is_empty() {
            return Ok(Vec::new());
        }
        let rules = written.to_vec();
        let compile = |(index, rule)| {
            let place = format!("spec.ignoreDifferences[{index}]");
            Self::compile(rule).map(Arc::new).map_err(|fault| fault.at(place))
        };
        off_thread(move || rules.into_iter().enumerate().map(compile).collect()).await
    }

    pub(super) fn global(written: IgnoreRule) -> Result<Self, Fault> {
        Ok(Self { is_global: true, ..Self::compile(written)? })
    }

    fn compile(written: IgnoreRule) -> Result<Self, Fault> {
        let pointers = written.json_pointers.iter().map(|pointer| (Syntax::JsonPointer, pointer));
        let filters = written.jq_path_expressions.iter().map(|filter| (Syntax::Jq, filter));
        let selectors = pointers.chain(filters).map(|(syntax, selector)| {
            FieldSelector::parse(syntax, selector)
                .map_err(|error| Fault::Invalid(format!("{selector:?}: {error}")))
        });
        Ok(Self {
            kinds: KindPattern::new(&written.group, &written.kind)?,
            selectors: selectors.collect::<Result<_, _>>()?,
            is_global: false,
            written,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.selectors.is_empty() && self.written.managed_fields_managers.is_empty()
    }
}

impl Hash for Rule {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.written.hash(state);
    }
}

/// The rules for one object.
#[derive(Clone)]
pub(crate) struct Ignored(Vec<Arc<Rule>>);

impl Ignored {
    pub(crate) fn of(rules: &[Arc<Rule>], id: &ResourceId) -> Self {
        let applies = |rule: &&Arc<Rule>| {
            rule.kinds.matches(id)
                && !(rule.is_global && is_argocd_cm(id))
                && ["", &id.name].contains(&rule.written.name.as_str())
                && ["", &id.namespace].contains(&rule.written.namespace.as_str())
        };
        Self(rules.iter().filter(applies).cloned().collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `object` without the ignored fields. `live` has the `managedFields` that say whose each is.
    pub(crate) async fn removed_from(&self, object: Value, live: &Value) -> Result<Value, Fault> {
        self.edit(object, live, |ignored, object, live| {
            let places = ignored.locate(object, live)?;
            towline_expr::remove(object, &places);
            Ok(())
        })
        .await
    }

    /// `wanted` with the live values of the ignored fields, so that an apply leaves them.
    pub(crate) async fn kept_in(&self, wanted: Value, live: &Value) -> Result<Value, Fault> {
        self.edit(wanted, live, Self::keep_live_values).await
    }

    async fn edit(
        &self,
        mut object: Value,
        live: &Value,
        edit: fn(&Self, &mut Value, &Value) -> Result<(), Fault>,
    ) -> Result<Value, Fault> {
        if self.is_empty() {
            return Ok(object);
        }
        let (ignored, live) = (self.clone(), live.clone());
        off_thread(move || edit(&ignored, &mut object, &live).map(|()| object)).await
    }

    fn keep_live_values(&self, wanted: &mut Value, live: &Value) -> Result<(), Fault> {
        let (in_wanted, in_live) = (self.locate(wanted, live)?, self.locate(live, live)?);
        towline_apply::ignore::keep_live_values(wanted, live, &in_wanted, &in_live);
        Ok(())
    }

    /// The places in `object`, for each selector and each field of an ignored manager.
    fn locate(&self, object: &Value, live: &Value) -> Result<Vec<PointerBuf>, Fault> {
        let mut found = Vec::new();
        for rule in &self.0 {
            for selector in &rule.selectors {
                // If it fitted only the manifest, the fields would seem to have no live values.
                match selector.locate(live).and_then(|_| selector.locate(object)) {
                    Ok(places) => found.extend(places),
                    // Argo CD, too, passes over an expression that does not fit an object.
                    Err(Error::Evaluation(_)) => {}
                    Err(_) if rule.is_global => {}
                    Err(error) => return Err(Fault::invalid(error).at("spec.ignoreDifferences")),
                }
            }
            for entry in list(&live["metadata"]["managedFields"]) {
                let managers = &rule.written.managed_fields_managers;
                if managers.iter().any(|manager| manager == text(&entry["manager"])) {
                    owned(&entry["fieldsV1"], object, PointerBuf::new(), &mut found);
                }
            }
        }
        Ok(found)
    }
}

/// Adds the place of each leaf of a set of managed fields that `value`, which is `at`, has.
fn owned(fields: &Value, value: &Value, at: PointerBuf, found: &mut Vec<PointerBuf>) {
    let mut steps =
        fields.as_object().into_iter().flatten().filter(|(step, _)| *step != ".").peekable();
    if steps.peek().is_none() && !at.is_root() {
        return found.push(at);
    }
    for (step, below) in steps {
        if let Some((token, child)) = child(value, step) {
            owned(below, child, at.with_trailing_token(token), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn ignored_fields_keep_their_live_values_and_are_not_compared() {
        let owned = json!({"f:pods": {r#"k:{"name":"a"}"#: {".": {}, "f:image": {}}}});
        let live = json!({
            "metadata": {"managedFields": [{"manager": "updater", "fieldsV1": owned}]},
            "pods": [{"name": "injected", "image": "x"}, {"name": "a", "image": "live", "port": 1}],
        });
        let rules = [
            json!({"kind": "*", "jqPathExpressions": [r#".pods[] | select(.name == "a") | .image"#]}),
            json!({"kind": "Namespace", "name": "n", "managedFieldsManagers": ["updater"]}),
        ];
        for rule in rules {
            let rules = Rule::compile_all(&[serde_json::from_value(rule).unwrap()]).await.unwrap();
            let ignored = Ignored::of(&rules, &ResourceId::of_namespace("n"));
            let wanted = json!({"pods": [{"name": "a", "image": "git", "port": 2}]});
            let wanted = ignored.kept_in(wanted, &live).await.unwrap();
            assert_eq!(wanted, json!({"pods": [{"name": "a", "image": "live", "port": 2}]}));
            let wanted = ignored.removed_from(wanted, &live).await.unwrap();
            assert_eq!(wanted, json!({"pods": [{"name": "a", "port": 2}]}));
            let elsewhere = ResourceId { group: "apps".into(), ..ResourceId::of_namespace("n") };
            assert!(Ignored::of(&rules, &elsewhere).is_empty());
        }
    }

    #[tokio::test]
    async fn an_expression_that_does_not_fit_an_object_ignores_nothing_in_it() {
        let path = r#".env[] | select(.name | startswith("A")) | .value"#;
        let rule = json!({"kind": "*", "jqPathExpressions": [path]});
        let rules = Rule::compile_all(&[serde_json::from_value(rule).unwrap()]).await.unwrap();
        let ignored = Ignored::of(&rules, &ResourceId::default());
        let (wanted, live) = (json!({"env": [{"name": "A", "value": 1}]}), json!({"env": [{}]}));
        assert_eq!(ignored.kept_in(wanted.clone(), &live).await, Ok(wanted));
        assert_eq!(ignored.removed_from(live.clone(), &live).await, Ok(live));
    }

    #[tokio::test]
    async fn a_container_keeps_its_own_image_when_git_drops_its_neighbour() {
        let rule = json!({"kind": "*", "jqPathExpressions": [".containers[].image"]});
        let rules = Rule::compile_all(&[serde_json::from_value(rule).unwrap()]).await.unwrap();
        let container = |name, image| json!({"name": name, "image": image});
        let live =
            json!({"containers": [container("proxy", "proxy:1"), container("web", "web:2")]});
        let wanted = json!({"containers": [container("web", "web:1")]});
        let kept = Ignored::of(&rules, &ResourceId::default()).kept_in(wanted, &live).await;
        assert_eq!(kept, Ok(json!({"containers": [container("web", "web:2")]})));
    }
}
