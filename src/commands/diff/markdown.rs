//! A fleet's diff as a comment on a pull request.
//!
//! Whatever comes from a repository or a cluster stays inside code, so none of it can mention
//! people, load images or pose as the comment's own words.

use towline_schema::question::FleetDiff;

use super::text::{Fleet, change};

/// GitHub refuses a comment of over 65,536 characters.
const MAX_BYTES: usize = 60_000;
const MAX_OVERVIEW: usize = 50;
const CUT: &str = "The rest does not fit into a comment. `towline diff` shows it all.";

pub(super) fn of(name: &str, diff: &FleetDiff) -> String {
    let fleet = Fleet::of(diff);
    // All that is said of the whole fleet comes first, so that only details are ever cut.
    let told = |summary: String, places| format!("{summary}\n{}", fleet.some(places));
    let groups = diff.groups.iter().map(|it| told(fleet.summary(it), &it.applications));
    let lacking = diff.unanswered.iter().map(|it| told(fleet.lack(it), &it.applications));
    let overview: Vec<_> = lacking.chain(groups).take(MAX_OVERVIEW).collect();
    let mut blocks =
        vec![format!("### Diff of {}", span(name)), fenced("text", &overview.join("\n"))];
    for group in &diff.unanswered {
        blocks.push(format!("#### {}", fleet.lack(group)));
        blocks.push(fenced(
            "text",
            &format!("{}\n{}", group.refusal, fleet.all(&group.applications)),
        ));
    }
    for group in diff.groups.iter().filter(|group| !group.changes.is_empty()) {
        let (count, names) = (fleet.count(&group.applications), fleet.some(&group.applications));
        blocks.push(format!("#### {count}: {}", span(names.trim())));
        blocks.extend(group.changes.iter().map(|one| fenced("diff", &change(one))));
    }
    let mut bytes = 0;
    let fitting = blocks.iter().take_while(|block| {
        bytes += block.len() + "\n\n".len();
        bytes <= MAX_BYTES
    });
    let fitting = fitting.count();
    if fitting < blocks.len() {
        blocks.splice(fitting.., [CUT.into()]);
    }
    blocks.join("\n\n")
}

fn fenced(language: &str, text: &str) -> String {
    let fence = ticks(text, 3);
    format!("{fence}{language}\n{text}\n{fence}")
}

fn span(text: &str) -> String {
    let ticks = ticks(text, 1);
    format!("{ticks} {} {ticks}", text.replace('\n', " "))
}

/// A run of backticks that is longer than any in `text`.
fn ticks(text: &str, least: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    "`".repeat(least.max(longest + 1))
}

#[cfg(test)]
mod tests {
    use super::{super::text::tests::example, *};

    #[test]
    fn a_patch_cannot_leave_its_block() {
        let comment = of("argocd/web", &example("  ```\n+ @all\n"));
        assert!(
            comment.contains("\n\n````diff\n~ update ConfigMap a\n  ```\n+ @all\n````\n\n"),
            "{comment}"
        );
        assert!(comment.contains("#### 2 clusters: ` east, west `"), "{comment}");
    }

    #[test]
    fn a_long_comment_keeps_its_overview() {
        let comment = of("argocd/web", &example(&"+ x\n".repeat(MAX_BYTES)));
        assert!(comment.len() < MAX_BYTES && comment.ends_with(CUT), "{comment}");
        assert!(
            comment.contains("1 to prune") && comment.contains("it is away\n  south"),
            "{comment}"
        );
    }
}
