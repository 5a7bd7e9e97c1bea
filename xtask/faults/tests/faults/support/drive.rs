//! A model of the drive beneath a folder: what a power cut would leave, and calls that fail.
//!
//! The real folder stands for the page cache. A file's bytes are durable once the file is synced,
//! and its name once its folder is. Each rename is atomic, and nothing else is in any order.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::{self, File, OpenOptions},
    io::{self, Write},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use handseal_fs::faults::DiskOp;

use super::{Rng, Site};

const SECTOR: usize = 512;

type Inode = u64;
type Names = BTreeMap<OsString, Inode>;

/// What a power cut does to all that is not synced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Loss {
    All,
    /// Each name is kept or not, and each file is cut short and has sectors missing.
    Torn,
}

/// How the calls fail, from the one numbered `at`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub(crate) at: usize,
    pub(crate) kind: io::ErrorKind,
    /// Whether all later calls fail too, until the drive is mended.
    pub(crate) lasts: bool,
}

pub(crate) struct Drive {
    root: PathBuf,
    /// Held open, so that no inode's number is used again.
    nodes: HashMap<Inode, File>,
    names: HashMap<Inode, Names>,
    bytes: HashMap<Inode, Vec<u8>>,
    /// After a failed sync, Linux calls the pages clean: they can be read, and are never written.
    dropped: HashMap<Inode, Vec<Range<usize>>>,
    /// For each call so far, whether it was a sync.
    pub(crate) calls: Vec<bool>,
    pub(crate) failure: Option<Failure>,
    /// The first call that was failed.
    pub(crate) failed: Option<String>,
}

/// A folder's content. A folder in it has no bytes, and comes before its files.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Image(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Image {
    pub(crate) fn mount(&self) -> Site {
        let site = Site::empty();
        for (path, bytes) in &self.0 {
            match bytes {
                Some(bytes) => fs::write(site.path(path), bytes).unwrap(),
                None => fs::create_dir(site.path(path)).unwrap(),
            }
        }
        site
    }
}

impl Drive {
    /// All that is in the folder now is durable.
    pub(crate) fn beneath(site: &Site) -> Self {
        let mut drive = Self {
            root: site.root().into(),
            nodes: HashMap::new(),
            names: HashMap::new(),
            bytes: HashMap::new(),
            dropped: HashMap::new(),
            calls: Vec::new(),
            failure: None,
            failed: None,
        };
        drive.sync_all(site.root());
        drive
    }

    pub(crate) fn take(&mut self, call: DiskOp<'_>) -> io::Result<()> {
        let number = self.calls.len();
        self.calls.push(matches!(call, DiskOp::Sync(_)));
        let is_hit =
            |failure: &Failure| number == failure.at || failure.lasts && number > failure.at;
        if let Some(failure) = self.failure.filter(is_hit) {
            self.fail(call);
            return Err(failure.kind.into());
        }
        match call {
            DiskOp::Sync(path) => self.sync(path),
            DiskOp::Cut(path, len) | DiskOp::Rewrite(path, len) => {
                let inode = self.hold(path).unwrap();
                let dropped = self.dropped.entry(inode).or_default();
                dropped.iter_mut().for_each(|range| range.end = range.end.min(len as usize));
            }
            DiskOp::Make(_) | DiskOp::Write(..) | DiskOp::Rename(_) => {}
        }
        Ok(())
    }

    /// What a power cut would leave now.
    pub(crate) fn image(&mut self, loss: Loss, rng: &mut Rng) -> Image {
        let (mut image, root) = (Image::default(), self.root.clone());
        let (top, toss) = (self.hold(&root).unwrap(), rng.u64(..));
        // By inode, so that both names of a rename go the same way.
        let survives = |inode| matches!(loss, Loss::Torn) && Rng::with_seed(toss ^ inode).bool();
        let mut folders = vec![(PathBuf::new(), top)];
        while let Some((folder, inode)) = folders.pop() {
            let (now, mut names) = (
                self.list(&root.join(&folder)),
                self.names.get(&inode).cloned().unwrap_or_default(),
            );
            names.retain(|name, inode| now.contains_key(name) || !survives(*inode));
            names.extend(now.into_iter().filter(|(_, inode)| survives(*inode)));
            for (name, inode) in names {
                let path = folder.join(name);
                if self.nodes[&inode].metadata().unwrap().is_dir() {
                    image.0.push((path.clone(), None));
                    folders.push((path, inode));
                    continue;
                }
                let old = self.bytes.get(&inode).cloned().unwrap_or_default();
                let bytes = match loss {
                    Loss::All => old,
                    Loss::Torn => tear(old, &self.writable(inode), rng),
                };
                image.0.push((path, Some(bytes)));
            }
        }
        image
    }

    fn fail(&mut self, call: DiskOp<'_>) {
        self.failed.get_or_insert_with(|| format!("{call:?}").chars().take(90).collect());
        match call {
            DiskOp::Write(path, bytes) => {
                let mut file = OpenOptions::new().append(true).open(path).unwrap();
                file.write_all(&bytes[..bytes.len() / 2]).unwrap();
            }
            DiskOp::Sync(path) if path.is_file() => {
                let inode = self.hold(path).unwrap();
                let (old, new) =
                    (self.bytes.get(&inode).map_or(&[][..], |old| old), self.read(inode));
                let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
                self.dropped.entry(inode).or_default().push(same..new.len());
            }
            _ => {}
        }
    }

    fn sync(&mut self, path: &Path) {
        let inode = self.hold(path).unwrap();
        if path.is_dir() {
            let names = self.list(path);
            let before = self.names.insert(inode, names.clone()).unwrap_or_default();
            for gone in before.into_values().filter(|old| !names.values().any(|new| new == old)) {
                self.keep_new_name(gone, &self.root.clone());
            }
        } else {
            self.bytes.insert(inode, self.writable(inode));
        }
    }

    /// A file that has durably left one folder has durably arrived in the other.
    fn keep_new_name(&mut self, moved: Inode, folder: &Path) {
        for (name, inode) in self.list(folder) {
            if inode == moved {
                let folder = self.hold(folder).unwrap();
                self.names.entry(folder).or_default().insert(name, inode);
            } else {
                self.keep_new_name(moved, &folder.join(name));
            }
        }
    }

    fn sync_all(&mut self, path: &Path) {
        self.sync(path);
        self.list(path).keys().for_each(|name| self.sync_all(&path.join(name)));
    }

    fn list(&mut self, folder: &Path) -> Names {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.file_name(), self.hold(&entry.path())?))).collect()
    }

    fn hold(&mut self, path: &Path) -> Option<Inode> {
        let file = File::open(path).ok()?;
        let inode = file.metadata().unwrap().ino();
        self.nodes.entry(inode).or_insert(file);
        Some(inode)
    }

    fn read(&self, inode: Inode) -> Vec<u8> {
        let file = &self.nodes[&inode];
        let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
        let len = file.read_at(&mut bytes, 0).unwrap();
        bytes.truncate(len);
        bytes
    }

    /// What a sync would put on the drive.
    fn writable(&self, inode: Inode) -> Vec<u8> {
        let mut bytes = self.read(inode);
        for range in self.dropped.get(&inode).into_iter().flatten() {
            bytes.get_mut(range.clone()).unwrap_or_default().fill(0);
        }
        bytes
    }
}

fn tear(mut old: Vec<u8>, new: &[u8], rng: &mut Rng) -> Vec<u8> {
    let between = rng.usize(old.len().min(new.len())..=old.len().max(new.len()));
    old.resize(if rng.bool() { new.len() } else { between }, 0);
    let has_holes = rng.bool();
    for (old, new) in old.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        if !has_holes || rng.bool() {
            old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
        }
    }
    old
}
