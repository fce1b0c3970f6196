//! A Deployment that came through a hub and must outlive a mistake.

use super::*;

pub(super) const CHART: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";

pub(super) struct Running {
    pub(super) shop: Shop,
    /// The Application on the hub.
    pub(super) app: Object,
    uid: String,
}

impl Running {
    /// Delivers the directory `web`, with the Deployment in the file `manifest` beside `others`.
    pub(super) fn deliver(
        tenant: &Tenant,
        adjust: impl FnOnce(Launch) -> Launch,
        manifest: &str,
        others: &[(&str, &str)],
    ) -> Self {
        let shop = Shop::on(tenant.site(), |agent| {
            adjust(agent.flag("--application-namespaces", &tenant.namespace))
        });
        shop.repo.write(manifest, deployment_manifest(shop.namespace(), "web", IMAGE));
        for (file, content) in others {
            shop.repo.write(file, content);
        }
        shop.repo.commit();
        let mut app = tenant.application("web", &shop.site);
        app["spec"] = shop.manifest("web", json!({}))["spec"].clone();
        app["metadata"]["finalizers"] = json!([RESOURCES_FINALIZER]);
        let app = tenant.hub.create(app);
        app.wait_for(SYNC, "Synced");
        app.wait_for("/status/health/status", "Healthy");
        Self { uid: shop.object(DEPLOYMENT, "web").uid(), shop, app }
    }

    /// Commits a file, and waits until the hub's Application says `words`.
    #[track_caller]
    pub(super) fn break_with(&self, file: &str, content: &str, words: &str) {
        self.shop.repo.write(file, content).commit();
        self.app
            .wait(&format!("it says {words:?}"), |app| app["status"].to_string().contains(words));
        self.assert_untouched();
    }

    /// Reverts the last commit, and waits until the hub shows that as synced.
    #[track_caller]
    pub(super) fn revert(&self) {
        self.shop.repo.git(&["revert", "--no-edit", "HEAD"]);
        let commit = self.shop.repo.git(&["rev-parse", "HEAD"]);
        wait_until_synced(&self.app, &commit);
        self.assert_untouched();
    }

    #[track_caller]
    pub(super) fn assert_untouched(&self) {
        let metadata = self.shop.object(DEPLOYMENT, "web").at("/metadata");
        assert_eq!(metadata["uid"], self.uid);
        assert_eq!(metadata["deletionTimestamp"], Value::Null);
    }
}

#[test]
fn an_agent_whose_state_directory_cannot_be_written_warns_and_syncs() {
    // Permissions would not stop a test that runs as root.
    let obstacle = tempfile::NamedTempFile::new().unwrap();
    let tenant = Tenant::new();
    let unwritable = |agent: Launch| agent.flag("--state-dir", obstacle.path().join("state"));
    let mut web = Running::deliver(&tenant, unwritable, "web/web.yaml", &[]);
    web.shop.agent.wait_for_log("keeping clones among the temporary files");
    web.shop.agent.wait_for_log("make --state-dir writable");

    web.shop.agent.restart();
    wait_until_synced(&web.app, &web.shop.repo.write("web/a.yaml", config("a", "1")).commit());
    web.assert_untouched();
}

#[test]
fn a_copy_under_another_name_renders_as_its_original() {
    let shop = Shop::with_tools();
    let template = config("{{ .Release.Name }}", "{{ .Values.name }}");
    shop.repo.write("web/Chart.yaml", CHART).write("web/templates/a.yaml", template).commit();
    let helm = json!({"parameters": [{"name": "name", "value": "$ARGOCD_APP_NAME"}]});
    let copy = shop.manifest("copy", json!({"source": {"path": "web", "helm": helm}}));
    let app = shop.put(annotated(copy, json!({"towline.dev/original-name": "original"})));
    let rendered = shop.config("original").wait_for("/data/value", "original");
    assert!(
        rendered["metadata"]["annotations"][TRACKING_ID].as_str().unwrap().starts_with("copy:")
    );

    app.patch(json!({"metadata": {"annotations": null}}));
    shop.config("copy").wait_for("/data/value", "copy");
}
