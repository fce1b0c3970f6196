use proptest::{collection::btree_map, prelude::*};
use towline_expr::{FieldSelector, Syntax};

use super::*;

fn locate(selector: &str, object: &Value) -> Result<Vec<PointerBuf>, towline_expr::Error> {
    FieldSelector::parse(Syntax::Jq, selector)?.locate(object)
}

fn kept(selector: &str, mut wanted: Value, live: &Value) -> Value {
    let places = [&wanted, live].map(|object| locate(selector, object).unwrap());
    keep_live_values(&mut wanted, live, &places[0], &places[1]);
    wanted
}

fn restored(selector: &str, mut wanted: Value, live: &Value) -> Value {
    restore_live_values(&mut wanted, live, &["/auto"], |object| locate(selector, object)).unwrap();
    wanted
}

/// Each row is `name; selector; wanted; live; expected`, with the quotes of JSON left out.
fn check(merge: fn(&str, Value, &Value) -> Value, table: &str) {
    let parse = |text: &str| -> Value {
        let pieces = text.split_inclusive(['{', '}', '[', ']', ',', ':']).map(|piece| {
            let (word, mark) = piece.trim().split_at(piece.trim().len() - 1);
            let is_bare = word.is_empty() || word.parse::<u32>().is_ok();
            if is_bare { format!("{word}{mark}") } else { format!("{word:?}{mark}") }
        });
        serde_json::from_str(&pieces.collect::<String>()).unwrap()
    };
    for row in table.trim().lines() {
        let cells: Vec<_> = row.split(';').map(str::trim).collect();
        assert_eq!(merge(cells[1], parse(cells[2]), &parse(cells[3])), parse(cells[4]), "{row}");
    }
}

#[test]
fn ignored_fields_keep_the_values_of_the_same_item() {
    check(
        kept,
        r#"
        a field; .a; {a:1,b:1}; {a:2,b:2}; {a:2,b:1}
        removed there; .s.a; {s:{a:1,b:1}}; {}; {s:{b:1}}
        only there; .a; {}; {a:2}; {}
        an item dropped; .[].v; [{name:web,v:1}]; [{name:proxy,v:2},{name:web,v:3}]; [{name:web,v:3}]
        an item injected; .[0].v; [{name:web,v:1}]; [{name:proxy,v:2},{name:web,v:3}]; [{name:web,v:3}]
        a new item; .[].v; [{name:new,v:1}]; [{name:old,v:2}]; [{name:new,v:1}]
        a new list; .s[].v; {s:[{name:new,v:1}]}; {}; {s:[{name:new,v:1}]}
        an item removed there; .[0]; [{name:a},{name:b}]; [{name:b}]; [{name:b}]
        a merge key; .[].v; [{port:2,v:1}]; [{port:1,v:2},{port:2,v:3}]; [{port:2,v:3}]
        namesakes; .[].v; [{name:a,mountPath:y,v:1}]; [{name:a,mountPath:x,v:2},{name:a,mountPath:y,v:3}]; [{name:a,mountPath:y,v:3}]
        twins; .[].v; [{name:a,v:1},{name:a,v:1}]; [{name:b,v:4},{name:a,v:2},{name:a,v:3}]; [{name:a,v:2},{name:a,v:3}]
        an ignored key; .[].name; [{name:a}]; [{name:b}]; [{name:b}]
        no key; .[].v; [{v:1},{v:1}]; [{v:2}]; [{v:2},{v:1}]
        no key, moved; .[] | select(.n == "b").v; [{n:a,v:1},{n:b,v:1}]; [{n:b,v:2}]; [{n:a,v:1},{n:b,v:2}]
        no key, replaced; .[] | select(.n == "b").v; [{n:b,v:1}]; [{n:a,v:2}]; [{n:b,v:1}]
        no key, removed there; .[0].v; [{n:a,v:1}]; [{n:a}]; [{n:a}]
        plain values; .[1]; [1,2]; [3,4]; [1,4]
        "#,
    );
}

#[test]
fn a_replacement_also_gets_the_ignored_fields_that_it_lacks() {
    check(
        restored,
        r#"
        with its parent; .s.a; {}; {s:{a:2,b:2}}; {s:{a:2}}
        not with this parent; .auto.a; {}; {auto:{a:2}}; {}
        that parent itself; .auto; {}; {auto:{a:2}}; {auto:{a:2}}
        in the same item; .[].v; [{name:b}]; [{name:a,v:1},{name:b,v:2}]; [{name:b,v:2}]
        by position; .[0].v; [{n:a}]; [{n:b,v:2}]; [{n:a,v:2}]
        not in another item; .[] | select(.n == "b").v; [{n:a}]; [{n:b,v:2}]; [{n:a}]
        a whole item; .s[] | select(.n == "b"); {}; {s:[{n:a},{n:b}]}; {s:[{n:b}]}
        beside another; .[] | select(.n == "b"); [{n:a}]; [{n:b}]; [{n:b},{n:a}]
        every item; .[]; [1]; [2,3,4]; [2,3,4]
        "#,
    );
}

fn containers() -> impl Strategy<Value = Vec<Value>> {
    let listed = |images: BTreeMap<String, u8>| -> Vec<_> {
        images.into_iter().map(|(name, image)| json!({"name": name, "image": image})).collect()
    };
    btree_map("[a-e]", any::<u8>(), 0..5).prop_map(listed).prop_shuffle()
}

proptest! {
    #[test]
    fn no_item_ever_gets_the_value_of_another(wanted in containers(), live in containers()) {
        let namesake = |item: &Value| live.iter().find(|other| other["name"] == item["name"]);
        let expected: Value = wanted.iter().map(|item| namesake(item).unwrap_or(item).clone()).collect();
        for merge in [kept, restored] {
            prop_assert_eq!(&merge(".[].image", json!(wanted), &json!(live)), &expected);
        }
    }

    #[test]
    fn merging_again_changes_nothing(
        wanted in containers(),
        live in containers(),
        selector in prop::sample::select(&[".[]", ".[].image", r#".[] | select(.name < "c")"#]),
    ) {
        for merge in [kept, restored] {
            let once = merge(selector, json!(wanted), &json!(live));
            prop_assert_eq!(&merge(selector, once.clone(), &json!(live)), &once);
            prop_assert_eq!(merge(selector, json!(live), &json!(live)), json!(live));
        }
    }
}
