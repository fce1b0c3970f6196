//! A project's `destinations` in agent mode.
//!
//! On the hub they name the fleet's clusters, but a copy deploys to the cluster that it is on. So
//! what they say of one cluster is restated for the in-cluster address before the project is sent
//! there. The hub then judges the Application by the same rules as that cluster will.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_git::{ClusterNames, DestinationRule};
use towline_schema::{
    argo::{AppProject, Application, IN_CLUSTER_SERVER},
    json::without_nulls,
    meta::Meta,
    pull::{self, Target},
    sync::IN_CLUSTER_NAME,
};

use crate::notice::Refusal;

/// The project to send along with an Application, if it permits that Application's destination.
/// One with the pull label gets the project as it is, but cannot use the label to evade a denial.
/// `servers` are the addresses that cluster Secrets give the target.
pub(crate) fn for_destination(
    project: Arc<AppProject>,
    app: &Application,
    target: Target<'_>,
    servers: &[String],
) -> Result<Arc<AppProject>, Refusal> {
    let key = project.key();
    let unreadable = |cause: serde_json::Error| Refusal::UnreadableDestinations {
        project: key.clone(),
        cause: cause.to_string(),
    };
    let mut spec: Value = project.spec.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default();
    let written = spec["destinations"].as_array().cloned().unwrap_or_default();
    let servers = servers.iter().map(String::as_str).collect();
    let cluster = ClusterNames { names: vec![target.cluster], servers };
    let restated = restate(&written, &cluster).map_err(unreadable)?;

    let mut copy = app.spec_value();
    pull::aim_at_own_cluster(&mut copy, target);
    let namespace = copy["destination"]["namespace"].as_str();
    let (rules, local) = (read(&restated).map_err(unreadable)?, in_cluster());
    let denies = |rules: &[DestinationRule]| rules.iter().any(|it| it.denies(&local, namespace));
    let is_labelled = pull::is_labelled(app);
    let is_refused = if is_labelled {
        // Its cluster judges it by the project as it is, and so would miss only such a denial.
        denies(&rules) && !denies(&read(&written).map_err(unreadable)?)
    } else {
        denies(&rules) || !rules.iter().any(|rule| rule.allows(&local, namespace))
    };
    let project = if is_labelled || restated == written {
        project
    } else {
        spec["destinations"] = restated.into();
        let mut project = Arc::unwrap_or_clone(project);
        project.spec = Some(spec.into());
        Arc::new(project)
    };
    if is_refused {
        return Err(Refusal::DestinationNotPermitted {
            project: project.key(),
            cluster: target.cluster.into(),
            namespace: namespace.unwrap_or_default().into(),
            narrowed: project.spec.clone(),
        });
    }
    Ok(project)
}

fn in_cluster() -> ClusterNames<'static> {
    ClusterNames { names: vec![IN_CLUSTER_NAME], servers: vec![IN_CLUSTER_SERVER] }
}

fn read(entries: &[Value]) -> serde_json::Result<Vec<DestinationRule>> {
    entries.iter().map(|entry| DestinationRule::deserialize(without_nulls(entry))).collect()
}

/// As little as possible is changed, because the works of labelled Applications carry the project
/// as it is, and would disagree. An entry for the in-cluster address thus holds on every cluster.
fn restate(entries: &[Value], cluster: &ClusterNames<'_>) -> serde_json::Result<Vec<Value>> {
    let (rules, local) = (read(entries)?, in_cluster());
    let all = || entries.iter().zip(&rules);
    let holds_as_it_is = |rule: &DestinationRule| {
        rule.allows(&local, None) && !rule.denies(&local, None) && !rule.denies(cluster, None)
    };
    let is_said_already = |namespace: &Value| {
        let is_denial = namespace.as_str().is_some_and(|it| it.starts_with('!'));
        all().filter(|(_, rule)| holds_as_it_is(rule)).any(|(entry, _)| {
            entry["namespace"] == *namespace || (entry["namespace"] == "*" && !is_denial)
        })
    };
    let entry_for = |server: String, namespace: &Value| json!({"server": server, "namespace": namespace.as_str().unwrap_or_default()});
    let restated = all().filter_map(|(entry, rule)| {
        let namespace = &entry["namespace"];
        if rule.denies(cluster, None) {
            let namespace = if rule.denies_name(cluster) { &json!("*") } else { namespace };
            Some(entry_for(format!("!{IN_CLUSTER_SERVER}"), namespace))
        } else if rule.allows(cluster, None) && !is_said_already(namespace) {
            Some(entry_for(IN_CLUSTER_SERVER.into(), namespace))
        } else {
            // On the hub, a denial of the in-cluster address is about the hub's own cluster.
            (!rule.denies(&local, None)).then(|| entry.clone())
        }
    });
    Ok(restated.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq)]
    enum Outcome {
        AsItIs,
        Restated(Value),
        Refused,
    }

    #[test]
    fn a_project_is_judged_and_restated_for_one_cluster() {
        use Outcome::*;
        let named = |name: &str, namespace: &str| json!({"name": name, "namespace": namespace});
        let at = |server: &str, namespace: &str| json!({"server": server, "namespace": namespace});
        let here = |namespace| at(IN_CLUSTER_SERVER, namespace);
        let not_here = |namespace| at(&format!("!{IN_CLUSTER_SERVER}"), namespace);
        let cases = [
            (json!([at("*", "*")]), AsItIs),
            (json!([here("shop")]), AsItIs),
            (json!([named("prod-*", "shop"), here("*")]), AsItIs),
            (json!([named("!dev", "*")]), AsItIs),
            (json!([named("prod-*", "shop")]), Restated(json!([here("shop")]))),
            (
                json!([at("https://prod-1.example", "sh*"), named("dev", "*")]),
                Restated(json!([here("sh*"), named("dev", "*")])),
            ),
            (json!([not_here("*")]), Restated(json!([here("*")]))),
            (json!([at("*", "*"), named("!in-cluster", "*")]), Restated(json!([at("*", "*")]))),
            (
                json!([at("*", "*"), at("!https://prod-*", "kube-*")]),
                Restated(json!([at("*", "*"), not_here("kube-*")])),
            ),
            (json!([named("dev-*", "*")]), Refused),
            (json!([named("prod-*", "other"), named("dev", "shop")]), Refused),
            (json!([here("*"), named("!prod-*", "other")]), Refused),
            (json!([at("*", "*"), at("!https://prod-*", "*")]), Refused),
            (json!([at("*", "*"), named("prod-1", "!shop")]), Refused),
            (json!([named("prod-[", "*")]), Refused),
            (json!(["prod-1"]), Refused),
            (json!([]), Refused),
        ];
        let app = json!({"spec": {"destination": {"name": "prod-1", "namespace": "shop"}}});
        let app = serde_json::from_str(&app.to_string()).unwrap();
        let target = Target { cluster: "prod-1", namespace: "argocd" };
        for (destinations, expected) in cases {
            let project = json!({"spec": {"destinations": destinations}}).to_string();
            let project = Arc::<AppProject>::new(serde_json::from_str(&project).unwrap());
            let servers = ["https://prod-1.example".into()];
            let outcome = match for_destination(Arc::clone(&project), &app, target, &servers) {
                Err(_) => Refused,
                Ok(sent) if sent == project => AsItIs,
                Ok(sent) => Restated(
                    sent.spec.as_ref().unwrap().parse::<Value>().unwrap()["destinations"].take(),
                ),
            };
            assert_eq!(outcome, expected, "{destinations}");
        }
    }

    #[test]
    fn the_pull_label_evades_no_denial_of_a_cluster_and_is_judged_by_nothing_else() {
        let everywhere = json!({"server": "*", "namespace": "*"});
        let cases = [
            (json!([everywhere, {"name": "!prod-*"}]), false),
            (json!([everywhere, {"name": "!dev-*"}]), true),
            (json!([everywhere, {"server": "*", "namespace": "!shop"}]), true),
            (json!([{"name": "prod-*", "namespace": "*"}]), true),
            (json!([]), true),
        ];
        let metadata = json!({"labels": {pull::wire::label::PULL: "true"}});
        let app = json!({"metadata": metadata, "spec": {"destination": {"namespace": "shop"}}});
        let app = serde_json::from_str(&app.to_string()).unwrap();
        let target = Target { cluster: "prod-1", namespace: "argocd" };
        for (destinations, is_sent) in cases {
            let project = json!({"spec": {"destinations": destinations}}).to_string();
            let project = Arc::<AppProject>::new(serde_json::from_str(&project).unwrap());
            let sent = for_destination(Arc::clone(&project), &app, target, &[]).ok();
            assert_eq!(sent, is_sent.then_some(project), "{destinations}");
        }
    }
}
