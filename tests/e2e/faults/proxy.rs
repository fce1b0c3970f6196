//! An HTTP relay to a real API server, which fails on request and shows a witness each write.

use std::{convert::Infallible, fs, io, path::PathBuf, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use super::ledger::Witness;
use crate::harness::{Cluster, RUNTIME, SANDBOX, User, Value, json, unique};

type Body = UnsyncBoxBody<Bytes, io::Error>;

#[derive(Clone, Copy, Debug)]
pub(super) enum Mishap {
    /// The request is refused with this status, and never reaches the server.
    Refusal(u16),
    /// The server carries a write out, but its answer is replaced by a 500.
    LostAnswer,
}

pub(super) struct Proxy {
    shared: Arc<Shared>,
    pub(super) kubeconfig: PathBuf,
    _task: JoinSet<()>,
}

struct Shared {
    server: kube::Client,
    witness: Option<Witness>,
    mishaps: Mutex<Vec<Mishap>>,
    is_cut: watch::Sender<bool>,
    expiry: watch::Sender<()>,
}

impl Proxy {
    /// Whoever connects acts as `user`, an admin.
    pub(super) fn to(cluster: &Cluster, user: &str, witness: Option<Witness>) -> Self {
        let config = Kubeconfig::read_from(cluster.kubeconfig_for(&User::admin(user))).unwrap();
        RUNTIME.block_on(async {
            let mut config = kube::Config::from_custom_kubeconfig(config, &KubeConfigOptions::default()).await.unwrap();
            config.proxy_url = None;
            let (is_cut, expiry) = (watch::Sender::new(false), watch::Sender::new(()));
            let shared = Arc::new(Shared { server: config.try_into().unwrap(), witness, mishaps: Mutex::default(), is_cut, expiry });
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let kubeconfig = SANDBOX.dir().join(unique("proxy"));
            let text = json!({
                "current-context": "proxy",
                "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
                "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            });
            fs::write(&kubeconfig, text.to_string()).unwrap();
            let mut task = JoinSet::new();
            task.spawn(serve(listener, Arc::clone(&shared)));
            Self { shared, kubeconfig, _task: task }
        })
    }

    /// Each befalls one of the next requests.
    pub(super) fn expect(&self, mishaps: impl IntoIterator<Item = Mishap>) {
        self.shared.mishaps.lock().extend(mishaps);
    }

    /// Ends every watch as a server does whose history has moved on.
    pub(super) fn expire_watches(&self) {
        self.shared.expiry.send_replace(());
    }

    pub(super) fn cut(&self) {
        self.shared.is_cut.send_replace(true);
    }

    pub(super) fn heal(&self) {
        self.shared.is_cut.send_replace(false);
        self.shared.mishaps.lock().clear();
    }
}

async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (shared, mut is_cut) = (Arc::clone(&shared), shared.is_cut.subscribe());
        let _ = stream.set_nodelay(true);
        connections.spawn(async move {
            let service = service_fn(|request| Arc::clone(&shared).relay(request));
            tokio::select! {
                biased;
                _ = is_cut.wait_for(|is_cut| *is_cut) => {}
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
            }
        });
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        let is_write = head.method != Method::GET;
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch="));
        // A server answers no read with a conflict.
        let mishap =
            self.mishaps.lock().pop_if(|it| is_write || matches!(it, Mishap::Refusal(429 | 500)));
        if let Some(Mishap::Refusal(code)) = mishap {
            return Ok(refusal(code));
        }
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, body);
        let answer = if is_write {
            // A task of its own, so that the witness hears the answer even if the link is cut.
            tokio::spawn(Arc::clone(&self).write(request)).await??
        } else {
            let answer =
                self.server.send(request.map(Into::into)).await.map_err(io::Error::other)?;
            answer.map(|body| body.map_err(io::Error::other).boxed_unsync())
        };
        if mishap.is_some() {
            return Ok(refusal(500));
        }
        Ok(if is_watch {
            answer.map(|events| until_expiry(events, self.expiry.subscribe()))
        } else {
            answer
        })
    }

    async fn write(self: Arc<Self>, request: Request<Bytes>) -> io::Result<Response<Body>> {
        let is_dry_run = request.uri().query().is_some_and(|query| query.contains("dryRun"));
        let witness = self.witness.as_ref().filter(|_| !is_dry_run);
        if let Some(witness) = witness {
            let body = serde_json::from_slice(request.body()).unwrap_or_default();
            witness.judge(request.method(), request.uri().path(), &body).await;
        }
        let answer = self.server.send(request.map(Into::into)).await.map_err(io::Error::other)?;
        let (head, body) = answer.into_parts();
        let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
        if let Some(witness) = witness {
            witness.note(&serde_json::from_slice(&body).unwrap_or_default());
        }
        Ok(Response::from_parts(head, whole(body)))
    }
}

fn until_expiry(events: Body, mut expiry: watch::Receiver<()>) -> Body {
    let expired = Box::pin(async move { expiry.changed().await });
    let frames = stream::unfold(Some((events, expired)), async |state| {
        let (mut events, mut expired) = state?;
        tokio::select! {
            frame = events.frame() => Some((frame?, Some((events, expired)))),
            _ = &mut expired => {
                let line = format!("{}\n", json!({"type": "ERROR", "object": status(410)}));
                Some((Ok(Frame::data(line.into())), None))
            }
        }
    });
    StreamBody::new(frames.boxed()).boxed_unsync()
}

fn status(code: u16) -> Value {
    let reason = match code {
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        _ => "InternalError",
    };
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "injected"})
}

fn refusal(code: u16) -> Response<Body> {
    Response::builder().status(code).body(whole(status(code).to_string().into())).unwrap()
}

fn whole(bytes: Bytes) -> Body {
    Full::from(bytes).map_err(|never: Infallible| match never {}).boxed_unsync()
}
