//! A change's Applications, with what it takes to generate one more of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{Read, Write},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use towline_schema::{
    argo::ApplicationSet, json::RawJson, meta::Meta, rollout::Change, text::prefix,
};

use super::{
    Pointer,
    pins::{Pins, revisions},
};
use crate::{Problem, body::Body};

/// etcd takes 1.5 MiB, and the object has more in it than this.
const MAX_PACKED_BYTES: usize = 1 << 20;
const MAX_UNPACKED_BYTES: usize = 256 << 20;
const MOST_REVISIONS: usize = 3;

pub(super) struct Snapshot {
    /// That of its ControllerRevision. It ends in a digest of the content.
    pub(super) name: String,
    pub(super) content: Content,
    /// The content as JSON, compressed, in Base64.
    pub(super) packed: String,
}

/// This is stored, so it must stay readable.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Content {
    /// The set's spec.
    pub(super) spec: Option<RawJson>,
    pins: Vec<(Pointer, String)>,
    pub(super) applications: BTreeMap<String, Body>,
}

impl Content {
    pub(super) fn new(
        set: &ApplicationSet,
        pins: Pins,
        applications: BTreeMap<String, Body>,
    ) -> Self {
        Self { spec: set.spec.clone(), pins: pins.into_iter().collect(), applications }
    }

    pub(super) fn pins(&self) -> Pins {
        self.pins.iter().cloned().collect()
    }
}

impl Snapshot {
    pub(super) fn new(set: &ApplicationSet, content: Content) -> Result<Arc<Self>, Problem> {
        let json = serde_json::to_vec(&content).map_err(Problem::generating)?;
        let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
        let zipped = gzip.write_all(&json).and_then(|()| gzip.finish());
        let packed = BASE64_STANDARD.encode(zipped.map_err(Problem::generating)?);
        if packed.len() > MAX_PACKED_BYTES || json.len() > MAX_UNPACKED_BYTES {
            return Err(Problem::invalid(format!(
                "its Applications take more than the limit of {} MiB when compressed, so a change \
                 cannot be stored; split the set, or move inline values into Git",
                MAX_PACKED_BYTES >> 20
            )));
        }
        // The garbage collector may yet delete the snapshots of an earlier set of this name.
        let stem = prefix(set.name(), 200).trim_end_matches(['-', '.']);
        let name = format!("{stem}-{}-{}", prefix(set.uid_str(), 4), digest(&json));
        Ok(Arc::new(Self { name, content, packed }))
    }

    /// `None` unless it is what its name says, since fewer people may edit a set than its snapshots.
    pub(super) fn unpack(name: String, packed: String) -> Option<Arc<Self>> {
        let (zipped, mut json) = (BASE64_STANDARD.decode(&packed).ok()?, Vec::new());
        GzDecoder::new(&*zipped).take(MAX_UNPACKED_BYTES as u64).read_to_end(&mut json).ok()?;
        name.strip_suffix(&digest(&json))?;
        Some(Arc::new(Self { name, content: serde_json::from_slice(&json).ok()?, packed }))
    }

    /// Whether a snapshot of that name would have this content.
    pub(super) fn could_be(&self, name: &str) -> bool {
        self.name.rsplit('-').next() == name.rsplit('-').next()
    }

    pub(super) fn get(&self, application: &str) -> Option<&Body> {
        self.content.applications.get(application)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.content.applications.keys()
    }

    /// Whether they are one change, which some Applications may have joined or left.
    pub(super) fn is_same_change(&self, other: &Self) -> bool {
        let own = self.content.applications.iter();
        let mut pairs = own.filter_map(|(name, own)| Some((own, other.get(name)?))).peekable();
        pairs.peek().is_some() && pairs.all(|(own, other)| own == other)
    }

    /// Whether `other` is this change, which some Applications may have joined.
    pub(super) fn grows_into(&self, other: &Self) -> bool {
        self.is_same_change(other) && self.names().all(|name| other.get(name).is_some())
    }

    /// It is known by the revisions that are new since the change `before`, and then by the rest.
    pub(super) fn change(&self, before: Option<&Self>) -> Change {
        let all = |snapshot: &Self| -> BTreeSet<String> {
            snapshot.content.applications.values().flat_map(revisions).collect()
        };
        let (known, mut own) = (before.map(all).unwrap_or_default(), Vec::from_iter(all(self)));
        own.sort_by_key(|revision| known.contains(revision));
        let first = own.iter().take(MOST_REVISIONS).map(|revision| prefix(revision, 128).into());
        Change::new(self.name.clone(), first.collect())
    }
}

fn digest(json: &[u8]) -> String {
    hex::encode(&Sha256::digest(json)[..16])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{generated, set};

    fn snapshot(elements: &str) -> Arc<Snapshot> {
        let set = set(&format!(
            "generators: [{{list: {{elements: {elements}}}}}]\n\
             template: {{spec: {{source: {{repoURL: g, targetRevision: '{{{{at}}}}'}}}}}}"
        ));
        let applications = generated(&set, &[]).unwrap().applications;
        Snapshot::new(&set, Content::new(&set, Pins::new(), applications)).unwrap()
    }

    #[test]
    fn joining_and_leaving_are_no_change() {
        let before = snapshot("[{name: a, at: v1}, {name: b, at: v1}]");
        let cases = [
            ("[{name: a, at: v1}]", true),
            ("[{name: b, at: v1}, {name: c, at: v2}]", true),
            ("[{name: a, at: v1}, {name: b, at: v2}]", false),
            ("[{name: c, at: v1}]", false),
        ];
        for (elements, expected) in cases {
            assert_eq!(before.is_same_change(&snapshot(elements)), expected, "{elements}");
        }
        assert_eq!(snapshot(cases[2].0).change(Some(&before)).revisions, ["v2", "v1"]);
    }

    #[test]
    fn only_the_content_that_a_name_stands_for_is_unpacked() {
        let (one, other) = (snapshot("[{name: a, at: v1}]"), snapshot("[{name: a, at: v2}]"));
        let read = |packed: &str| Snapshot::unpack(one.name.clone(), packed.into());
        assert_eq!(read(&one.packed).unwrap().content.applications, one.content.applications);
        assert!([&other.packed, "", "AAAA"].into_iter().all(|packed| read(packed).is_none()));
    }
}
