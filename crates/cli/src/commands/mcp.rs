//! `handseal mcp`: starts an MCP server, and stands between it and its client.

use std::{
    ffi::OsString, io, os::unix::process::ExitStatusExt, path::PathBuf, pin::pin, time::Duration,
};

use anyhow::{Context, Result};
use handseal::{Error, Home, flow::Follower, handoff::HandoffId};
use handseal_mcp::{Closed, Proxy, Relay, Role};
use tokio::{
    process::Command,
    runtime,
    sync::watch,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use crate::{
    Exit, Location, input,
    network::{self, Following, Remote, RemoteLog},
    watchdog::{LAST_OUTPUT, Watchdog},
};

/// How long a server may go on once its input or its output has ended.
const LINGER: Duration = Duration::from_secs(5);
/// How long it has after SIGTERM. The official clients give this process two seconds.
const GRACE: Duration = Duration::from_secs(1);

/// Stand in for an MCP server, and make each tool call a signed handoff that the rules must admit
#[derive(clap::Args)]
#[command(after_help = "\
Put this in an MCP client's config in place of COMMAND. If this home lacks the server's key, COMMAND
must lead to a second proxy, which has --server and no --agent. The exit status is COMMAND's.

Example:
  handseal mcp --agent planner --server files -- mcp-server-filesystem /srv/notes
  handseal mcp --agent planner --server files -- ssh host handseal mcp --server files -- ./server")]
pub(crate) struct Mcp {
    /// The agent that calls. Leave it out at the server's end, which takes only signed calls
    #[arg(long)]
    agent: Option<String>,
    /// The name under which the server signs, and which the rules give as `to`
    #[arg(long, value_name = "NAME")]
    server: String,
    /// Leave the server's steps to a second proxy, even if this home has its key
    #[arg(long, requires = "agent")]
    remote: bool,
    /// The handoff that the calls are a part of [default: that of the run, from HANDSEAL_HANDOFF]
    #[arg(long, value_name = "ID", requires = "agent")]
    parent: Option<HandoffId>,
    /// Store each call's arguments and result in this folder, as <hash>.json
    #[arg(long, value_name = "DIR", value_parser = input::any_path())]
    keep: Option<PathBuf>,
    #[command(flatten)]
    log: RemoteLog,
    /// The server and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Mcp {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let Self { agent, server, remote, parent, keep, log, command } = self;
        let (home, log) = (location.open()?, Remote::from(log));
        anyhow::ensure!(
            keep.as_ref().is_none_or(|it| !it.as_os_str().is_empty()),
            "--keep is empty: give a folder"
        );
        // A client lists the tools once, so the rules have to be the latest by then.
        if let Some(address) = home.gateway()?
            && let Err(error) = home.sync(&network::socket(&address)?)
        {
            tracing::warn!("the keys and rules may be out of date: {error}");
        }
        let _following = (Following::start(&home)?, Following::partners(&home, &log.certificates)?);
        let role = role(&home, &log, agent.as_deref(), &server, remote)?;
        let parent = match &role {
            Role::Both { agent, .. } | Role::Agent { agent, .. } => {
                parent.or_else(|| network::parent(agent))
            }
            Role::Server(_) => None,
        };
        let proxy =
            keep.into_iter().try_fold(Proxy::new(home, role).parent(parent), Proxy::keep)?;
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let exit = runtime.block_on(supervise(proxy, &command));
        runtime.shutdown_background();
        exit
    }
}

/// Fails now, and not at the first call, if a key that it needs cannot sign.
fn role(
    home: &Home,
    log: &Remote,
    agent: Option<&str>,
    server: &str,
    is_remote: bool,
) -> Result<Role> {
    let signing = |name| {
        let agent = home.agent(name)?;
        agent.public_key()?;
        log.carry(home, agent)
    };
    let Some(agent) = agent.map(signing).transpose()? else {
        return signing(server).map(Role::Server);
    };
    let name = home.session(server)?.agent().clone();
    if name.org().is_none() {
        let own = home.agent(server)?;
        if !is_remote && !matches!(own.public_key(), Err(Error::KeyMissing { .. })) {
            return Ok(Role::Both { agent, server: signing(server)? });
        }
    }
    Ok(Role::Agent { agent, server: name })
}

/// Returns once the server, and all that it started in its process group, has ended.
async fn supervise(proxy: Proxy, command: &[OsString]) -> Result<Exit> {
    let (mut stop, mut watchdog) = (pin!(network::stop_signal()?), Watchdog::start([])?);
    let ((input, to_server), (from_server, output)) = (io::pipe()?, io::pipe()?);
    let mut server = Command::new(&command[0])
        .args(&command[1..])
        .stdin(input)
        .stdout(output)
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot start {}", command[0].display()))?;
    watchdog.watch(&server)?;

    let closed = watch::Sender::new(Vec::new());
    let told = closed.clone();
    let tell = move |end| told.send_modify(|all| all.push(end));
    let relay = Relay::start(proxy, (io::stdin(), io::stdout()), (from_server, to_server), tell)?;
    let any = async |ends: &[Closed]| {
        let _ = closed.subscribe().wait_for(|all| all.iter().any(|end| ends.contains(end))).await;
    };
    let drained = || any(&[Closed::Server, Closed::Broken]);
    let overdue = async {
        any(&[Closed::Client, Closed::Server]).await;
        sleep(LINGER).await;
    };
    let mut has_hung = false;
    let exited = tokio::select! {
        status = server.wait() => Some(status?),
        () = overdue => {
            has_hung = closed.borrow().contains(&Closed::Server);
            None
        }
        () = any(&[Closed::Broken]) => None,
        () = &mut stop => None,
    };

    if has_hung {
        tracing::warn!("the server closed its output but did not exit, so it is being ended");
    } else if exited.is_some() {
        let _ = timeout(LAST_OUTPUT, drained()).await;
        watchdog.kill();
        tokio::select! {
            () = drained() => {}
            () = stop => {}
        }
    }
    // First, so that the calls in flight end as cancelled, and not as the server's failures.
    let mut stopping = spawn_blocking(move || relay.stop());
    let has_stopped = timeout(GRACE / 2, &mut stopping).await.is_ok();
    watchdog.terminate();
    let _ = timeout(GRACE, server.wait()).await;
    watchdog.kill();
    server.wait().await?;
    if !has_stopped {
        let _ = timeout(LINGER, stopping).await;
    }

    let status = exited.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
    let is_broken = closed.borrow().contains(&Closed::Broken);
    Ok(if is_broken || has_hung {
        Exit::Failed
    } else {
        status.map_or(Exit::Done, |status| Exit::Of(status as u8))
    })
}
