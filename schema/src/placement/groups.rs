//! How a placement divides its clusters into the groups that rollouts go by.

use serde::Deserialize;
use serde_json::Value;

use super::ClusterSelector;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct DecisionStrategy {
    pub(super) group_strategy: GroupStrategy,
}

/// Which groups there are, and how large each may be.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct GroupStrategy {
    /// A cluster joins the first that it matches. The rest come last, in groups without a name.
    pub decision_groups: Vec<NamedGroup>,
    /// A larger group is split.
    pub clusters_per_decision_group: GroupSize,
}

/// A group that is chosen by selectors.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NamedGroup {
    /// The value of [`GROUP_NAME`](super::label::GROUP_NAME) on its decisions.
    pub group_name: String,
    /// What its clusters match.
    pub group_cluster_selector: ClusterSelector,
}

/// The most clusters in one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
pub enum GroupSize {
    /// That many.
    Count(usize),
    /// That share of the chosen clusters, rounded up.
    Percent(usize),
}

impl Default for GroupSize {
    fn default() -> Self {
        Self::Percent(100)
    }
}

impl GroupSize {
    /// The number of clusters, which is at least 1, if the placement has chosen `total`.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Count(count) => count.max(1),
            Self::Percent(percent) => total.saturating_mul(percent).div_ceil(100).max(1),
        }
    }
}

impl TryFrom<Value> for GroupSize {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let count = written.as_u64().and_then(|count| usize::try_from(count).ok());
        let percent = written.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok());
        match (count, percent) {
            // OCM's Go client writes this for a size that is not set.
            (Some(0), _) => Ok(Self::default()),
            (Some(count), _) => Ok(Self::Count(count)),
            (_, Some(percent @ 1..=100)) => Ok(Self::Percent(percent)),
            _ => Err(format!(
                "clustersPerDecisionGroup must be a positive number, or a percentage from 1% to \
                 100%, not {written}"
            )),
        }
    }
}
