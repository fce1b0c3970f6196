//! The `mqtt` driver, on a real Mosquitto. The test is the source, and speaks as Maestro does.

use std::{collections::BTreeMap, fs, net::TcpStream, process::Command, sync::Arc};

use parking_lot::Mutex;
use rumqttc::v5::{
    AsyncClient, Event, MqttOptions,
    mqttbytes::{
        QoS,
        v5::{Packet, Publish, PublishProperties},
    },
};
use tempfile::TempDir;
use towline_sandbox::Process;

use super::*;

const TYPE: &str = "io.open-cluster-management.works.v1alpha1.manifestbundles";
const BROADCAST: &str = "sources/maestro/sourcebroadcast";
const PASSWORD: &str = "hunter2broker";

/// Agents need a certificate and a password. The source has a port of its own, which needs neither.
struct Broker {
    ports: [Port; 2],
    dir: TempDir,
}

impl Broker {
    fn new() -> Self {
        let (dir, ports) = (TempDir::new().unwrap(), [(); 2].map(|()| Port::reserve().unwrap()));
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [agents, source] = ports.each_ref().map(|port| port.address().port());
        // Without `user`, a Mosquitto that starts as root could not read its files.
        let settings = format!(
            "user root\nper_listener_settings true\n\
             listener {agents} 127.0.0.1\ncertfile cert\nkeyfile key\npassword_file users\n\
             cafile cert\nrequire_certificate true\n\
             listener {source} 127.0.0.1\nallow_anonymous true\n"
        );
        let (cert, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        for (name, text) in [("settings", settings), ("cert", cert), ("key", key)] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut add_user = Command::new("mosquitto_passwd");
        stdout(add_user.current_dir(&dir).args(["-c", "-b", "users", "agent", PASSWORD]));
        Self { ports, dir }
    }

    fn start(&self) -> Process {
        let mut command = Command::new("mosquitto");
        command.current_dir(&self.dir).args(["-c", "settings"]);
        let mut process = SANDBOX.spawn(&unique("mosquitto"), &mut command).unwrap();
        eventually("Mosquitto listens", || {
            assert!(process.exit_status().is_none(), "{}", process.log());
            TcpStream::connect(self.ports[1].address())
        });
        process
    }

    fn agent(&self, site: &Site, password: &str) -> Launch {
        let config = json!({
            "brokerHost": self.ports[0].address().to_string(),
            "caFile": self.dir.path().join("cert"),
            "clientCertFile": self.dir.path().join("cert"),
            "clientKeyFile": self.dir.path().join("key"),
            "username": "agent",
            "password": password,
            "topics": {
                "sourceEvents": "sources/maestro/consumers/+/sourceevents",
                "agentEvents": "sources/maestro/consumers/+/agentevents",
                "sourceBroadcast": BROADCAST,
            },
        });
        let file = self.dir.path().join(unique("config"));
        fs::write(&file, config.to_string()).unwrap();
        site.agent().flag("--workload-source-driver", "mqtt").flag("--workload-source-config", file)
    }
}

#[derive(Clone, Default)]
struct Resource {
    version: i64,
    bundle: Value,
    is_deleted: bool,
    status: Value,
}

#[derive(Clone)]
struct Source {
    cluster: String,
    client: AsyncClient,
    resources: Arc<Mutex<BTreeMap<String, Resource>>>,
}

impl Source {
    fn start(broker: &Broker, cluster: &str) -> Self {
        let options = MqttOptions::new("maestro", "127.0.0.1", broker.ports[1].address().port());
        let (client, mut events) = AsyncClient::new(options, 100);
        let source = Self { cluster: cluster.into(), client, resources: Arc::default() };
        let own = source.clone();
        RUNTIME.spawn(async move {
            // It ends with the test's own copy.
            while Arc::strong_count(&own.resources) > 1 {
                match events.poll().await {
                    Ok(Event::Incoming(Packet::ConnAck(_))) => {
                        let topic = "sources/maestro/consumers/+/agentevents";
                        own.client.try_subscribe(topic, QoS::AtLeastOnce).unwrap();
                    }
                    Ok(Event::Incoming(Packet::Publish(message))) => own.take(message),
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
                }
            }
        });
        source
    }

    fn take(&self, message: Publish) {
        let attributes = BTreeMap::from_iter(message.properties.unwrap().user_properties);
        let data: Value = serde_json::from_slice(&message.payload).unwrap();
        let mut resources = self.resources.lock();
        assert_eq!(attributes["ce-clustername"], self.cluster);
        if attributes["ce-type"] == format!("{TYPE}.spec.resync_request") {
            let listed = data["resourceVersions"].as_array().unwrap();
            for (id, resource) in resources.iter() {
                let current = json!({"resourceID": id, "resourceVersion": resource.version});
                if resource.is_deleted || !listed.contains(&current) {
                    self.send_spec("resync_response", id, resource);
                }
            }
            let ids = listed.iter().map(|it| it["resourceID"].as_str().unwrap());
            for id in ids.filter(|id| !resources.contains_key(*id)) {
                let absent = Resource { is_deleted: true, ..Resource::default() };
                self.send_spec("resync_response", id, &absent);
            }
            return;
        }
        assert_eq!(attributes["ce-originalsource"], "maestro");
        let id = &attributes["ce-resourceid"];
        if condition(&json!({"status": data}), "Deleted").is_some() {
            resources.remove(id);
        } else if let Some(resource) = resources.get_mut(id)
            && attributes["ce-resourceversion"] == resource.version.to_string()
        {
            resource.status = data;
        }
    }

    fn send_spec(&self, action: &str, id: &str, resource: &Resource) {
        let version = resource.version.to_string();
        let mut attributes = vec![("resourceid", id), ("resourceversion", &version)];
        attributes
            .extend(resource.is_deleted.then_some(("deletiontimestamp", "2026-01-01T00:00:00Z")));
        self.send(&format!("spec.{action}"), &attributes, &resource.bundle);
    }

    fn send(&self, suffix: &str, attributes: &[(&str, &str)], data: &Value) {
        let (kind, id) = (format!("{TYPE}.{suffix}"), unique("event"));
        let usual = [("specversion", "1.0"), ("id", &id), ("source", "maestro"), ("type", &kind)];
        let all = [&usual, attributes, &[("clustername", &self.cluster)]].concat();
        let user_properties = all.iter().map(|(k, v)| (format!("ce-{k}"), (*v).into())).collect();
        let properties = PublishProperties { user_properties, ..Default::default() };
        let topic = match suffix {
            "status.resync_request" => BROADCAST.into(),
            _ => format!("sources/maestro/consumers/{}/sourceevents", self.cluster),
        };
        let payload = if data.is_null() { String::new() } else { format!("{data:#}") };
        let sent = (self.client).try_publish_with_properties(
            topic,
            QoS::AtLeastOnce,
            false,
            payload,
            properties,
        );
        sent.unwrap();
    }

    fn edit(&self, action: &str, id: &str, edit: impl FnOnce(&mut Resource)) {
        let mut resources = self.resources.lock();
        let resource = resources.entry(id.into()).or_default();
        edit(resource);
        self.send_spec(action, id, resource);
    }

    /// Sends a new version, and waits until the agent says that it has applied that.
    #[track_caller]
    fn deliver(&self, id: &str, manifest: Value) {
        self.edit("update_request", id, |resource| {
            let (version, bundle) = (resource.version + 1, json!({"manifests": [manifest]}));
            *resource = Resource { version, bundle, ..Resource::default() };
        });
        self.wait_for_status(id);
    }

    #[track_caller]
    fn wait_for_status(&self, id: &str) {
        eventually(&format!("{id} is applied"), || {
            let work = json!({"status": self.resources.lock()[id].status});
            condition(&work, "Applied").is_some_and(|it| it["status"] == "True")
        });
    }
}

#[test]
#[ignore = "needs mosquitto and mosquitto_passwd on PATH; .ci/run runs it"]
fn works_come_through_a_broker_and_an_emptied_source_deletes_nothing() {
    let (site, broker) = (Site::new(), Broker::new());
    let mut mosquitto = broker.start();
    broker.agent(&site, "mistyped").start().wait_for_log("refused the connection");
    let launch = broker.agent(&site, PASSWORD);
    let agent = launch.flag("--appliedmanifestwork-eviction-grace-period", "0s").start();
    agent.wait_for_log("no source is connected");
    let source = Source::start(&broker, &site.name);

    let [web, doomed] = ["web", "doomed"].map(unique);
    source.deliver(&web, config_map(&site, "first", json!({"a": "1"})));
    source.deliver(&doomed, config_map(&site, "doomed", json!({})));
    source.deliver(&web, config_map(&site, "second", json!({"a": "1"})));
    on_spoke(&site, CONFIG_MAP, "first").wait_until_gone();

    source.resources.lock().get_mut(&web).unwrap().status = Value::Null;
    source.send("status.resync_request", &[], &json!({"statusHashes": []}));
    source.wait_for_status(&web);

    source.edit("delete_request", &doomed, |resource| resource.is_deleted = true);
    eventually("the deletion is confirmed", || !source.resources.lock().contains_key(&doomed));
    assert_eq!(on_spoke(&site, CONFIG_MAP, "doomed").get(), None);

    let kept = on_spoke(&site, CONFIG_MAP, "second");
    let uid = kept.uid();
    mosquitto.kill();
    wait_for_metric(&agent, "towline_agent_hub_connected 0");
    kept.patch(json!({"data": {"a": "drift"}}));
    kept.wait_for("/data/a", "1");
    source.resources.lock().clear();
    let _mosquitto = broker.start();
    agent.wait_for_log("Eviction is held");
    site.spoke.collector_barrier();
    assert_eq!(kept.uid(), uid);
    assert!(!agent.logs().contains(PASSWORD));
}
