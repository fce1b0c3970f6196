//! Real local Kubernetes control planes, for towline's demo and tests.
//!
//! [`Programs`] finds or installs etcd, kube-apiserver and kube-controller-manager. A [`Sandbox`]
//! runs one etcd, and any number of [`Cluster`]s on it, all on loopback. However the calling
//! process ends, no process or temporary file outlives it.
//!
//! A cluster is an API server alone, until [`Cluster::start_controllers`] gives it a garbage
//! collector, the workload controllers and simulated Pods. A sandbox can also run [`Postgres`].

mod audit;
mod client;
mod cluster;
mod controllers;
mod error;
mod git;
mod kubelet;
mod pki;
mod port;
mod postgres;
mod process;
mod programs;
mod sandbox;
mod scope;

pub use audit::{Audit, Request};
pub use client::{Client, Kind, Object};
pub use cluster::Cluster;
pub use error::Error;
pub use git::git;
pub use kubelet::NODE;
pub use pki::{Certificate, User};
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use programs::{Programs, Progress, Tool};
pub use sandbox::Sandbox;
