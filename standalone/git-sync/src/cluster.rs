//! What is on the cluster: the deployed objects, the projects and the other Applications.

mod declarations;
mod neighbours;
mod objects;
mod projects;

pub(crate) use self::{declarations::*, neighbours::*, objects::*, projects::*};
