//! The fields that `ignoreDifferences` names.

use serde_json::Value;
use towline_expr::{FieldSelector, PointerBuf, Syntax};
use towline_git::Glob;

use super::application::IgnoreRule;
use crate::{
    fault::Fault,
    json::{list, text},
    resource::ResourceId,
};

pub(crate) struct Rule {
    written: IgnoreRule,
    group: Glob,
    kind: Glob,
    selectors: Vec<FieldSelector>,
}

impl Rule {
    pub(crate) fn compile(index: usize, written: &IgnoreRule) -> Result<Self, Fault> {
        let place = format!("spec.ignoreDifferences[{index}]");
        let pointers = written.json_pointers.iter().map(|pointer| (Syntax::JsonPointer, pointer));
        let filters = written.jq_path_expressions.iter().map(|filter| (Syntax::Jq, filter));
        let selectors = pointers.chain(filters).map(|(syntax, selector)| {
            FieldSelector::parse(syntax, selector)
                .map_err(|error| Fault(format!("{selector:?}: {error}")).at(&place))
        });
        let glob = |pattern| Glob::new(pattern).map_err(|error| Fault::from(error).at(&place));
        Ok(Self {
            written: written.clone(),
            group: glob(&written.group)?,
            kind: glob(&written.kind)?,
            selectors: selectors.collect::<Result<_, _>>()?,
        })
    }
}

/// The rules for one object.
pub(crate) struct Ignored<'r>(Vec<&'r Rule>);

impl<'r> Ignored<'r> {
    pub(crate) fn of(rules: &'r [Rule], id: &ResourceId) -> Self {
        let applies = |rule: &&Rule| {
            rule.group.matches(&id.group)
                && rule.kind.matches(&id.kind)
                && ["", &id.name].contains(&rule.written.name.as_str())
                && ["", &id.namespace].contains(&rule.written.namespace.as_str())
        };
        Self(rules.iter().filter(applies).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Removes the ignored fields from `object`. `live` has the `managedFields` that say whose
    /// each field is.
    pub(crate) fn remove(&self, object: &mut Value, live: &Value) -> Result<(), Fault> {
        let places = self.locate(object, live)?.concat();
        towline_expr::remove(object, &places);
        Ok(())
    }

    /// Gives the ignored fields of `wanted` their live values, so that an apply leaves them.
    pub(crate) fn keep_live_values(&self, wanted: &mut Value, live: &Value) -> Result<(), Fault> {
        let mut absent = Vec::new();
        for (ours, theirs) in self.locate(wanted, live)?.into_iter().zip(self.locate(live, live)?) {
            for (index, place) in ours.iter().enumerate() {
                // An injected list item shifts the others, but their order stays.
                let source = if ours.len() == theirs.len() { &theirs[index] } else { place };
                match (source.resolve(live), place.resolve_mut(wanted)) {
                    (Ok(value), Ok(field)) => field.clone_from(value),
                    _ => absent.push(place.clone()),
                }
            }
        }
        towline_expr::remove(wanted, &absent);
        Ok(())
    }

    /// The places in `object`, for each selector and each field of an ignored manager.
    fn locate(&self, object: &Value, live: &Value) -> Result<Vec<Vec<PointerBuf>>, Fault> {
        let mut found = Vec::new();
        for rule in &self.0 {
            for selector in &rule.selectors {
                let failed = |error| Fault(format!("spec.ignoreDifferences: {error}"));
                found.push(selector.locate(object).map_err(failed)?);
            }
            for entry in list(&live["metadata"]["managedFields"]) {
                let managers = &rule.written.managed_fields_managers;
                if managers.iter().any(|manager| manager == text(&entry["manager"])) {
                    owned(&entry["fieldsV1"], Some((object, PointerBuf::new())), &mut found);
                }
            }
        }
        Ok(found)
    }
}

/// Adds one list for each leaf of a set of managed fields: its place, if the object has it.
fn owned(fields: &Value, at: Option<(&Value, PointerBuf)>, found: &mut Vec<Vec<PointerBuf>>) {
    let mut steps =
        fields.as_object().into_iter().flatten().filter(|(step, _)| *step != ".").peekable();
    if steps.peek().is_none() {
        found.push(
            at.into_iter().map(|(_, place)| place).filter(|place| !place.is_root()).collect(),
        );
        return;
    }
    for (step, below) in steps {
        let next = at.as_ref().and_then(|(value, place)| {
            let (token, child) = child(value, step)?;
            Some((child, place.with_trailing_token(token)))
        });
        owned(below, next, found);
    }
}

fn child<'v>(value: &'v Value, step: &str) -> Option<(String, &'v Value)> {
    let (way, argument) = step.split_once(':')?;
    if way == "f" {
        return Some((argument.to_owned(), value.get(argument)?));
    }
    let wanted: Value = serde_json::from_str(argument).ok()?;
    let is_meant = |(index, item): &(usize, &Value)| match (way, &wanted) {
        // A manifest may leave out a key that has a default, such as a port's protocol.
        ("k", Value::Object(keys)) => {
            keys.iter().all(|(name, key)| item.get(name).is_none_or(|value| value == key))
        }
        ("i", _) => wanted == *index,
        _ => wanted == **item,
    };
    list(value).iter().enumerate().find(is_meant).map(|(index, item)| (index.to_string(), item))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignored_fields_keep_their_live_values_and_are_not_compared() {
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
            let rules = [Rule::compile(0, &serde_json::from_value(rule).unwrap()).unwrap()];
            let ignored = Ignored::of(&rules, &ResourceId::of_namespace("n"));
            let mut wanted = json!({"pods": [{"name": "a", "image": "git", "port": 2}]});
            ignored.keep_live_values(&mut wanted, &live).unwrap();
            assert_eq!(wanted, json!({"pods": [{"name": "a", "image": "live", "port": 2}]}));
            ignored.remove(&mut wanted, &live).unwrap();
            assert_eq!(wanted, json!({"pods": [{"name": "a", "port": 2}]}));
            let elsewhere = ResourceId { group: "apps".into(), ..ResourceId::of_namespace("n") };
            assert!(Ignored::of(&rules, &elsewhere).is_empty());
        }
    }
}
