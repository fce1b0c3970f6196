//! The options that every command shares, and what they mean.

use std::{
    io::{self, BufRead, IsTerminal},
    path::PathBuf,
};

use anyhow::{Context, bail, ensure};
use clap::{Args, ValueEnum};
use serde::Serialize;
use towline_runtime::{Api, Client, ClientOptions, Scope};
use towline_schema::{
    argo::{Application, ApplicationSet},
    meta::ObjectKey,
    subject::{Kind, Subject},
};

use super::terminal::{for_terminal, printable, write_line};
use crate::work_store::{StoreArgs, Way};

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct Common {
    /// The kubeconfig to use [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub(crate) kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    pub(crate) context: Option<String>,
    /// The namespace on the hub [default: the context's]
    #[arg(short, long, global = true)]
    pub(crate) namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, global = true, conflicts_with = "namespace")]
    pub(crate) all_namespaces: bool,
    /// The format of the output
    #[arg(short, long, global = true, value_enum, default_value = "text", ignore_case = true)]
    pub(crate) output: Output,
    /// Do not ask before anything destructive
    #[arg(short, long, global = true)]
    pub(crate) yes: bool,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum Output {
    Text,
    Json,
}

impl Common {
    /// Finds the hub as kubectl does.
    pub(crate) async fn connect(&self) -> anyhow::Result<Client> {
        Ok(self.connect_with_store().await?.0)
    }

    /// The same, with its way to the works that are in PostgreSQL.
    pub(crate) async fn connect_with_store(&self) -> anyhow::Result<(Client, Way)> {
        let mut options = ClientOptions::new("hub", self.kubeconfig.clone());
        options.context.clone_from(&self.context);
        let client = Client::connect(options).await?;
        let way = self.store.add_to(&client, self.asking_namespace(&client)).await?;
        Ok((client, way))
    }

    /// Where to put a question to the hub. A tenant may ask only in its own namespace.
    pub(crate) fn asking_namespace<'a>(&'a self, client: &'a Client) -> &'a str {
        self.namespace(client).unwrap_or(client.default_namespace())
    }

    /// The namespace to look in, or `None` for all.
    pub(crate) fn namespace<'a>(&'a self, client: &'a Client) -> Option<&'a str> {
        let named = self.namespace.as_deref().filter(|namespace| !namespace.is_empty());
        (!self.all_namespaces).then(|| named.unwrap_or(client.default_namespace()))
    }

    /// The objects to look at.
    pub(crate) fn scope(&self, client: &Client) -> Scope {
        self.namespace(client).map_or_else(Scope::all, Scope::namespace)
    }

    /// The one object that `NAME` or `NAMESPACE/NAME` stands for.
    pub(crate) fn key(&self, client: &Client, name: &str) -> anyhow::Result<ObjectKey> {
        ensure!(
            !name.is_empty() && !name.ends_with('/'),
            "{name:?} is no name; write NAME or NAMESPACE/NAME"
        );
        match (name.split_once('/'), self.namespace(client)) {
            (Some((namespace, name)), _) => Ok(ObjectKey::new(namespace, name)),
            (None, Some(namespace)) => Ok(ObjectKey::new(namespace, name)),
            (None, None) => bail!("with -A, write the name as NAMESPACE/{name}"),
        }
    }

    /// The set or Application that a name stands for. It may follow `application/` or
    /// `applicationset/`.
    pub(crate) fn subject(&self, client: &Client, name: &str) -> anyhow::Result<Subject> {
        let (kind, name) = split_kind(name, self.namespace(client));
        Ok(Subject { key: self.key(client, name)?, kind })
    }

    /// As [`Self::subject`], but `application/web` stays `NAMESPACE/NAME` if the hub has such an
    /// object, since scripts may be older than the kinds.
    pub(crate) async fn locate(&self, client: &Client, name: &str) -> anyhow::Result<Subject> {
        let subject = self.subject(client, name)?;
        if subject.kind.is_none() || name.matches('/').count() > 1 {
            return Ok(subject);
        }
        let key = self.key(client, name)?;
        Ok(if is_app_or_set(client, &key).await { Subject { key, kind: None } } else { subject })
    }

    /// The object that a name stands for, in a command that takes only one kind.
    pub(crate) async fn locate_as(
        &self,
        client: &Client,
        name: &str,
        kind: Kind,
    ) -> anyhow::Result<ObjectKey> {
        let subject = self.locate(client, name).await?;
        ensure!(subject.may_be(kind), "this command takes an {kind:?}, and {subject} is none");
        Ok(subject.key)
    }

    /// Prints `result` as JSON, or else the text that `text` makes, safe for a terminal.
    pub(crate) fn print(
        &self,
        result: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> anyhow::Result<()> {
        let shown = match self.output {
            Output::Json => serde_json::to_string_pretty(result)?,
            Output::Text => for_terminal(&text()),
        };
        write_line(&shown)
    }

    /// Prints objects for kubectl: YAML documents, or one JSON list.
    pub(crate) fn print_objects(&self, objects: &[impl Serialize]) -> anyhow::Result<()> {
        let documents: Result<Vec<_>, _> = objects.iter().map(serde_saphyr::to_string).collect();
        let list = serde_json::json!({"apiVersion": "v1", "kind": "List", "items": objects});
        match self.output {
            Output::Json => write_line(&serde_json::to_string_pretty(&list)?),
            Output::Text => write_line(&documents?.join("---\n")),
        }
    }

    /// Asks on standard error, and fails unless the answer is yes or `--yes` was given.
    pub(crate) fn confirm(&self, question: &str) -> anyhow::Result<()> {
        if self.yes {
            return Ok(());
        }
        eprint!("{} [y/N] ", printable(question));
        let mut answer = String::new();
        io::stdin().lock().read_line(&mut answer).context("cannot read the answer")?;
        if !io::stdin().is_terminal() {
            eprintln!();
        }
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => bail!("nothing was changed; answer `y`, or pass --yes"),
        }
    }
}

/// Whether the hub shows an Application or an ApplicationSet with this key.
pub(super) async fn is_app_or_set(client: &Client, key: &ObjectKey) -> bool {
    matches!(Api::<Application>::new(client).get(key).await, Ok(Some(_)))
        || matches!(Api::<ApplicationSet>::new(client).get(key).await, Ok(Some(_)))
}

/// Takes the kind off a name. `application/web` may also be `NAMESPACE/NAME`, and is read so where
/// that is the `namespace` in use, or where there is none.
pub(super) fn split_kind<'a>(name: &'a str, namespace: Option<&str>) -> (Option<Kind>, &'a str) {
    let Some((first, rest)) = name.split_once('/') else { return (None, name) };
    let kind = match first.to_ascii_lowercase().as_str() {
        "application" => Kind::Application,
        "applicationset" => Kind::ApplicationSet,
        _ => return (None, name),
    };
    let is_namespace = !rest.contains('/') && namespace.is_none_or(|namespace| namespace == first);
    if is_namespace { (None, name) } else { (Some(kind), rest) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_told_from_a_namespace() {
        let (app, set) = (Some(Kind::Application), Some(Kind::ApplicationSet));
        let cases = [
            ("web", Some("shop"), (None, "web")),
            ("app/web", Some("shop"), (None, "app/web")),
            ("application/web", Some("shop"), (app, "web")),
            ("ApplicationSet/web", Some("shop"), (set, "web")),
            ("applicationset/shop/web", None, (set, "shop/web")),
            ("application/web", Some("application"), (None, "application/web")),
            ("application/web", None, (None, "application/web")),
            ("application/application/web", Some("shop"), (app, "application/web")),
        ];
        for (name, namespace, expected) in cases {
            assert_eq!(split_kind(name, namespace), expected, "{name} in {namespace:?}");
        }
    }
}
