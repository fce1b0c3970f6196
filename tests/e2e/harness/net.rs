//! Plain TCP, on loopback.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use towline_sandbox::{Port, User};

use super::Cluster;
use super::wait::RUNTIME;

/// A relay to an API server or a hub's port, for one test to cut and restore.
pub(crate) struct Link {
    cluster: &'static Cluster,
    server: SocketAddr,
    port: Port,
    relay: Option<JoinHandle<()>>,
}

impl Link {
    pub(crate) fn to(cluster: &'static Cluster, server: SocketAddr) -> Self {
        let mut link = Self { cluster, server, port: Port::reserve().unwrap(), relay: None };
        link.restore();
        link
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A kubeconfig that goes through the link. Its server, and so its hub hash, is the link's.
    pub(crate) fn kubeconfig_for(&self, user: &User) -> PathBuf {
        self.cluster.server.kubeconfig_via(self.port.address(), user).unwrap()
    }

    /// Closes all connections, and refuses new ones.
    pub(crate) fn cut(&mut self) {
        if let Some(relay) = self.relay.take() {
            relay.abort();
            let _ = RUNTIME.block_on(relay);
        }
    }

    /// Closes all connections, and leads new ones to another server, as a load balancer would.
    pub(crate) fn lead_to(&mut self, server: SocketAddr) {
        self.cut();
        self.server = server;
        self.restore();
    }

    pub(crate) fn restore(&mut self) {
        if self.relay.is_none() {
            // A process that another test is starting may hold the old socket for an instant.
            let bind = || RUNTIME.block_on(TcpListener::bind(self.port.address()));
            let listener = super::eventually("the link's port is free", bind);
            self.relay = Some(RUNTIME.spawn(relay(listener, self.server)));
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.cut();
    }
}

async fn relay(listener: TcpListener, server: SocketAddr) {
    // Dropped with this task, which ends the connections too.
    let mut connections = JoinSet::new();
    while let Ok((mut near, _)) = listener.accept().await {
        connections.spawn(async move {
            let mut far = TcpStream::connect(server).await?;
            near.set_nodelay(true)?;
            far.set_nodelay(true)?;
            copy_bidirectional(&mut near, &mut far).await
        });
    }
}

/// The status and body of a plain HTTP GET, or `None` if nothing answers.
pub(crate) fn http_get(address: SocketAddr, path: &str) -> Option<(u16, String)> {
    exchange(address, &format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n"))
}

/// The status of a plain HTTP POST.
#[track_caller]
pub(crate) fn http_post(
    address: SocketAddr,
    path: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> u16 {
    let mut head = vec![format!("POST {path} HTTP/1.0"), format!("Content-Length: {}", body.len())];
    head.extend(headers.iter().map(|(name, value)| format!("{name}: {value}")));
    exchange(address, &format!("{}\r\n\r\n{body}", head.join("\r\n"))).unwrap().0
}

fn exchange(address: SocketAddr, request: &str) -> Option<(u16, String)> {
    let mut stream = std::net::TcpStream::connect(address).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(30))).ok()?;
    stream.write_all(request.as_bytes()).ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    let (head, body) = response.split_once("\r\n\r\n")?;
    Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
}

/// Accepts connections for as long as it lives, and never answers.
pub(crate) fn silent_server() -> (std::net::TcpListener, SocketAddr) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}
