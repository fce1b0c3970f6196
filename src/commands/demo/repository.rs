//! The demo's Git repository: a directory for each application.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) const BRANCH: &str = "main";
/// The stand-in kubelet crashes the pods of an image with this tag.
pub(super) const CRASHING_TAG: &str = "crash";

const WEB_SERVER: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  progressDeadlineSeconds: DEADLINE
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      # Only a pod on the stand-in kubelet's node has a log, which is simulated too.
      nodeName: NODE
      containers:
        - {name: web, image: 'registry.example.com/web:TAG'}
";

const SETTINGS: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {currency: EUR}
";

pub(super) struct Repository {
    pub(super) dir: PathBuf,
}

impl Repository {
    pub(super) async fn create(parent: &Path) -> anyhow::Result<Self> {
        let repository = Self { dir: parent.join("repository") };
        fs::create_dir(&repository.dir)?;
        repository.git(&["init", "--initial-branch", BRANCH]).await?;
        // Kept in the repository, so that the reader's own commits work too.
        for (key, value) in [
            ("user.name", "towline demo"),
            ("user.email", "demo@example.com"),
            ("commit.gpgSign", "false"),
        ] {
            repository.git(&["config", key, value]).await?;
        }
        Ok(repository)
    }

    /// Commits a Deployment called `web` to a directory. Its image has this tag.
    pub(super) async fn release(&self, dir: &str, tag: &str) -> anyhow::Result<()> {
        // Kubernetes would take ten minutes to give up on the crashing pods.
        let deadline = if tag == CRASHING_TAG { "2" } else { "600" };
        let manifest = WEB_SERVER.replace("TAG", tag).replace("DEADLINE", deadline);
        let manifest = manifest.replace("NODE", towline_sandbox::NODE);
        self.commit(dir, "web.yaml", &manifest, &format!("Release web:{tag} in {dir}")).await
    }

    /// Commits a ConfigMap called `settings`.
    pub(super) async fn configure(&self, app: &str) -> anyhow::Result<()> {
        self.commit(&format!("apps/{app}"), "settings.yaml", SETTINGS, &format!("Add {app}")).await
    }

    pub(super) async fn remove(&self, app: &str) -> anyhow::Result<()> {
        self.git(&["rm", "-r", &format!("apps/{app}")]).await?;
        self.git(&["commit", "--message", &format!("Remove {app}")]).await.map(drop)
    }

    pub(super) async fn revert(&self) -> anyhow::Result<()> {
        self.git(&["revert", "--no-edit", "HEAD"]).await.map(drop)
    }

    pub(super) async fn head(&self) -> anyhow::Result<String> {
        self.git(&["rev-parse", "HEAD"]).await
    }

    async fn commit(&self, dir: &str, file: &str, text: &str, message: &str) -> anyhow::Result<()> {
        let dir = self.dir.join(dir);
        fs::create_dir_all(&dir)?;
        fs::write(dir.join(file), text)?;
        self.git(&["add", "--all"]).await?;
        self.git(&["commit", "--message", message]).await.map(drop)
    }

    async fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let (dir, arguments) =
            (self.dir.clone(), arguments.iter().map(ToString::to_string).collect::<Vec<_>>());
        let run = move || towline_sandbox::git(&dir, &arguments);
        Ok(towline_runtime::off_thread(run).await?)
    }
}
