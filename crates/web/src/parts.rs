//! Sorts the files that a reader picked into the folders and files that the command would be given.

use std::collections::{BTreeMap, BTreeSet};

use handseal_audit::files::{CHECKPOINT, OWN, is_log_file};
use handseal_core::text::Printable;
use serde::Serialize;

use crate::host::Picked;

/// One folder or file of evidence.
#[derive(Debug, Serialize)]
pub(crate) struct Part {
    pub(crate) name: String,
    pub(crate) is_folder: bool,
    /// By their places among those picked: its files, and any that merely came along with it.
    members: Vec<usize>,
    /// The file, or those that stand in the folder itself.
    #[serde(skip)]
    pub(crate) files: Vec<Picked>,
}

/// The parts, in the order in which they were picked.
pub(crate) fn sort(picked: &[Picked]) -> Vec<Part> {
    let mut tops = BTreeMap::<_, Vec<usize>>::new();
    for (at, file) in picked.iter().enumerate() {
        let top = file.folder().split('/').next().unwrap_or_default();
        tops.entry((file.batch, top)).or_default().push(at);
    }
    let (mut parts, mut logs) = (Vec::new(), Vec::<Vec<usize>>::new());
    let single = |at: usize| part(picked, &picked[at].path, None, vec![at]);
    let names =
        |members: &[usize]| BTreeSet::from_iter(members.iter().map(|at| picked[*at].name()));
    for ((_, top), members) in tops {
        if !top.is_empty() {
            parts.extend(folders_in(picked, top, &members));
        } else if !names(&members).into_iter().any(belongs_to_log) {
            parts.extend(members.into_iter().map(single));
        } else {
            // A phone may let its user pick a folder's files only one by one.
            match logs.last_mut().filter(|last| names(last).is_disjoint(&names(&members))) {
                Some(last) => last.extend(members),
                None => logs.push(members),
            }
        }
    }
    for members in logs {
        let names = names(&members);
        if names.contains(CHECKPOINT) && names.into_iter().any(holds_records) {
            parts.push(part(picked, "The chosen files", Some(""), members));
        } else {
            parts.extend(members.into_iter().map(single));
        }
    }
    parts.sort_by_key(|part| part.files.first().map(|file| file.batch));
    parts
}

/// The outermost folders that hold a log, or else `top`, of which the verifier will say that it has none.
fn folders_in(picked: &[Picked], top: &str, members: &[usize]) -> Vec<Part> {
    let files = members.iter().map(|at| &picked[*at]);
    let with_records = files.clone().filter(|file| is_log_file(file.as_ref()));
    let above_records = BTreeSet::from_iter(with_records.flat_map(|file| outer(file.folder())));
    // A checkpoint that the reader keeps beside the folders of the evidence is no log of its own.
    let of_logs = files.filter(|file| match file.name() {
        CHECKPOINT => !above_records.contains(file.folder()),
        name => is_log_file(name.as_ref()),
    });
    let mut folders = BTreeMap::<_, Vec<usize>>::new();
    for folder in BTreeSet::from_iter(of_logs.map(Picked::folder)) {
        if !outer(folder).any(|outer| folders.contains_key(outer)) {
            folders.insert(folder, Vec::new());
        }
    }
    let first = folders.keys().next().copied().unwrap_or(top);
    for &at in members {
        let own = outer(&picked[at].path).find(|outer| folders.contains_key(outer));
        folders.entry(own.unwrap_or(first)).or_default().push(at);
    }
    folders.into_iter().map(|(name, members)| part(picked, name, Some(name), members)).collect()
}

/// The folders that hold this path.
fn outer(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').map(|(end, _)| &path[..end])
}

fn belongs_to_log(name: &str) -> bool {
    name == CHECKPOINT || is_log_file(name.as_ref())
}

/// Also under another name than its own, which the verifier then points out.
fn holds_records(name: &str) -> bool {
    is_log_file(name.as_ref()) || name.rsplit_once('.').is_some_and(|(_, it)| it == OWN)
}

fn part(picked: &[Picked], name: &str, folder: Option<&str>, members: Vec<usize>) -> Part {
    let files = members.iter().map(|at| &picked[*at]);
    let files = files.filter(|file| folder.is_none_or(|it| it == file.folder())).cloned().collect();
    Part { name: Printable(name).to_string(), is_folder: folder.is_some(), members, files }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each batch has its paths between spaces. A part is shown as its name and those of its files.
    fn sorted(batches: &[&str]) -> Vec<String> {
        let paths = (0..).zip(batches).flat_map(|(n, all)| all.split(' ').map(move |it| (n, it)));
        let file = Default::default();
        let picked =
            Vec::from_iter(paths.map(|(batch, it)| Picked { file, path: it.into(), batch }));
        let parts = sort(&picked);
        assert_eq!(parts.iter().map(|part| part.members.len()).sum::<usize>(), picked.len());
        let shown = |part: &Part| match Vec::from_iter(part.files.iter().map(Picked::name)) {
            names if part.is_folder => format!("{}: {}", part.name, names.join(" ")),
            _ => part.name.clone(),
        };
        parts.iter().map(shown).collect()
    }

    #[test]
    fn a_folder_gives_the_outermost_logs_in_it() {
        let all = "all/notes all/a/checkpoint all/a/0.jsonl all/a/broken/0.jsonl all/b/0.jsonl";
        assert_eq!(sorted(&[all]), ["all/a: checkpoint 0.jsonl", "all/b: 0.jsonl"]);
        assert_eq!(sorted(&["photos/cat photos/old/dog"]), ["photos: cat"]);
        assert_eq!(sorted(&["a/0.jsonl", "a/1.jsonl"]), ["a: 0.jsonl", "a: 1.jsonl"]);
    }

    #[test]
    fn a_logs_files_make_a_folder_until_a_name_comes_again() {
        assert_eq!(
            sorted(&["0.jsonl", "checkpoint", "checkpoint 9.jsonl notes"]),
            ["The chosen files: 0.jsonl checkpoint", "The chosen files: checkpoint 9.jsonl notes"]
        );
    }

    #[test]
    fn other_files_stand_alone() {
        assert_eq!(sorted(&["ours theirs", "checkpoint"]), ["ours", "theirs", "checkpoint"]);
    }

    #[test]
    fn a_kept_checkpoint_beside_the_evidence_makes_no_empty_log() {
        assert_eq!(sorted(&["proof checkpoint"]), ["proof", "checkpoint"]);
        let all = "all/checkpoint all/a/checkpoint all/a/0.jsonl all/b/checkpoint";
        assert_eq!(sorted(&[all]), ["all/a: checkpoint 0.jsonl", "all/b: checkpoint"]);
    }
}
