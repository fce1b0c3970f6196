//! The API types that towline reads and writes, with every wire string and the CRDs. No I/O.
//!
//! `argo`, `work`, `applied`, `replica_set`, `cluster`, `placement`, `gitops` and `report` each
//! hold some kinds. `pull`, `details` and `rollout` hold the rules that several controllers share. `patch`,
//! `condition`, `text`, `json` and `yaml` are the small tools that all of them use.

pub mod applied;
pub mod argo;
pub mod cluster;
pub mod condition;
pub mod counterpart;
pub mod crds;
pub mod credential;
pub mod details;
mod foreign;
pub mod gitops;
pub mod json;
pub mod meta;
pub mod mirror;
pub mod patch;
pub mod placement;
pub mod pull;
pub mod question;
pub mod replica_set;
pub mod report;
pub mod rollout;
pub mod subject;
pub mod sync;
pub mod text;
pub mod work;
pub mod yaml;
