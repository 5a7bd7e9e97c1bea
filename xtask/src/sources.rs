//! Rules for every Rust file: it opens by saying what it is for, and is in no import circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use syn::{UseTree, visit::Visit};

use crate::cargo::{output, root};

/// A module is named by its file without the extension, and a crate's root by its folder.
type Modules = BTreeMap<PathBuf, Module>;

#[derive(Default)]
struct Module {
    /// Every path in the file, and for an import the name that it brings in.
    paths: Vec<(Option<String>, Vec<String>)>,
    /// How many `mod { }` blocks the visitor is in.
    depth: usize,
}

/// Checks all files, and reports all faults at once.
pub(crate) fn check() -> Result<()> {
    let (mut modules, mut faults) = (Modules::new(), Vec::new());
    for file in output(Command::new("git").args(["ls-files", "*.rs"]).current_dir(root()))?.lines()
    {
        let text = std::fs::read_to_string(root().join(file))?;
        if !text.starts_with("//!") {
            faults.push(format!("{file} does not open with a `//!` comment"));
        }
        let name = file.trim_end_matches(".rs").trim_end_matches("/lib").trim_end_matches("/main");
        modules.entry(name.into()).or_default().visit_file(&syn::parse_file(&text)?);
    }
    faults.extend(circles(&modules));
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    Ok(())
}

/// Each import that leads back to its own file. A re-exported item counts where it is defined.
fn circles(modules: &Modules) -> Vec<String> {
    let imports = |from: &Path| -> BTreeSet<_> {
        let paths = modules[from].paths.iter();
        paths.filter_map(|(_, path)| resolve(modules, from, path)).filter(|to| to != from).collect()
    };
    let mut found = Vec::new();
    for from in modules.keys() {
        for first in imports(from) {
            let (mut seen, mut left) = (BTreeSet::new(), vec![first.clone()]);
            while let Some(next) = left.pop() {
                left.extend(imports(&next).into_iter().filter(|to| seen.insert(to.clone())));
            }
            if seen.contains(from) {
                found.push(format!("circle: {} imports {}", from.display(), first.display()));
            }
        }
    }
    found
}

/// The module that defines what `path` names, if it is in the same crate.
fn resolve(modules: &Modules, from: &Path, path: &[String]) -> Option<PathBuf> {
    let mut at = from.to_path_buf();
    for (step, name) in path.iter().enumerate() {
        at = match name.as_str() {
            "crate" => from.ancestors().filter(|at| modules.contains_key(*at)).last()?.into(),
            "super" => at.parent()?.into(),
            "self" => at,
            _ if modules.contains_key(&at.join(name)) => at.join(name),
            _ if step == 0 => return None,
            _ => match modules[&at].paths.iter().find(|(alias, _)| alias.as_ref() == Some(name)) {
                Some((_, import)) => return resolve(modules, &at, import),
                None => break,
            },
        };
    }
    Some(at)
}

impl Module {
    fn add(&mut self, alias: Option<String>, mut path: Vec<String>) {
        let ups = path.iter_mut().take(self.depth).take_while(|step| *step == "super");
        ups.for_each(|step| *step = "self".into());
        self.paths.push((alias.filter(|_| self.depth == 0), path));
    }

    fn import(&mut self, before: &[String], tree: &UseTree) {
        let with = |name: &syn::Ident| [before, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.import(&with(&path.ident), &path.tree),
            UseTree::Name(item) => self.add(Some(item.ident.to_string()), with(&item.ident)),
            UseTree::Rename(item) => self.add(Some(item.rename.to_string()), with(&item.ident)),
            UseTree::Glob(_) => self.add(None, before.into()),
            UseTree::Group(all) => all.items.iter().for_each(|tree| self.import(before, tree)),
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.import(&[], &item.tree);
    }

    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        self.depth += 1;
        syn::visit::visit_item_mod(self, item);
        self.depth -= 1;
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.add(None, path.segments.iter().map(|step| step.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_circle_is_found_through_a_re_export() {
        for (last, circle) in [("fn f() { crate::A::new() }", 2), ("mod t { use super::B; }", 0)] {
            let mut modules = Modules::new();
            for (name, text) in [("s", "pub use a::A;"), ("s/a", "use super::b::B;"), ("s/b", last)]
            {
                modules.entry(name.into()).or_default().visit_file(&syn::parse_file(text).unwrap());
            }
            assert_eq!(circles(&modules).len(), circle);
        }
    }
}
