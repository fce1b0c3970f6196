//! What is on the cluster: the deployed objects, the projects and the other Applications.

pub(crate) mod declarations;
pub(crate) mod neighbours;
pub(crate) mod objects;
pub(crate) mod projects;
