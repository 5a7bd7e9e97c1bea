//! A home in a temporary folder, and messages to check in it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use handseal::{AgentId, Home, HomeOptions, Request, store::FileStore};
use handseal_fs::faults::{Watch, watch};
use tempfile::TempDir;

pub(crate) const CONFIG: &str = "handseal.json";

/// The folder of a home.
pub(crate) struct Site {
    /// Saves the time that real syncs take.
    _no_syncs: Watch,
    folder: TempDir,
}

impl Site {
    pub(crate) fn empty() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { _no_syncs: watch(folder.path(), |_| Ok(())), folder }
    }

    /// A home in which `ann` and `bob` have keys, and nothing is logged yet.
    pub(crate) fn new() -> Self {
        let site = Self::empty();
        site.options().init(["ann", "bob"], None).unwrap();
        site.configure("");
        site
    }

    /// The same, with its keys vouched for by the owner of another home.
    pub(crate) fn following(issuer: &Home) -> Self {
        let site = Self::empty();
        let home = site.options().init(["ann", "bob"], issuer.local_owner().unwrap()).unwrap();
        for agent in [id("ann"), id("bob")] {
            issuer.rotate_key(&agent, Some(home.public_key(&agent).unwrap())).unwrap();
        }
        issuer.add_log_key(Some(home.log_key().unwrap())).unwrap();
        home.import_keys(&issuer.export_keys().unwrap()).unwrap();
        site.configure("");
        site
    }

    /// Enforce mode, in which anybody may message anybody, with these further signing settings.
    pub(crate) fn configure(&self, signing: &str) {
        let list = "[{id:'ann',subagents:{allowAgents:['bob']}}]";
        let agents = format!("{{list:{list},messaging:{{signing:{{mode:'enforce',{signing}}}}}}}");
        let rest =
            "tools:{agentToAgent:{enabled:true,allow:['*']}},messages:{queue:{debounceMs:0}}";
        let config = format!("{{agents:{agents},{rest}}}");
        fs::write(self.path(CONFIG), config).unwrap();
    }

    /// With small files, so that a short log has several.
    pub(crate) fn options(&self) -> HomeOptions {
        let store = FileStore::new(self.root()).with_file_bytes(3000);
        Home::at(self.root()).secrets(self.path("secrets")).store(store)
    }

    /// The home as a new process finds it.
    pub(crate) fn open(&self) -> Home {
        self.options().open().unwrap()
    }

    pub(crate) fn root(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn path(&self, file: impl AsRef<Path>) -> PathBuf {
        self.root().join(file)
    }

    pub(crate) fn log_files(&self) -> Vec<PathBuf> {
        handseal_fs::list(&self.path("chain"), "jsonl").unwrap()
    }

    /// Leaves the log so that only `recover` gets it going again.
    pub(crate) fn break_log(&self) {
        let last = self.log_files().pop().unwrap();
        fs::write(&last, [fs::read(&last).unwrap(), b"damage\n".into()].concat()).unwrap();
    }

    /// A program that has this home, and none of the developer's settings.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HANDSEAL_HOME", self.root()).current_dir(self.root());
        command
    }
}

pub(crate) fn id(name: &str) -> AgentId {
    name.parse().unwrap()
}

/// A new message from `ann` to `bob`.
pub(crate) fn hello(home: &Home) -> Request {
    home.agent("ann").unwrap().sign("bob", "hello").unwrap()
}

/// The request, with text other than what was signed.
pub(crate) fn altered(request: &Request) -> Request {
    Request::from_json(&request.to_json().replacen("hello", "jello", 1)).unwrap()
}
