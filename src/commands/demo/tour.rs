//! The tour. Each step acts as a user would, then checks the outcome against the clusters.

mod rollouts;

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use towline_sandbox::{Cluster, Kind, Object};
use towline_schema::{
    argo::{self, Application},
    cluster::ManagedCluster,
    pull::wire::SWITCH_CONFIG_MAP,
    report::MulticlusterApplicationSetReport,
    work::ManifestWork,
};

use super::{
    fleet::Fleet,
    objects::{self, ENVIRONMENT, HUB_NAMESPACE, NAMESPACE, SET, SHOP},
    repository::BRANCH,
    screen::Screen,
};

/// The application that stays.
pub(super) const GUESTBOOK: &str = "guestbook";
const GUESTBOOK_DIR: &str = "apps/guestbook";
/// The application that comes and goes.
const BILLING: &str = "billing";

const IMAGE: &str = "/spec/template/spec/containers/0/image";
const OWNER: &str = "/metadata/labels/owner";
const UID: &str = "/metadata/uid";
const DEADLINE: Duration = Duration::from_mins(1);
const POLL: Duration = Duration::from_millis(10);

pub(super) async fn run(screen: &Screen, fleet: &Fleet) -> anyhow::Result<()> {
    let tour = Tour { screen, fleet };
    let first = fleet.spokes.first().context("the fleet has no spoke")?;
    tour.wait_for_towline().await?;

    tour.deliver().await?;
    let uids = async || {
        anyhow::Ok([tour.everywhere(web, UID).await?, tour.everywhere(guestbook, UID).await?])
    };
    let first_uids = uids().await?;
    tour.commit_and_revert().await?;
    tour.repair_drift(first).await?;
    tour.report().await?;
    tour.switch_off().await?;
    tour.switch_on().await?;
    tour.delete().await?;
    tour.roll_out(first).await?;
    tour.roll_back(first).await?;
    tour.check_report().await?;

    ensure!(uids().await? == first_uids, "an object of {GUESTBOOK} was deleted or recreated");
    screen.done(&format!(
        "{GUESTBOOK} was never deleted or recreated: its objects have their first UIDs"
    ));
    screen.heading("Every step checked out.");
    Ok(())
}

fn application(spoke: &Cluster, app: &str) -> Object {
    spoke.client().object(Kind::of::<Application>(), NAMESPACE, &format!("{app}-{}", spoke.name()))
}

fn guestbook(spoke: &Cluster) -> Object {
    application(spoke, GUESTBOOK)
}

fn web(spoke: &Cluster) -> Object {
    spoke.client().object(Kind::of::<Deployment>(), GUESTBOOK, "web")
}

fn billing_settings(spoke: &Cluster) -> Object {
    spoke.client().object(Kind::of::<ConfigMap>(), BILLING, "settings")
}

struct Tour<'a> {
    screen: &'a Screen,
    fleet: &'a Fleet,
}

impl Tour<'_> {
    async fn wait_for_towline(&self) -> anyhow::Result<()> {
        let switch = self.fleet.hub.client().object(
            Kind::of::<ConfigMap>(),
            HUB_NAMESPACE,
            SWITCH_CONFIG_MAP,
        );
        until("the hub has started", async || Ok(switch.get().await?.is_some())).await?;
        self.fleet.warmed_up().await;
        self.screen.done("`towline hub` is running, and a `towline agent` for each spoke");
        Ok(())
    }

    async fn deliver(&self) -> anyhow::Result<()> {
        self.screen.heading("1. Delivery");
        self.screen.say(&format!(
            "A Git repository holds apps/{GUESTBOOK}. One ApplicationSet sends each such directory to\n\
             the clusters of a Placement, which selects env={ENVIRONMENT}. We label the clusters one by one."
        ));
        self.fleet.repository.release(GUESTBOOK_DIR, "1").await?;
        // For a later step, whose set must not begin with a commit that lacks its directory.
        self.fleet.repository.release(SHOP, "1").await?;
        self.apply_set("web-team").await?;
        for spoke in &self.fleet.spokes {
            ensure!(
                guestbook(spoke).get().await?.is_none(),
                "{} got {GUESTBOOK} unlabelled",
                spoke.name()
            );
            let started = Instant::now();
            let cluster =
                self.fleet.hub.client().object(Kind::of::<ManagedCluster>(), "", spoke.name());
            cluster.patch(&json!({"metadata": {"labels": {"env": ENVIRONMENT}}})).await?;
            let fact = format!("{} pulled its Application, and has the Deployment", spoke.name());
            self.check(&fact, started, async || Ok(web(spoke).get().await?.is_some())).await?;
        }
        Ok(())
    }

    async fn commit_and_revert(&self) -> anyhow::Result<()> {
        self.screen.heading("2. A commit, and its revert");
        self.screen.say("Each agent asks the repository for news once a second.");
        self.fleet.repository.release(GUESTBOOK_DIR, "2").await?;
        self.check_image("The commit took every spoke to", "web:2").await?;
        self.fleet.repository.revert().await?;
        self.check_image("`git revert` took every spoke back to", "web:1").await
    }

    async fn repair_drift(&self, spoke: &Cluster) -> anyhow::Result<()> {
        self.screen.heading("3. Drift");
        self.screen.say(&format!(
            "Someone scales the Deployment on {} by hand, and edits its Application.",
            spoke.name()
        ));
        let started = Instant::now();
        web(spoke).patch(&json!({"spec": {"replicas": 9}})).await?;
        let healed = async || Ok(field(&web(spoke), "/spec/replicas").await? == 2);
        self.check("The agent scaled it back, as Git has it", started, healed).await?;

        let started = Instant::now();
        guestbook(spoke)
            .patch(&json!({"spec": {"source": {"targetRevision": "my-experiment"}}}))
            .await?;
        let repaired =
            async || Ok(field(&guestbook(spoke), "/spec/source/targetRevision").await? == BRANCH);
        self.check("The agent put the Application back, as the hub has it", started, repaired).await
    }

    async fn report(&self) -> anyhow::Result<()> {
        self.screen.heading("4. The report");
        self.check_report().await?;
        self.towline("status -A").await?;
        self.screen.say("The Deployments did roll out, but their pods are simulated.");
        if self.fleet.gateway.is_some() {
            self.show_works().await?;
        }
        Ok(())
    }

    async fn show_works(&self) -> anyhow::Result<()> {
        self.towline("works list -A").await?;
        let kind = Kind::of::<ManifestWork>();
        for name in self.fleet.spokes.iter().map(Cluster::name) {
            let works = self.fleet.hub.client().list(&kind, name).await?;
            ensure!(works.is_empty(), "the hub's API server holds a work for {name}");
        }
        self.screen
            .done("The spokes' works are in PostgreSQL: the hub's API server holds none of them");
        Ok(())
    }

    async fn check_report(&self) -> anyhow::Result<()> {
        let Fleet { hub, spokes, repository, .. } = self.fleet;
        let report =
            hub.client().object(Kind::of::<MulticlusterApplicationSetReport>(), NAMESPACE, SET);
        let head = repository.head().await?;
        let fact = "The hub's report has every spoke Synced and Healthy, at the last commit";
        until(fact, async || {
            let Some(report) = report.get().await? else { return Ok(false) };
            let report: MulticlusterApplicationSetReport = serde_json::from_value(report)?;
            let entries = report.statuses.cluster_conditions.iter();
            Ok(entries
                .filter(|entry| entry.sync_status == argo::SYNCED && entry.sync_revision == head)
                .filter(|entry| entry.health_status == argo::HEALTHY)
                .count()
                == spokes.len())
        })
        .await?;
        self.screen.done(fact);
        Ok(())
    }

    async fn switch_off(&self) -> anyhow::Result<()> {
        self.screen.heading("5. The switch");
        self.screen.say(
            "An admin can stop the hub from changing any cluster. Clusters still sync from Git.",
        );
        self.towline("pull-model disable --wait --yes").await?;
        self.screen.say(&format!("We change the set's label `owner`, commit apps/{BILLING}, and release {GUESTBOOK} again."));
        self.apply_set("platform-team").await?;
        self.fleet.repository.configure(BILLING).await?;
        self.fleet.repository.release(GUESTBOOK_DIR, "3").await?;
        self.check_image("Commits still deploy: every spoke is at", "web:3").await?;

        let fact = format!("The hub has generated Applications for {BILLING}, and delivers none");
        until(&fact, async || {
            self.all_are(|spoke| self.billing_on_hub(spoke), OWNER, "platform-team").await
        })
        .await?;
        ensure!(
            self.all_are(|spoke| application(spoke, BILLING), UID, Value::Null).await?,
            "{BILLING} was delivered"
        );
        self.screen.done(&fact);
        Ok(())
    }

    async fn switch_on(&self) -> anyhow::Result<()> {
        self.towline("pull-model enable").await?;
        let fact = format!("The new directory reached every spoke: {BILLING} is deployed");
        until(&fact, async || self.all_are(billing_settings, "/data/currency", "EUR").await)
            .await?;
        self.screen.done(&fact);
        // Now that the newcomer has arrived, the earlier edit has had its chance to.
        ensure!(
            self.all_are(guestbook, OWNER, "web-team").await?,
            "a frozen Application was changed"
        );
        self.screen.done(&format!("{GUESTBOOK} was frozen, so its new label waits for a person"));

        self.towline(&format!("thaw --all -n {NAMESPACE} --yes")).await?;
        let fact = "The new label is on every spoke";
        until(fact, async || self.all_are(guestbook, OWNER, "platform-team").await).await?;
        self.screen.done(fact);
        Ok(())
    }

    async fn delete(&self) -> anyhow::Result<()> {
        self.screen.heading("6. A deletion");
        self.screen.say(&format!(
            "We remove apps/{BILLING}. The hub reads everything twice, and waits in case many more\n\
             deletions follow: more than ten it holds for a person to approve."
        ));
        let started = Instant::now();
        self.fleet.repository.remove(BILLING).await?;
        if self.fleet.spokes.len() > towline_propagation::BrakeLimits::default().limit {
            let fact = format!("The hub holds the deletion of {BILLING}");
            self.check(&fact, started, async || {
                self.all_are(|spoke| self.billing_on_hub(spoke), UID, Value::Null).await
            })
            .await?;
            self.towline(&format!("deletions approve --all -n {NAMESPACE} --yes")).await?;
        }
        self.check(
            &format!("{BILLING} is gone from every spoke, with its objects"),
            started,
            async || {
                Ok(self.all_are(|spoke| application(spoke, BILLING), UID, Value::Null).await?
                    && self.all_are(billing_settings, UID, Value::Null).await?)
            },
        )
        .await
    }

    fn billing_on_hub(&self, spoke: &Cluster) -> Object {
        let name = format!("{BILLING}-{}", spoke.name());
        self.fleet.hub.client().object(Kind::of::<Application>(), NAMESPACE, &name)
    }

    async fn apply_set(&self, owner: &str) -> anyhow::Result<()> {
        self.fleet
            .hub
            .client()
            .apply(&objects::application_set(&self.fleet.repository.dir, owner))
            .await?;
        Ok(())
    }

    async fn check_image(&self, fact: &str, image: &str) -> anyhow::Result<()> {
        let in_full = format!("registry.example.com/{image}");
        self.check(&format!("{fact} {image}"), Instant::now(), async || {
            self.all_are(web, IMAGE, in_full.as_str()).await
        })
        .await
    }

    /// One field of each spoke's object.
    async fn everywhere(
        &self,
        object: impl Fn(&Cluster) -> Object,
        pointer: &str,
    ) -> anyhow::Result<Vec<Value>> {
        try_join_all(
            self.fleet.spokes.iter().map(async |spoke| field(&object(spoke), pointer).await),
        )
        .await
    }

    async fn all_are(
        &self,
        object: impl Fn(&Cluster) -> Object,
        pointer: &str,
        wanted: impl Into<Value>,
    ) -> anyhow::Result<bool> {
        let wanted = wanted.into();
        Ok(self.everywhere(object, pointer).await?.iter().all(|found| *found == wanted))
    }

    async fn towline(&self, arguments: &str) -> anyhow::Result<()> {
        let output = timeout(DEADLINE, self.fleet.run_towline(arguments)).await;
        let output = output.with_context(|| format!("`towline {arguments}` did not end"))??;
        self.screen.command(&format!("towline {arguments}"), &output);
        Ok(())
    }

    /// Waits for a fact, and shows it with the time since `started`.
    async fn check(
        &self,
        fact: &str,
        started: Instant,
        holds: impl AsyncFn() -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        until(fact, holds).await?;
        self.screen.timed(fact, started);
        Ok(())
    }
}

/// Null if the field or the object does not exist.
async fn field(object: &Object, pointer: &str) -> anyhow::Result<Value> {
    Ok(object.get().await?.and_then(|object| object.pointer(pointer).cloned()).unwrap_or_default())
}

async fn until(fact: &str, holds: impl AsyncFn() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let started = Instant::now();
    while !holds().await? {
        let waited = started.elapsed();
        ensure!(waited < DEADLINE, "after {} s, this is still not so: {fact}", waited.as_secs());
        // Finely at first, for the timings; then without loading a slow machine further.
        sleep(POLL.max(waited / 20)).await;
    }
    Ok(())
}
