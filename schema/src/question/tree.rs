//! What runs for an Application.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Place, Refusal};

/// One Application's objects, or why its cluster does not tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tree {
    /// Which Application.
    #[serde(flatten)]
    pub place: Place,
    /// What its cluster has answered.
    #[serde(flatten)]
    pub live: Option<LiveTree>,
    /// Why there is no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<Refusal>,
}

/// An Application's objects, as its cluster has them now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LiveTree {
    /// The Application itself.
    pub root: Node,
    /// What is left out, and why.
    pub gaps: Vec<String>,
}

/// One object, and those that it manages or owns. It holds none of their content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    /// The API group; empty for the core group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// `Synced`, `OutOfSync`, `Unknown`, `Extra` or `Hook`, if an Application lists it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sync: Option<String>,
    /// One of Argo CD's words, such as `Degraded`, if it has a health.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<String>,
    /// Why that is so, or why nothing is told of it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Set for a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodFacts>,
    /// Its latest events, the newest last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<ObjectEvent>,
    /// By kind, then by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<Self>,
}

impl Node {
    /// This node and all below it, parents first.
    pub fn walk(&self) -> impl Iterator<Item = &Self> {
        let mut ahead = vec![self];
        std::iter::from_fn(move || {
            let node = ahead.pop()?;
            ahead.extend(node.children.iter().rev());
            Some(node)
        })
    }
}

/// What `kubectl get pods` and `kubectl logs` would go by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodFacts {
    /// The node that it is on, once it has one.
    pub node: Option<String>,
    /// Its containers, the init containers first.
    pub containers: Vec<ContainerFacts>,
    /// The one whose log is shown unless another is named.
    pub default_container: String,
}

/// One container of a pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerFacts {
    /// Its name.
    pub name: String,
    /// Its image.
    pub image: String,
    /// Such as `Running`, `CrashLoopBackOff` or `Error (exit code 1)`.
    pub state: String,
    /// How often it has restarted.
    pub restarts: u32,
}

/// A Kubernetes Event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ObjectEvent {
    /// When it last happened.
    pub at: Option<Timestamp>,
    /// Whether its type is `Warning`.
    pub warning: bool,
    /// Such as `BackOff`.
    pub reason: String,
    /// What it says.
    pub message: String,
    /// How often it has happened.
    pub count: u32,
}
