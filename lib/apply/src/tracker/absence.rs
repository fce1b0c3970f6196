//! Learning from one list that many objects do not exist, as a first sync would from a read of each.

use std::collections::HashMap;

use towline_runtime::Scope;

use super::Tracked;

/// Fewer are read as fast as a page of their neighbours.
const WORTH_A_LIST: usize = 32;

/// Spares the reads of those objects that do not exist, where many share a kind and a namespace.
/// It gives up on a namespace once it has listed more objects than are asked about.
pub async fn find_absent<'a>(objects: impl IntoIterator<Item = &'a Tracked>) {
    let mut groups = HashMap::<_, Vec<_>>::new();
    for object in objects {
        if object.kind.feed.slots.lock().known(&object.key).is_none() {
            groups.entry((object.endpoint(), &object.key.namespace)).or_default().push(object);
        }
    }
    for ((_, namespace), group) in groups.into_iter().filter(|it| it.1.len() >= WORTH_A_LIST) {
        let feed = &group[0].kind.feed;
        // All that is learnt before the watch has begun is forgotten then.
        if !feed.is_watching().await {
            continue;
        }
        let asked: Vec<_> = group.iter().map(|it| feed.slots.lock().moment(&it.key)).collect();
        // A kind that cannot be listed may still be read, and such a read reports its own failure.
        let Ok(Some(names)) = feed.api.names(&Scope::namespace(namespace), group.len()).await
        else {
            continue;
        };
        for (object, asked) in group.iter().zip(asked) {
            if !names.contains(&object.key.name) {
                feed.slots.lock().answer(&object.key, asked, None, object.listener);
            }
        }
    }
}
