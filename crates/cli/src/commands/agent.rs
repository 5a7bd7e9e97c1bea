//! `handseal agent`: makes any program an agent on a gateway.

mod environment;
mod program;

use std::{ffi::OsString, io::ErrorKind, sync::Arc};

use anyhow::Result;
use environment::Environment;
use handseal::flow::{Backoff, Client, Error, Run, Serving};
use program::Program;
use tokio::{runtime::Runtime, task::spawn_blocking, time::sleep};

use crate::{
    Exit, Location,
    network::{self, Remote},
    output::{self, say},
};

/// Connect as an agent, and run a command for each message that is delivered to it
#[derive(clap::Args)]
#[command(after_help = "\
COMMAND gets the message on standard input. What it prints, less a terminal's colours, is the reply,
and any exit status but 0 fails the run. It is given HANDSEAL_SENDER, HANDSEAL_VERIFIED,
HANDSEAL_SESSION, HANDSEAL_STEP, HANDSEAL_HANDOFF, HANDSEAL_CONTEXT_FILE and HANDSEAL_ATTACHMENTS_FILE, and can itself
call `handseal send --to NAME TEXT`. What it leaves running in its process group is killed when it exits.

Example:
  handseal agent writer --gateway ws://127.0.0.1:18789 -- echo \"Noted.\"")]
pub(crate) struct Agent {
    /// The agent's name
    name: String,
    #[command(flatten)]
    remote: Remote,
    /// Give COMMAND the database's URL and libpq's variables, such as PGPASSWORD. `send` and `spawn` do not need them
    #[arg(long)]
    pass_store: bool,
    /// The program and its arguments. No shell reads them
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Agent {
    pub(super) fn run(self, location: &Location) -> Result<Exit> {
        let (home, runtime) = (location.open()?, Runtime::new()?);
        let socket = self.remote.socket(&home)?;
        let _following = network::Following::beside(&home, &socket)?;
        let _polling = network::Following::partners(&home, &self.remote.certificates)?;
        let client = Client::new(home.agent(&self.name)?, socket);
        let variables = [location.variables()?, self.remote.variables(&home)?].concat();
        let mut environment = Environment::new(variables);
        if !self.pass_store {
            environment.withhold_database(home.store().is_remote());
        }
        let program = Arc::new(Program::new(self.command, environment, home, runtime.handle())?);
        let ended = runtime.block_on(async {
            let stop = network::stop_signal()?;
            tokio::select! {
                ended = serve(client, &program) => ended,
                () = stop => Ok(()),
            }
        });
        program.stop();
        runtime.shutdown_background();
        ended.map(|()| Exit::Done)
    }
}

/// Disconnects when dropped, though another thread still waits for it.
struct Connected(Arc<Serving>);

impl Drop for Connected {
    fn drop(&mut self) {
        self.0.stop();
    }
}

async fn serve(client: Client, program: &Arc<Program>) -> Result<()> {
    let connected = Connected(connect(client, program).await?.into());
    say!("ready")?;
    let serving = connected.0.clone();
    Ok(spawn_blocking(move || serving.wait()).await??)
}

/// Waits for a gateway that is not up yet. One whose certificate is bad will not get better.
async fn connect(client: Client, program: &Arc<Program>) -> Result<Serving> {
    let (mut backoff, mut last_said) = (Backoff::default(), None);
    loop {
        let (client, program) = (client.clone(), program.clone());
        match spawn_blocking(move || client.serve(move |run: &Run| program.respond(run))).await? {
            Err(Error::Unreachable(cause)) if cause.kind() != ErrorKind::InvalidData => {
                if last_said.replace(cause.kind()) != Some(cause.kind()) {
                    output::remark(format_args!("waiting for the gateway: {cause}"));
                }
                sleep(backoff.pause()).await;
            }
            connected => return Ok(connected?),
        }
    }
}
