//! The user's command, started once for each run.

use std::{
    ffi::OsString,
    fs::File,
    io::Read,
    os::fd::AsFd,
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
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    runtime::Handle,
    time::{sleep, timeout},
};

use super::environment::Environment;
use crate::{
    network,
    watchdog::{LAST_OUTPUT, Watchdog},
};

/// How soon a cancellation is noticed.
const POLL: Duration = Duration::from_millis(25);

pub(super) struct Program {
    /// Not empty.
    command: Vec<OsString>,
    environment: Environment,
    home: Home,
    runtime: Handle,
    stopping: AtomicBool,
    /// Each run holds this for reading, so that [`Self::stop`] can wait for all of them.
    running: RwLock<()>,
}

impl Program {
    /// Fails if no run could be started.
    pub(super) fn new(
        command: Vec<OsString>,
        environment: Environment,
        home: Home,
        runtime: &Handle,
    ) -> Result<Self> {
        drop(Watchdog::start(["a trial"; 2])?);
        let runtime = runtime.clone();
        Ok(Self { command, environment, home, runtime, stopping: false.into(), running: ().into() })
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
        let context = run.extra_system_prompt.as_deref().unwrap_or_default();
        let mut watchdog = Watchdog::start([context, &serde_json::to_string(&run.attachments)?])?;
        let mut child = self.start(run, &watchdog)?;
        watchdog.watch(&child)?;
        let mut stdin = child.stdin.take().context("the command has no standard input")?;
        // A command need not read its input, so only its exit ends the run.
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
        drop(watchdog);
        let _ = child.kill().await;
        reply
    }

    fn start(&self, run: &Run, watchdog: &Watchdog<2>) -> Result<Child> {
        let (program, [context, attachments]) = (&self.command[0], watchdog.files());
        Command::new(program)
            .args(&self.command[1..])
            .env_clear()
            .envs(self.environment.variables())
            .env("HANDSEAL_SENDER", run.sender.as_ref().map_or("", |sender| sender.as_str()))
            .env("HANDSEAL_VERIFIED", run.verified.to_string())
            .env("HANDSEAL_STEP", run.step.to_string())
            .env("HANDSEAL_CONTEXT_FILE", context)
            .env("HANDSEAL_ATTACHMENTS_FILE", attachments)
            .env(network::SESSION, &run.session_key)
            .env(network::CHAIN, &run.chain)
            .env(network::HANDOFF, run.handoff.as_deref().unwrap_or_default())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))
    }

    /// A child of the command may keep the pipe open, so its end is not waited for.
    async fn collect(&self, child: &mut Child) -> Result<String> {
        let (settings, mut output) = (self.home.config().settings.clone(), Vec::new());
        // Colours can take several times the room of their text.
        let (limit, with_escapes) = (settings.max_payload_bytes, settings.max_frame_bytes());
        let stdout = child.stdout.take().context("the command has no standard output")?;
        let mut stdout = stdout.take(with_escapes as u64 + 1);
        tokio::select! {
            read = stdout.read_to_end(&mut output) => read.map(drop)?,
            exited = child.wait() => exited.map(drop)?,
        }
        if timeout(LAST_OUTPUT, stdout.read_to_end(&mut output)).await.is_err() {
            // However late this thread ran, it takes all that the pipe holds. That does not block.
            let pipe = File::from(stdout.get_ref().as_fd().try_clone_to_owned()?);
            let _ = pipe.take(stdout.limit()).read_to_end(&mut output);
        }
        let too_much = || format!("the command printed over the limit of {limit} bytes");
        ensure!(output.len() <= with_escapes, too_much());
        let status = child.wait().await?;
        ensure!(status.success(), "the command ended with {status}");
        let printed = str::from_utf8(&output).context("the command's output is not UTF-8 text")?;
        let plain = handseal::clean(printed);
        let reply = plain.strip_suffix('\n').unwrap_or(&plain);
        ensure!(reply.len() <= limit, too_much());
        Ok(reply.into())
    }
}
