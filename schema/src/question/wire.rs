//! The labels and annotations that carry questions.

/// The value of [`ERRAND_LABEL`](crate::work::wire::ERRAND_LABEL) on a work that asks an agent.
pub const ERRAND: &str = "question";
/// Marks a Lease that asks the hub.
pub const LABEL: &str = "towline.dev/question";
/// The start of the names of both.
pub const NAME_PREFIX: &str = "towline-question-";
/// The admission policy by which a Lease names its true asker.
pub const POLICY: &str = "towline-questions";
/// The feedback value of a work that holds the latest part of its answer.
pub const ANSWER_FEEDBACK: &str = "answer";

/// The subresources of an Application that stand for rights. No server has them.
pub mod right {
    /// `get` on it allows reading the logs of the Application's pods.
    pub const LOGS: &str = "logs";
    /// `get` on it allows rendering a revision of the caller's choice.
    pub const REVISIONS: &str = "revisions";
}

/// Annotations on those works and Leases.
pub mod annotation {
    /// The question, as JSON.
    pub const QUESTION: &str = "towline.dev/question";
    /// The public key to seal the answer to.
    pub const ANSWER_KEY: &str = "towline.dev/answer-key";
    /// On a Lease: the latest part of the answer.
    pub const ANSWER: &str = "towline.dev/answer";
    /// On a Lease: the name of the user who asks.
    pub const ASKER: &str = "towline.dev/asker";
    /// On a Lease: that user's groups, one to a line.
    pub const ASKER_GROUPS: &str = "towline.dev/asker-groups";
}
