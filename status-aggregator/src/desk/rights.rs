//! What a caller may ask, which the hub's API server decides by its own roles.

use k8s_openapi::api::authentication::v1::UserInfo;
pub(crate) use towline_questions::Right;
use towline_runtime::Client;
use towline_schema::question::{Cause, Refusal};

/// Who asks.
#[derive(Clone, Debug)]
pub(crate) enum Caller {
    /// Someone on the machine of a hub that asks for no tokens. They may do anything.
    Local,
    /// A user of the hub's API server.
    User(UserInfo),
}

impl Caller {
    pub(super) fn name(&self) -> &str {
        match self {
            Self::Local => "this machine",
            Self::User(user) => user.username.as_deref().unwrap_or_default(),
        }
    }

    /// The refusal for a caller who may not do `what`.
    pub(super) fn may_not(&self, what: &str) -> Refusal {
        Cause::Forbidden.because(format!("{} may not {what}; a role can allow it", self.name()))
    }
}

pub(crate) struct Rights(Client);

impl Rights {
    pub(crate) fn new(client: &Client) -> Self {
        Self(client.clone())
    }

    pub(crate) async fn allow(&self, caller: &Caller, right: Right) -> Result<bool, Refusal> {
        let Caller::User(user) = caller else { return Ok(true) };
        right.is_held_by(&self.0, user).await
    }
}
