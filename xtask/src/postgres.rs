//! A private PostgreSQL server. The tests and benchmarks that need their own include this file.

use std::{
    env, fs,
    io::Read,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// Gives tests the URL of a server on which they may create databases.
pub(crate) const VARIABLE: &str = "XTASK_POSTGRES";

/// Names the folder of PostgreSQL's programs, if the system's are not to be used.
pub(crate) const PROGRAMS: &str = "XTASK_POSTGRES_BIN";

/// PostgreSQL refuses to run as root.
pub(crate) const NOBODY: u32 = 65534;

/// A server on a free loopback port. It is stopped and removed when dropped.
pub(crate) struct Server {
    folder: TempDir,
    user: Option<u32>,
    port: u16,
    password: String,
}

impl Server {
    /// Starts one with default settings, in a new folder under `parent`.
    pub(crate) fn start(parent: &Path) -> Result<Self> {
        let (folder, mut random) = (TempDir::with_prefix_in("handseal-pg-", parent)?, [0; 16]);
        fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        let server = Self {
            user: (folder.path().metadata()?.uid() == 0).then_some(NOBODY),
            port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port(),
            password: format!("{:032x}", u128::from_le_bytes(random)),
            folder,
        };
        chown(&server.folder, server.user, server.user)?;
        server.write("password", &server.password)?;
        let args = "--username admin --pwfile password --auth scram-sha-256 --no-locale --encoding UTF8 --no-sync";
        server.run("initdb", args)?;
        server.configure(&format!(
            "listen_addresses = '127.0.0.1'\nport = {}\nunix_socket_directories = ''",
            server.port
        ))?;
        // Room for as many tests at once as a large machine runs.
        server.configure("max_connections = 500")?;
        server.control("start").map(|()| server)
    }

    /// The superuser's URL, which ends in `/postgres`.
    pub(crate) fn url(&self) -> String {
        format!("postgres://admin:{}@127.0.0.1:{}/postgres", self.password, self.port)
    }

    /// Makes an empty database, and returns its URL.
    pub(crate) fn create_database(&self, name: &str) -> Result<String> {
        create_database(&self.url(), name)
    }

    /// Runs `pg_ctl` with these space-separated arguments, and waits for their effect.
    pub(crate) fn control(&self, args: &str) -> Result<()> {
        let log = || fs::read_to_string(self.path("log")).unwrap_or_default();
        self.run("pg_ctl", &format!("--wait --log log {args}")).with_context(log)
    }

    /// Adds lines to `postgresql.conf`.
    pub(crate) fn configure(&self, lines: &str) -> Result<()> {
        let file = "data/postgresql.conf";
        self.write(file, &format!("{}{lines}\n", fs::read_to_string(self.path(file))?))
    }

    /// Writes a file that only the server can read.
    pub(crate) fn write(&self, file: &str, text: &str) -> Result<()> {
        fs::write(self.path(file), text)?;
        fs::set_permissions(self.path(file), PermissionsExt::from_mode(0o600))?;
        Ok(chown(self.path(file), self.user, self.user)?)
    }

    /// The server's own files are under `data`.
    pub(crate) fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn run(&self, name: &str, args: &str) -> Result<()> {
        let mut command = program(name);
        command.args(args.split(' ')).current_dir(&self.folder).env("PGDATA", self.path("data"));
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        output(&mut command).map(drop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.control("stop --mode immediate");
    }
}

/// The same on the server at `url`, which ends in `/postgres`.
pub(crate) fn create_database(url: &str, name: &str) -> Result<String> {
    sql(url, &format!("CREATE DATABASE {name}"))?;
    Ok(format!("{}{name}", url.trim_end_matches("postgres")))
}

/// Runs statements in one transaction, and returns the rows of their results, one on a line.
pub(crate) fn sql(url: &str, statements: &str) -> Result<String> {
    let mut psql = program("psql");
    psql.args(["--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--command", statements]);
    Ok(output(psql.arg(url))?.trim_end().into())
}

pub(crate) fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let ran = command.output().with_context(|| format!("cannot run PostgreSQL's {name}"))?;
    ensure!(ran.status.success(), "{name} failed: {}", String::from_utf8_lossy(&ran.stderr));
    Ok(String::from_utf8(ran.stdout)?)
}

/// One of PostgreSQL's programs, apart from the developer's own settings for them.
pub(crate) fn program(name: &str) -> Command {
    // Debian keeps them off the PATH.
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let found = versions.map(|version| version.path().join("bin").join(name));
    let chosen = env::var_os(PROGRAMS).map(|folder| Path::new(&folder).join(name));
    let found = chosen.or_else(|| found.filter(|path| path.exists()).max());
    let mut command = Command::new(found.unwrap_or(name.into()));
    without_settings(&mut command).env("LC_ALL", "C");
    command
}

/// Leaves out the developer's `PG*` variables, which could lead to a server of theirs.
pub(crate) fn without_settings(command: &mut Command) -> &mut Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("PG")) {
        command.env_remove(name);
    }
    command
}
