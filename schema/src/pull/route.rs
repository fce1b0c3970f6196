//! Agent mode on the wire: the Application's destination, and the cluster that the hub took it for.
//!
//! Finding that cluster takes GitOpsClusters, decisions and Secrets, which few readers may see. So
//! only the hub does, and records its answer in a condition. That is in the status because a set
//! would remove an annotation, and because no copy inherits it.

use jiff::Timestamp;
use serde::Deserialize;

use super::wire::condition;
use crate::{
    argo::{Application, ApplicationCondition, IN_CLUSTER_SERVER},
    sync::IN_CLUSTER_NAME,
};

/// The two ways in which an Application is selected. Each has its own key in the switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Model {
    /// By the pull label.
    Basic,
    /// By its destination, in the Argo namespace of a GitOpsCluster.
    Agent,
}

impl Model {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Basic, Self::Agent];

    /// Its key under `pullModel` in the switch.
    pub fn key(self) -> &'static str {
        match self {
            Self::Basic => "basic",
            Self::Agent => "agent",
        }
    }

    /// What it is called within a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Basic => "the pull model",
            Self::Agent => "agent mode",
        }
    }
}

/// How a spec names a cluster other than the one that it is stored on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Destination {
    /// The cluster's name, or empty.
    pub name: String,
    /// Its address without a final slash, or empty.
    pub server: String,
}

impl Destination {
    /// `None` if the spec names no cluster, or its own.
    pub fn of(spec: &crate::json::RawJson) -> Option<Self> {
        #[derive(Deserialize)]
        struct Spec {
            destination: Destination,
        }
        let mut destination = spec.parse::<Spec>().ok()?.destination;
        destination.server.truncate(destination.server.trim_end_matches('/').len());
        (!["", IN_CLUSTER_SERVER, IN_CLUSTER_NAME].contains(&destination.as_str()))
            .then_some(destination)
    }

    /// The address, or else the name.
    pub fn as_str(&self) -> &str {
        if self.server.is_empty() { &self.name } else { &self.server }
    }
}

/// The cluster that agent mode delivers an Application to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route<'a> {
    /// The [`Destination`] that led there. The spec may have another by now.
    pub destination: &'a str,
    /// The managed cluster.
    pub cluster: &'a str,
}

// Stored messages are read back by these words.
const BEFORE_CLUSTER: &str = "Agent mode delivers it to cluster ";
const BEFORE_DESTINATION: &str = ", for the destination ";

impl<'a> Route<'a> {
    /// The route that is recorded among an Application's conditions.
    pub fn among(conditions: &'a [ApplicationCondition]) -> Option<Self> {
        let recorded = conditions.iter().find(|it| it.type_ == condition::ROUTE)?;
        let (cluster, destination) =
            recorded.message.strip_prefix(BEFORE_CLUSTER)?.split_once(BEFORE_DESTINATION)?;
        Some(Self { destination, cluster }).filter(|_| !cluster.is_empty())
    }

    /// The route that is recorded on an Application.
    pub fn of(app: &'a Application) -> Option<Self> {
        Self::among(&app.status.conditions)
    }

    /// Whether the Application still has the destination that this was found for.
    pub fn is_current(self, app: &Application) -> bool {
        let destination = app.spec.as_ref().and_then(Destination::of);
        destination.is_some_and(|it| it.as_str() == self.destination)
    }

    /// The condition that records it.
    pub fn to_condition(self, now: Timestamp) -> ApplicationCondition {
        let Self { destination, cluster } = self;
        ApplicationCondition {
            type_: condition::ROUTE.into(),
            message: format!("{BEFORE_CLUSTER}{cluster}{BEFORE_DESTINATION}{destination}"),
            last_transition_time: Some(format!("{now:.0}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        mirror,
        pull::{self, wire},
    };

    fn routed(metadata: &Value, destination: &Value) -> Application {
        let message = "Agent mode delivers it to cluster east, for the destination https://e";
        let app = json!({
            "metadata": metadata, "spec": {"destination": destination},
            "status": {"conditions": [{"type": "PullModelRoute", "message": message}]},
        });
        serde_json::from_str(&app.to_string()).unwrap()
    }

    #[test]
    fn a_route_selects_neither_a_labelled_application_nor_a_mirror() {
        let label = json!({wire::label::PULL: "true"});
        let cases = [
            (json!({}), Some(Model::Agent), Some("east")),
            (
                json!({"annotations": {wire::annotation::CLUSTER: "west"}}),
                Some(Model::Agent),
                Some("east"),
            ),
            (json!({"labels": label}), Some(Model::Basic), None),
            (json!({"labels": {mirror::LABEL: "true"}}), None, None),
        ];
        for (metadata, model, cluster) in cases {
            let app = routed(&metadata, &json!({}));
            let selection = (pull::model(&app), pull::target(&app).map(|it| it.cluster));
            assert_eq!(selection, (model, cluster), "{metadata}");
        }
    }

    #[test]
    fn a_route_is_about_one_destination() {
        let cases = [
            (json!({"server": "https://e/"}), true),
            (json!({"server": "https://w"}), false),
            (json!({"name": "east"}), false),
            (json!("east"), false),
        ];
        for (destination, expected) in cases {
            let app = routed(&json!({}), &destination);
            let route = Route::of(&app).unwrap();
            assert_eq!(route.is_current(&app), expected, "{destination}");
            assert_eq!(Route::among(&[route.to_condition(Timestamp::UNIX_EPOCH)]), Some(route));
        }
    }
}
