//! What generators read. They do no I/O: they name what they lack, and are run again with it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, core::DynamicObject};
use towline_git::{Remote, Repository};
use towline_runtime::{Api, Client, Endpoint, Scope};
use towline_schema::{
    gitops::label::SECRET_TYPE,
    meta::{Meta, ObjectKey},
};

use crate::{
    Problem,
    budget::Budget,
    generator::Tree,
    rollout::Pointer,
    service::{Answer, Query},
};

/// The most revisions, queries and collections of objects that one set may read.
pub(crate) const MAX_INPUTS: usize = 1000;
const CLUSTER: &str = "cluster";

/// Objects in a set's own namespace.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Collection {
    ClusterSecrets,
    Secret(String),
    ConfigMap(String),
    /// PlacementDecisions, or whichever kind a ConfigMap names in their place.
    Deciders(Endpoint),
}

pub(crate) type Objects = Vec<Arc<DynamicObject>>;

impl Collection {
    fn endpoint(&self) -> Endpoint {
        let core = |resource: &str| Endpoint {
            group: String::new(),
            version: "v1".into(),
            resource: resource.into(),
        };
        match self {
            Self::ClusterSecrets | Self::Secret(_) => core(&Secret::plural(&())),
            Self::ConfigMap(_) => core(&ConfigMap::plural(&())),
            Self::Deciders(endpoint) => endpoint.clone(),
        }
    }

    pub(crate) fn api(&self, client: &Client) -> Api<DynamicObject> {
        Api::at(client, self.endpoint())
    }

    pub(crate) fn scope(&self, namespace: &str) -> Scope {
        match self {
            Self::ClusterSecrets => {
                Scope::namespace(namespace).labels(format!("{SECRET_TYPE}={CLUSTER}"))
            }
            Self::Secret(name) | Self::ConfigMap(name) => {
                Scope::object(&ObjectKey::new(namespace, name))
            }
            Self::Deciders(_) => Scope::namespace(namespace),
        }
    }

    pub(crate) async fn list(&self, client: &Client, namespace: &str) -> Result<Objects, Problem> {
        let listed = self.api(client).list(&self.scope(namespace)).await;
        Ok(listed.map_err(Problem::unreadable)?.into_iter().map(Arc::new).collect())
    }

    /// Whether an object from a file would be one of these.
    pub(crate) fn includes(&self, object: &DynamicObject) -> bool {
        let kind = object.types.as_ref().map_or("", |types| &types.kind).to_lowercase();
        self.endpoint().resource.strip_suffix('s') == Some(&kind)
            && match self {
                Self::ClusterSecrets => object.label(SECRET_TYPE) == Some(CLUSTER),
                Self::Secret(name) | Self::ConfigMap(name) => object.name() == name,
                Self::Deciders(_) => true,
            }
    }
}

/// A repository at a branch, tag or commit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Revision {
    pub(crate) url: String,
    pub(crate) name: String,
    /// How often the set wants it looked at, besides the usual poll.
    pub(crate) interval: Option<Duration>,
}

impl Revision {
    pub(crate) async fn check_out(&self, repository: &Repository) -> Result<Tree, Problem> {
        let commit = repository.resolve(&self.name).await.map_err(Problem::unreadable)?;
        let files = repository.checkout_with_submodules(&commit, &Remote::public).await;
        Ok(Tree::new(commit, files.map_err(Problem::unreadable)?))
    }
}

/// An input that has not been read yet.
#[derive(Debug)]
pub(crate) enum Need {
    Objects(Collection),
    Tree(Revision),
    Answer(Box<Query>),
}

/// Why generators did not finish.
#[derive(Debug)]
pub(crate) enum Stop {
    Needs(Vec<Need>),
    Problem(Problem),
}

impl From<String> for Stop {
    fn from(message: String) -> Self {
        Self::Problem(Problem::generating(message))
    }
}

/// What has been read for one generation. A failed read is kept for the generator to report.
#[derive(Default)]
pub(crate) struct Inputs {
    pub(crate) objects: HashMap<Collection, Result<Objects, Problem>>,
    trees: HashMap<Revision, Result<Tree, Problem>>,
    answers: HashMap<Query, Result<Arc<Answer>, Problem>>,
    /// What the answers take, which are all held at once.
    answered: Budget,
}

impl Inputs {
    /// Reads what is needed, up to the first failure, which fails the whole set anyway.
    pub(crate) async fn read(
        &mut self,
        needs: Vec<Need>,
        source: &mut impl Source,
        project: &str,
    ) -> Result<(), Problem> {
        for need in needs {
            let has_failed = match need {
                Need::Objects(collection) if !self.objects.contains_key(&collection) => {
                    let objects = source.objects(&collection).await;
                    self.objects.entry(collection).or_insert(objects).is_err()
                }
                Need::Tree(revision) if !self.trees.contains_key(&revision) => {
                    let tree = source.tree(&revision, project).await;
                    self.trees.entry(revision).or_insert(tree).is_err()
                }
                Need::Answer(query) if !self.answers.contains_key(&query) => {
                    let answer = source.answer(&query).await;
                    let size = answer.as_ref().map_or(0, |answer| answer.size);
                    self.answered.spend(size).map_err(Problem::generating)?;
                    self.answers.entry(*query).or_insert(answer).is_err()
                }
                _ => false,
            };
            if self.objects.len() + self.trees.len() + self.answers.len() > MAX_INPUTS {
                return Err(Problem::generating(format!(
                    "the set reads more than the limit of {MAX_INPUTS} revisions, listings and \
                     kinds of object; split it"
                )));
            } else if has_failed {
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn objects(&self, collection: Collection) -> Result<&Objects, Stop> {
        outcome(self.objects.get(&collection), || Need::Objects(collection))
    }

    pub(crate) fn tree(&self, revision: Revision) -> Result<&Tree, Stop> {
        outcome(self.trees.get(&revision), || Need::Tree(revision))
    }

    pub(crate) fn answer(&self, query: Query) -> Result<&Arc<Answer>, Stop> {
        outcome(self.answers.get(&query), || Need::Answer(query.into()))
    }

    pub(crate) fn secret(&self, name: &str) -> Result<&DynamicObject, Stop> {
        let secret = self.objects(Collection::Secret(name.into()))?.first();
        Ok(secret
            .ok_or_else(|| format!("there is no Secret {name:?} in this namespace; create it"))?)
    }

    pub(crate) fn secret_value(&self, name: &str, key: &str) -> Result<String, Stop> {
        let value = Some(secret_field(self.secret(name)?, key)).filter(|value| !value.is_empty());
        Ok(value.ok_or_else(|| format!("Secret {name} has no {key}; add it"))?)
    }

    pub(crate) fn config_value(&self, name: &str, key: &str) -> Result<&str, Stop> {
        let config = self.objects(Collection::ConfigMap(name.into()))?.first();
        let config = config.ok_or_else(|| {
            format!("there is no ConfigMap {name:?} in this namespace; create it")
        })?;
        let value = config.data["data"][key].as_str().map(str::trim).filter(|it| !it.is_empty());
        Ok(value.ok_or_else(|| format!("ConfigMap {name} has no {key}; add it"))?)
    }
}

fn outcome<T>(read: Option<&Result<T, Problem>>, need: impl FnOnce() -> Need) -> Result<&T, Stop> {
    let read = read.ok_or_else(|| Stop::Needs(vec![need()]))?;
    read.as_ref().map_err(|problem| Stop::Problem(problem.clone()))
}

/// Empty if it is not there. It is trimmed, because `echo name | base64` adds a newline.
pub(crate) fn secret_field(secret: &DynamicObject, name: &str) -> String {
    let typed = secret.data["stringData"][name].as_str().map(Vec::from);
    let bytes = typed.or_else(|| BASE64_STANDARD.decode(secret.data["data"][name].as_str()?).ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).trim().to_owned()
}

/// Where one set's inputs come from.
pub(crate) trait Source {
    async fn objects(&mut self, collection: &Collection) -> Result<Objects, Problem>;
    async fn tree(&mut self, revision: &Revision, project: &str) -> Result<Tree, Problem>;
    async fn answer(&mut self, query: &Query) -> Result<Arc<Answer>, Problem>;
    /// The commit, version or digest that the source of an Application in `project` names now.
    async fn resolve(&mut self, pointer: &Pointer, project: &str) -> Result<String, Problem>;
}
