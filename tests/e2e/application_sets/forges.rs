//! One server on loopback with the published APIs of GitHub, GitLab and Gitea, and a plugin.
//!
//! The organisation `shop` has the repositories `web`, `api`, `old` and `empty`, and `web` has pull
//! requests. A page holds two items at most, as on a server whose admin has lowered the limit.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::*;

pub(super) const TOKEN: &str = "hunter2";
const SHA: &str = "0123456789abcdef0123456789abcdef01234567";
const PAGE: usize = 2;

/// It serves until the test binary ends.
pub(super) struct Forge {
    pub(super) url: String,
    pub(super) state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub(super) struct State {
    /// The numbers of the open pull requests.
    pub(super) pulls: Vec<u32>,
    /// What to answer in place of every second page.
    pub(super) second_page: Option<Reply>,
    /// The server that `Link` headers name.
    pub(super) linked: String,
    /// The method and target of each request so far.
    pub(super) requests: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Reply {
    status: u16,
    headers: Vec<String>,
    body: Value,
}

pub(super) fn reply(status: u16, headers: &[&str], body: Value) -> Reply {
    Reply { status, headers: headers.iter().map(|&header| header.into()).collect(), body }
}

#[derive(Clone, Copy, PartialEq)]
enum Api {
    GitHub,
    GitLab,
    Gitea,
}

struct Asked {
    path: String,
    query: HashMap<String, String>,
    login: String,
    body: Value,
}

impl Forge {
    pub(super) fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = State { pulls: vec![1, 2, 3], linked: url.clone(), ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                drop(serve(&stream, &shared));
            }
        });
        Self { url, state }
    }

    /// The settings below a forge's name, with this address and the token of [`token_secret`].
    pub(super) fn settings(&self, mut settings: Value) -> Value {
        settings["api"] = json!(self.url);
        settings["tokenRef"] = json!({"secretName": "forge", "key": "token"});
        settings
    }
}

pub(super) fn token_secret(namespace: &str, token: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": "forge"});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"token": token}})
}

pub(super) fn plugin_config(namespace: &str, url: &str) -> Value {
    let metadata = json!({"namespace": namespace, "name": "plugin"});
    let data = json!({"baseUrl": url, "token": "$forge:token", "requestTimeout": "60"});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let mut body = vec![0; header("content-length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut body)?;
    let request = head.first().map_or("", |line| line.trim_end_matches(" HTTP/1.1"));
    let (path, query) = request.split_once('?').unwrap_or((request, ""));
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let query = query.split('&').filter_map(|pair| pair.split_once('='));
    let asked = Asked {
        path: path.into(),
        query: query.map(|(name, value)| (name.into(), decoded(value))).collect(),
        login: header("authorization: ").into(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let mut state = state.lock();
    state.requests.push(request.into());
    let Reply { status, headers, body } = state.answer(&asked);
    let head = [format!("HTTP/1.1 {status} -"), "connection: close".into()];
    write!(stream, "{}\r\n\r\n{body}", [&head[..], &headers].concat().join("\r\n"))
}

impl State {
    fn answer(&self, asked: &Asked) -> Reply {
        let found = |body| reply(200, &[], body);
        let signed =
            asked.login.strip_prefix("Bearer ").is_some_and(|it| it.split('.').count() == 3);
        let parts: Vec<_> = asked.path.split('/').collect();
        let is_gitea = parts.starts_with(&["GET ", "api", "v1"]);
        let login = format!("{} {TOKEN}", if is_gitea { "token" } else { "Bearer" });
        let known = match parts[..] {
            ["GET ", "api", "v3", "orgs", "shop", "installation"] if signed => {
                Some(found(json!({"id": 9})))
            }
            ["POST ", "api", "v3", "app", "installations", "9", "access_tokens"] if signed => {
                Some(reply(201, &[], json!({"token": TOKEN, "expires_at": "2999-01-01T00:00:00Z"})))
            }
            // As careless servers do, it repeats what it was sent.
            _ if asked.login != login => Some(reply(401, &[], json!({"message": asked.login}))),
            ["POST ", "api", "v1", "getparams.execute"] => {
                let row = json!({"image": {"tag": asked.body["input"]["parameters"]["of"]}, "set": asked.body["applicationSetName"]});
                Some(found(json!({"output": {"parameters": [row]}})))
            }
            ["GET ", "api", "v3", ref rest @ ..] => self.route(Api::GitHub, rest, asked),
            ["GET ", "api", "v4", ref rest @ ..] => self.route(Api::GitLab, rest, asked),
            ["GET ", "api", "v1", ref rest @ ..] => self.route(Api::Gitea, rest, asked),
            _ => None,
        };
        known.unwrap_or_else(|| reply(404, &[], json!({"message": "Not Found"})))
    }

    fn route(&self, api: Api, path: &[&str], asked: &Asked) -> Option<Reply> {
        let names = ["web", "api", "old", "empty"];
        let query = |name: &str| asked.query.get(name).map_or("", String::as_str);
        let page = |items: Vec<Value>| Some(self.page(api, &items, asked));
        let found = |body| Some(reply(200, &[], body));
        let (name, rest) = match (api, path) {
            (Api::GitLab, ["groups", "shop", "projects"])
            | (Api::GitHub | Api::Gitea, ["orgs", "shop", "repos"]) => {
                return page(
                    (0..).zip(names).map(|(id, name)| repository(api, id, name)).collect(),
                );
            }
            (Api::GitLab, ["projects", "shop%2Fweb", "merge_requests"]) => {
                let is_labelled = |number: &u32| query("labels").is_empty() || *number != 3;
                return page(
                    self.pulls.iter().copied().filter(is_labelled).map(merge_request).collect(),
                );
            }
            (Api::GitLab, ["projects", id, "repository", rest @ ..]) => {
                (*names.get(id.parse::<usize>().ok()?)?, rest)
            }
            (Api::GitHub | Api::Gitea, ["repos", "shop", name, rest @ ..]) => (*name, rest),
            _ => return None,
        };
        let branch = |name| json!({"name": name, "commit": {if api == Api::GitHub { "sha" } else { "id" }: SHA}});
        match (name, rest) {
            (_, ["labels"]) => {
                page(Vec::from_iter((name != "api").then(|| json!({"name": "deploy"}))))
            }
            ("empty", ["branches"]) if api == Api::GitHub => page(Vec::new()),
            ("empty", _) => None,
            ("web", ["pulls"]) => page(self.pulls.iter().copied().map(pull_request).collect()),
            (_, ["branches"]) => page(["main", "dev", "release/1"].map(branch).into()),
            (_, ["branches", "main"]) => found(branch("main")),
            ("web", ["contents", "k8s", "app.yaml"] | ["files", "k8s%2Fapp.yaml"]) => {
                found(json!({}))
            }
            ("old", ["contents", "k8s"]) => found(json!([{}])),
            ("old", ["tree"]) if query("path") == "k8s" => found(json!([{}])),
            (_, ["tree"]) => found(json!([])),
            _ => None,
        }
    }

    fn page(&self, api: Api, items: &[Value], asked: &Asked) -> Reply {
        let number: usize = asked.query.get("page").map_or(1, |page| page.parse().unwrap());
        if let Some(instead) = self.second_page.clone().filter(|_| number == 2) {
            return instead;
        }
        let next = Some(number + 1).filter(|_| number * PAGE < items.len());
        let path = asked.path.trim_start_matches("GET ");
        let link =
            next.map(|next| format!("link: <{}{path}?page={next}>; rel=\"next\"", self.linked));
        let headers = match api {
            Api::GitHub => Vec::from_iter(link),
            Api::GitLab => {
                let next = next.map(|next| next.to_string()).unwrap_or_default();
                vec![format!("x-next-page: {next}"), format!("x-total: {}", items.len())]
            }
            Api::Gitea => {
                link.into_iter().chain([format!("x-total-count: {}", items.len())]).collect()
            }
        };
        Reply {
            status: 200,
            headers,
            body: json!(items.chunks(PAGE).nth(number - 1).unwrap_or_default()),
        }
    }
}

fn repository(api: Api, id: u32, name: &str) -> Value {
    let (ssh, page) =
        (format!("git@git.invalid:shop/{name}.git"), format!("https://git.invalid/shop/{name}"));
    let topics = if name == "api" { json!([]) } else { json!(["deploy"]) };
    let mut all =
        json!({"id": id, "archived": name == "old", "topics": topics, "default_branch": "main"});
    let own = match api {
        Api::GitLab => json!({
            "name": name.to_uppercase(), "path": name, "namespace": {"full_path": "shop"},
            "ssh_url_to_repo": ssh, "http_url_to_repo": format!("{page}.git"),
        }),
        Api::GitHub | Api::Gitea => json!({
            "name": name, "owner": {"login": "shop"},
            "ssh_url": ssh, "clone_url": format!("{page}.git"), "html_url": page,
        }),
    };
    json_patch::merge(&mut all, &own);
    if api == Api::Gitea {
        all["empty"] = json!(name == "empty");
    }
    all
}

/// Number 3 has no label.
fn pull_request(number: u32) -> Value {
    json!({
        "number": number, "title": format!("Change {number}"), "user": {"login": "dev"},
        "head": {"ref": format!("Feat/a_{number}"), "sha": SHA}, "base": {"ref": "main", "sha": SHA},
        "labels": if number == 3 { json!([]) } else { json!([{"name": "preview"}]) },
    })
}

fn merge_request(number: u32) -> Value {
    json!({
        "id": 1000 + number, "iid": number, "title": format!("Change {number}"), "author": {"username": "dev"},
        "source_branch": format!("Feat/a_{number}"), "target_branch": "main", "sha": SHA,
        "labels": if number == 3 { json!([]) } else { json!(["preview"]) },
    })
}
