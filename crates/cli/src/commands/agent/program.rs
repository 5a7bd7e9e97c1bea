//! The user's command, started once for each run.

use std::{
    ffi::OsString,
    io::Write,
    path::Path,
    process::Stdio,
    sync::{
        PoisonError, RwLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use handseal::{
    Home,
    flow::{Reply, Run},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::NamedTempFile;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    runtime::Handle,
    time::sleep,
};

use crate::network;

/// How soon a cancellation is noticed.
const POLL: Duration = Duration::from_millis(25);

pub(super) struct Program {
    /// Not empty.
    command: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
    home: Home,
    runtime: Handle,
    stopping: AtomicBool,
    /// Each run holds this for reading, so that [`Self::stop`] can wait for all of them.
    running: RwLock<()>,
}

impl Program {
    pub(super) fn new(
        command: Vec<OsString>,
        variables: Vec<(&'static str, OsString)>,
        home: Home,
        runtime: &Handle,
    ) -> Self {
        let runtime = runtime.clone();
        Self { command, variables, home, runtime, stopping: false.into(), running: ().into() }
    }

    /// Returns once no command is left running.
    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        drop(self.running.write());
    }

    pub(super) fn respond(&self, run: &Run) -> Reply {
        let _running = self.running.read().unwrap_or_else(PoisonError::into_inner);
        if self.is_unwanted(run) {
            return Err("the run was cancelled".into());
        }
        self.runtime.block_on(self.execute(run)).map(Some).map_err(|error| {
            tracing::warn!("a run in {} failed: {error:#}", run.session_key);
            format!("{error:#}").into()
        })
    }

    fn is_unwanted(&self, run: &Run) -> bool {
        run.is_cancelled() || self.stopping.load(Ordering::SeqCst)
    }

    async fn execute(&self, run: &Run) -> Result<String> {
        let context = private_file(run.extra_system_prompt.as_deref().unwrap_or_default())?;
        let attachments = private_file(&serde_json::to_string(&run.attachments)?)?;
        let mut child = self.start(run, context.path(), attachments.path())?;
        let mut stdin = child.stdin.take().context("the command has no standard input")?;
        // A command need not read its input, so only its output and its exit end the run.
        let feed = async move {
            let _ = stdin.write_all(run.message.as_bytes()).await;
            drop(stdin);
            std::future::pending().await
        };
        let cancelled = async {
            while !self.is_unwanted(run) {
                sleep(POLL).await;
            }
        };
        let reply = tokio::select! {
            reply = self.collect(&mut child) => reply,
            never = feed => never,
            () = cancelled => Err(anyhow!("the run was cancelled")),
        };
        // It has an id only until it is reaped, so this cannot hit a group that reuses the number.
        if let Some(group) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = child.kill().await;
        }
        reply
    }

    fn start(&self, run: &Run, context: &Path, attachments: &Path) -> Result<Child> {
        let program = &self.command[0];
        Command::new(program)
            .args(&self.command[1..])
            .envs(self.variables.iter().cloned())
            .env("HANDSEAL_SENDER", run.sender.as_ref().map_or("", |sender| sender.as_str()))
            .env("HANDSEAL_VERIFIED", run.verified.to_string())
            .env("HANDSEAL_STEP", run.step.to_string())
            .env("HANDSEAL_CONTEXT_FILE", context)
            .env("HANDSEAL_ATTACHMENTS_FILE", attachments)
            .env(network::SESSION, &run.session_key)
            .env(network::CHAIN, &run.chain)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))
    }

    async fn collect(&self, child: &mut Child) -> Result<String> {
        let (limit, mut output) = (self.home.config().settings.max_payload_bytes, Vec::new());
        let stdout = child.stdout.take().context("the command has no standard output")?;
        stdout.take(limit as u64 + 2).read_to_end(&mut output).await?;
        output.pop_if(|last| *last == b'\n');
        ensure!(output.len() <= limit, "the command printed over the limit of {limit} bytes");
        let status = child.wait().await?;
        ensure!(status.success(), "the command ended with {status}");
        String::from_utf8(output).context("the command's output is not UTF-8 text")
    }
}

/// It is deleted when dropped.
fn private_file(text: &str) -> Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("handseal-run-")?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}
