//! Reading the logs of the pods in an Application's tree, and of no others.

use futures::{
    Stream, StreamExt, TryFutureExt,
    stream::{self, LocalBoxStream},
};
use k8s_openapi::api::core::v1::Pod;
use towline_runtime::{Api, Client, Error};
use towline_schema::{
    meta::ObjectKey,
    question::{Cause, LogEntry, LogOptions, LogSource, Node, PodFacts, Refusal},
    text::{MAX_MESSAGE_BYTES, clip},
};

const MAX_PODS: usize = 10;
const MAX_LINE_BYTES: usize = 16 << 10;

pub(super) fn read(
    client: &Client,
    tree: &Node,
    options: &LogOptions,
) -> Result<impl Stream<Item = LogEntry> + use<>, Refusal> {
    let mut pods = choose(tree, options)?;
    let omitted = pods.split_off(pods.len().min(MAX_PODS)).len();
    let sources = pods.iter().map(|(node, facts)| LogSource {
        namespace: node.namespace.clone(),
        pod: node.name.clone(),
        container: options.container.clone().unwrap_or_else(|| facts.default_container.clone()),
    });
    let read: Vec<_> = sources.collect();
    let logs = read.iter().zip(&pods).enumerate().map(|(at, (source, (_, facts)))| {
        if facts.node.is_some() {
            return log(Api::new(client), at, source, options);
        }
        // The API server would answer with an empty log.
        let why = "its pod is on no node yet".into();
        stream::iter([LogEntry::Unreadable { source: at, why }]).boxed_local()
    });
    let logs = stream::iter(logs.collect::<Vec<_>>());
    let lines = if options.follow {
        logs.flatten_unordered(None).left_stream()
    } else {
        logs.flatten().right_stream()
    };
    Ok(stream::iter([LogEntry::Sources { read, omitted }]).chain(lines))
}

/// The pods that `options` ask for, the unhealthy first.
fn choose<'t>(
    tree: &'t Node,
    options: &LogOptions,
) -> Result<Vec<(&'t Node, &'t PodFacts)>, Refusal> {
    if options.tail > LogOptions::MAX_TAIL {
        let limit = LogOptions::MAX_TAIL;
        return Err(Cause::OverLimit.because(format!("at most the last {limit} lines are read")));
    }
    let mut pods: Vec<_> =
        tree.walk().filter_map(|node| Some((node, node.pod.as_ref()?))).collect();
    if let Some(name) = &options.pod {
        let is_named =
            |pod: &Node| pod.name == *name || format!("{}/{}", pod.namespace, pod.name) == *name;
        pods.retain(|(pod, _)| is_named(pod));
    }
    if pods.is_empty() {
        let which = options.pod.as_ref().map_or("pods".into(), |name| format!("pod named {name}"));
        let why = format!("the Application has no {which}; `towline tree` shows what it has");
        return Err(Cause::NotFound.because(why));
    }
    if let Some(name) = &options.container {
        let containers = pods.iter().flat_map(|(_, facts)| &facts.containers);
        let mut names: Vec<_> = containers.map(|container| container.name.as_str()).collect();
        pods.retain(|(_, facts)| facts.containers.iter().any(|container| container.name == *name));
        if pods.is_empty() {
            names.sort_unstable();
            names.dedup();
            let why = format!("there is no container named {name}, only {}", names.join(", "));
            return Err(Cause::Invalid.because(why));
        }
    }
    let rank = |health| ["Degraded", "Progressing"].iter().position(|&bad| Some(bad) == health);
    pods.sort_by_key(|(pod, _)| rank(pod.health.as_deref()).unwrap_or(usize::MAX));
    Ok(pods)
}

fn log(
    pods: Api<Pod>,
    source: usize,
    LogSource { namespace, pod, container }: &LogSource,
    options: &LogOptions,
) -> LocalBoxStream<'static, LogEntry> {
    let key = ObjectKey::new(namespace, pod);
    let query = [
        ("container", container.clone()),
        ("previous", options.previous.to_string()),
        ("follow", options.follow.to_string()),
        ("tailLines", options.tail.to_string()),
    ];
    let lines = async move { pods.read_lines(&key, "log", &query, MAX_LINE_BYTES).await };
    let entry = move |line| match line {
        Ok(text) => LogEntry::Line { source, text },
        Err(Error::Refused { message, .. }) => {
            LogEntry::Unreadable { source, why: clip(&message, MAX_MESSAGE_BYTES) }
        }
        Err(error) => LogEntry::Unreadable { source, why: error.to_string() },
    };
    lines.try_flatten_stream().map(entry).boxed_local()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_of_the_tree_are_chosen_and_the_unhealthy_come_first() {
        let pod = |name: &str, health: &str, container: &str| {
            let pod = json!({"containers": [{"name": container}]});
            json!({"namespace": "shop", "name": name, "health": health, "pod": pod})
        };
        let pods = [
            pod("a", "Healthy", "web"),
            pod("b", "Degraded", "web"),
            pod("c", "Progressing", "job"),
        ];
        let tree: Node = serde_json::from_value(json!({"children": [{"children": pods}]})).unwrap();
        let cases = [
            (json!({}), Ok("bca")),
            (json!({"pod": "a"}), Ok("a")),
            (json!({"pod": "shop/a"}), Ok("a")),
            (json!({"container": "web"}), Ok("ba")),
            (json!({"pod": "kube-system/a"}), Err(Cause::NotFound)),
            (json!({"pod": "a", "container": "job"}), Err(Cause::Invalid)),
            (json!({"tail": LogOptions::MAX_TAIL + 1}), Err(Cause::OverLimit)),
        ];
        for (options, expected) in cases {
            let chosen = choose(&tree, &serde_json::from_value(options.clone()).unwrap());
            let names =
                chosen.map(|pods| pods.iter().map(|(pod, _)| &*pod.name).collect::<String>());
            assert_eq!(names.as_deref().map_err(|refusal| refusal.cause), expected, "{options}");
        }
    }
}
