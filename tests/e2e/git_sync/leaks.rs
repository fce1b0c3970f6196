//! What is told when Helm or Kustomize fails, and quotes a password.

mod helm;
mod kustomize;

use std::{env, process::Command};

use towline_sandbox::Tool;

use super::{
    running::{CHART, Running},
    *,
};

const PASSWORD: &str = "hunter2";

/// The files of a source, by their paths from its directory, and how its message must begin.
type Case<'a> = (&'a [(&'a str, &'a str)], &'a str);

/// An agent that does not try its many failures again while the test runs.
fn patient_shop() -> Shop {
    Shop::with(|agent| with_tools(agent).flag("--git-poll-interval", "10m"))
}

/// Gives each case a directory and an Application, on top of the `common` files. Its message must
/// say what the case expects, and end in a command that fails too.
fn check_all(common: &[(&str, &str)], cases: &[Case<'_>]) {
    let shop = patient_shop();
    for (index, (files, _)) in cases.iter().enumerate() {
        for (file, content) in common.iter().chain(*files) {
            shop.repo.write(&format!("{index}/web/{file}"), content);
        }
    }
    shop.repo.commit();
    let mut wrong = Vec::new();
    for (index, (_, expected)) in cases.iter().enumerate() {
        let source = json!({"source": {"path": format!("{index}/web")}});
        let app = shop.app(&format!("case-{index}"), source);
        let message = wait_for_notice(&app, "ComparisonError", "");
        if !message.starts_with(&format!("{index}/{expected}")) || message.contains(PASSWORD) {
            wrong.push(format!("expected {expected:?}, but: {message}"));
        } else {
            paste(&shop, &shop.repo, &message);
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert!(!shop.agent.logs().contains(PASSWORD));
}

/// Runs the command at the end of `message` in `dir`, and returns the program's own complaint.
#[track_caller]
fn paste(shop: &Shop, dir: &Repo, message: &str) -> String {
    let (_, command) = message.split_once(", run: ").expect(message);
    let kubectl = programs().kubectl().unwrap().to_owned();
    let programs = [tool(Tool::Helm), tool(Tool::Kustomize), kubectl];
    let dirs = programs.iter().map(|program| program.parent().unwrap().to_owned());
    let path = env::var_os("PATH").unwrap();
    let home = tempfile::tempdir().unwrap();
    let output = Command::new("sh")
        .args(["-c", command])
        .current_dir(dir.path())
        .env_clear()
        .env("PATH", env::join_paths(dirs.chain(env::split_paths(&path))).unwrap())
        .env("HOME", home.path())
        .env("KUBECONFIG", shop.site.spoke.kubeconfig())
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(!output.status.success() && complaint.contains("Error: "), "{command}: {complaint}");
    complaint
}

/// Commits `mistake` over a running Deployment, and looks for the password wherever the hub and
/// the agent tell of it.
fn check_through_a_hub(
    manifest: &str,
    others: &[(&str, &str)],
    mistake: (&str, &str),
    words: &str,
) {
    let (own, port) = (OwnHub::take(), Port::reserve().unwrap());
    let hub = own.hub().flag("--listen", port.address().to_string()).start();
    let tenant = own.tenant();
    let web = Running::deliver(&tenant, with_tools, manifest, others);
    web.break_with(mistake.0, mistake.1, words);

    let (site, namespace) = (&web.shop.site, &tenant.namespace);
    let copy = tenant.copy_of(&web.app, site);
    let message = wait_for_notice(&copy, "ComparisonError", words);
    assert!(paste(&web.shop, &web.shop.repo, &message).contains(PASSWORD));
    assert!(web.app.at("/status").to_string().contains(&message), "the hub shows all of it");

    let pages = [
        "/api/v1/status".into(),
        format!("/api/v1/history/{namespace}/web"),
        format!("/applications/{namespace}/web"),
    ];
    let mut told = Vec::from(pages.map(|page| {
        eventually(&format!("{page} tells of it"), || match http_get(port.address(), &page) {
            Some((200, body)) if body.contains(words) => Ok(body),
            answer => Err(answer),
        })
    }));
    let objects = [&web.app, &tenant.work_of(&web.app, site), &copy];
    told.extend(objects.map(|object| object.read().to_string()));
    told.extend(
        [site.hub, site.spoke].map(|cluster| json!(cluster.list(EVENT, namespace)).to_string()),
    );
    told.push(format!("{:?}", site.hub.towline(["explain", "web", "-n", namespace]).run()));
    told.extend([hub.logs(), web.shop.agent.logs()]);
    for text in told {
        assert!(!text.contains(PASSWORD), "{text}");
    }
    web.revert();
}
