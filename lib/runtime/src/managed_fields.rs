//! Cutting `managedFields` out of an object that is still text. Decoding makes a tree of them,
//! which is the costliest part of most objects, and no cache keeps it.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The object with null for its `managedFields`.
pub(crate) fn without_managed_fields(object: &str) -> Cow<'_, str> {
    let mut found = None;
    // The parser calls it an error that the visitor leaves early. A real one shows in decoding.
    drop(serde_json::Deserializer::from_str(object).deserialize_map(Find(&mut found)));
    let Some(list) = found.map(RawValue::get) else { return object.into() };
    let start = list.as_ptr().addr() - object.as_ptr().addr();
    [&object[..start], "null", &object[start + list.len()..]].concat().into()
}

/// It does not read what follows the metadata, which is most of an object.
struct Find<'s, 'a>(&'s mut Option<&'a RawValue>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    managed_fields: Option<&'a RawValue>,
}

impl<'a> Visitor<'a> for Find<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if name == "metadata" {
                *self.0 = fields.next_value::<Metadata>()?.managed_fields;
                break;
            }
            fields.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn what_is_no_whole_object_stays_as_it_is() {
        for text in ["", "[]", "7", r#"{"metadata":null}"#, r#"{"metadata":{"managedFields":[{"#] {
            assert_eq!(without_managed_fields(text), text);
        }
    }

    /// Trees in which the names that matter turn up at every depth, and within strings.
    fn tree() -> impl Strategy<Value = Value> {
        let word = || "managedFields|metadata|data|\"managedFields\":\\[|ä\\]\\}";
        word().prop_map(Value::from).prop_recursive(4, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((word(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nothing_goes_but_the_objects_own_managed_fields(
            [before, labels, after] in [tree(), tree(), tree()],
            own in prop::option::of(tree()),
        ) {
            let mut object = json!({"data": before, "metadata": {"labels": labels}, "spec": after});
            let mut expected = object.clone();
            if let Some(own) = own {
                object["metadata"]["managedFields"] = own;
                expected["metadata"]["managedFields"] = Value::Null;
            }
            for text in [format!("{object}"), format!("{object:#}")] {
                prop_assert_eq!(&without_managed_fields(&text).parse::<Value>().unwrap(), &expected);
            }
        }
    }
}
