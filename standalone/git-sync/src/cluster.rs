//! What is on the cluster: the deployed objects, the projects and the other Applications.

mod census;
mod declarations;
mod neighbours;
mod objects;
mod projects;
mod settings;

pub(crate) use self::{
    census::*, declarations::*, neighbours::*, objects::*, projects::*, settings::*,
};
