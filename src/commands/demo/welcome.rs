//! What the demo says when it stays up: the kubeconfigs, and things to try.

use std::{env, fs, path::Path};

use anyhow::Context;
use towline_sandbox::Cluster;

use super::{
    fleet::Fleet,
    objects::{NAMESPACE, SET, SHOP},
    screen::Screen,
    tour::GUESTBOOK,
};
use crate::commands::terminal::table;

pub(super) fn show(screen: &Screen, fleet: &Fleet) -> anyhow::Result<()> {
    let settings = fleet.dir().join("env.sh");
    fs::write(&settings, shell_settings(fleet)?)
        .with_context(|| format!("cannot write {}", settings.display()))?;

    screen.heading("The fleet is yours");
    let row = |cluster: &Cluster| {
        let server = format!("https://{}", cluster.address());
        [cluster.name().to_owned(), server, cluster.kubeconfig().display().to_string()]
    };
    screen.say(&table(["CONTEXT", "SERVER", "KUBECONFIG"], fleet.clusters().map(row)));
    screen.paragraph(&format!("The dashboard is at {}/", fleet.dashboard()));

    let app = format!("{GUESTBOOK}-spoke-1");
    let list_works = match fleet.gateway {
        Some(_) => "towline works list -A",
        None => "kubectl get manifestworks -A",
    };
    screen.heading("Things to try, in another terminal");
    screen.suggest("Put these clusters within reach", &[format!(". {}", quoted(&settings))]);
    screen.suggest(
        "Look around",
        &[
            "towline status -A".into(),
            format!("towline explain -n {NAMESPACE} {app}"),
            format!("towline history -n {NAMESPACE} {app}"),
            format!("towline tree -n {NAMESPACE} {app}"),
            format!("towline logs -n {NAMESPACE} {app}"),
            format!("towline diff -n {NAMESPACE} {SET}"),
            format!("towline rollout history -n {NAMESPACE} {SHOP}"),
            list_works.into(),
        ],
    );
    let repository = quoted(&fleet.repository.dir);
    screen.suggest(
        "Commit a new directory, and see it reach every cluster",
        &[
            format!("cd {repository} && mkdir apps/hello"),
            "kubectl create configmap hello --dry-run=client -o yaml >apps/hello/hello.yaml".into(),
            "git add apps && git commit -m 'Add hello'".into(),
            format!("towline status -n {NAMESPACE} {SET}"),
        ],
    );
    let spoke = format!("kubectl -n {GUESTBOOK} --context spoke-1");
    screen.suggest(
        "Delete a Deployment, and see it come back",
        &[format!("{spoke} delete deployment web"), format!("{spoke} get deployments,pods")],
    );
    let logs = quoted(fleet.dir());
    screen.suggest("Follow the logs", &[format!("tail -f {logs}/hub.log {logs}/agent-*.log")]);
    screen.paragraph("Press Ctrl-C to stop and remove everything.");
    Ok(())
}

/// Shell commands that make `towline` and `kubectl` find themselves and the demo's clusters,
/// and never a database of the user's own.
fn shell_settings(fleet: &Fleet) -> anyhow::Result<String> {
    let programs = std::iter::once(&fleet.towline).chain(&fleet.kubectl);
    let path = env::join_paths(programs.filter_map(|program| program.parent()))?;
    let kubeconfigs = env::join_paths(fleet.clusters().map(Cluster::kubeconfig))?;
    Ok(format!(
        "export PATH={}:\"$PATH\"\nexport KUBECONFIG={}\nunset TOWLINE_WORK_STORE\n",
        quoted(Path::new(&path)),
        quoted(Path::new(&kubeconfigs))
    ))
}

/// One word to a POSIX shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:".contains(c)) {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_to_a_shell() {
        for (path, word) in [
            ("/tmp/towline-x/env.sh", "/tmp/towline-x/env.sh"),
            ("/My Files/$HOME", "'/My Files/$HOME'"),
            ("/Ann's", r"'/Ann'\''s'"),
        ] {
            assert_eq!(quoted(Path::new(path)), word);
        }
    }
}
