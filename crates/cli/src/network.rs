//! What the commands that use a gateway have in common.

use std::{
    env,
    ffi::OsString,
    io,
    path::{self, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use handseal::{
    Agent, Code, Error, GatewayAddress, Home, Location, SessionKey,
    flow::{Answer, Cause, Client, Follower, Polling, Status},
    handoff::{HandoffId, Record},
};
use handseal_server::{Fetcher, WebSocket, WitnessHttp};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Exit, input, output};

/// The variables in which `agent` tells a command about its run.
pub(crate) const CHAIN: &str = "HANDSEAL_CHAIN";
pub(crate) const HANDOFF: &str = "HANDSEAL_HANDOFF";
pub(crate) const SESSION: &str = "HANDSEAL_SESSION";

/// Where the gateway is.
#[derive(clap::Args)]
pub(crate) struct Remote {
    /// The gateway: ws://HOST:PORT on loopback, else wss://HOST:PORT [default: the one that this home has joined]
    #[arg(long, env = "HANDSEAL_GATEWAY", hide_env_values = true, value_name = "URL")]
    gateway: Option<String>,
    #[command(flatten)]
    pub(crate) certificates: Certificates,
    /// Whether nobody named it for this command, which is only in a run there.
    #[arg(skip)]
    is_of_run: bool,
}

/// The gateway, for a command that otherwise uses the home's own log.
#[derive(clap::Args)]
pub(crate) struct RemoteLog {
    /// Use this gateway's log [default: in a run or a joined home that gateway's, else the home's own]
    #[arg(long, value_name = "URL", global = true)]
    gateway: Option<String>,
    /// A PEM file: the only certificates to trust for the gateway [default: the system's roots]
    #[arg(long, env = "HANDSEAL_CA", value_name = "FILE", value_parser = input::any_path(), global = true)]
    ca: Option<PathBuf>,
}

impl From<RemoteLog> for Remote {
    fn from(RemoteLog { gateway, ca }: RemoteLog) -> Self {
        let of_run =
            env::var(SESSION).and(env::var("HANDSEAL_GATEWAY")).ok().filter(|_| gateway.is_none());
        Self {
            is_of_run: of_run.is_some(),
            gateway: gateway.or(of_run),
            certificates: Certificates { ca },
        }
    }
}

/// Whom to trust for TLS.
#[derive(clap::Args)]
pub(crate) struct Certificates {
    /// A PEM file: the only certificates to trust for the gateway, and further ones for partners and witnesses [default: the system's roots]
    #[arg(long, env = "HANDSEAL_CA", value_name = "FILE", value_parser = input::any_path())]
    ca: Option<PathBuf>,
}

impl Certificates {
    pub(crate) fn reach_witnesses(&self, home: &Home) {
        let ca = self.ca.clone().filter(|file| !file.as_os_str().is_empty());
        home.reach_witnesses(WitnessHttp::with_ca(ca));
    }

    /// The home, for a command that gives evidence.
    pub(crate) fn open(&self, location: &Location) -> Result<Home> {
        Ok(location.open_to_read().inspect(|home| self.reach_witnesses(home))?)
    }

    pub(crate) fn fetcher(&self) -> Result<Fetcher> {
        Location::not_empty(self.ca.as_ref(), "--ca", "HANDSEAL_CA")?;
        Ok(Fetcher::with_ca(self.ca.as_deref())?)
    }
}

impl Remote {
    pub(crate) fn is_given(&self) -> bool {
        self.gateway.is_some()
    }

    /// What was given or, failing that, what the home has joined.
    pub(crate) fn address(&self, home: &Home) -> Result<GatewayAddress> {
        Location::not_empty(self.gateway.as_ref(), "--gateway", "HANDSEAL_GATEWAY")?;
        let ca = self.certificates.ca.clone();
        Location::not_empty(ca.as_ref(), "--ca", "HANDSEAL_CA")?;
        Ok(home.gateway_or(self.gateway.clone(), ca)?)
    }

    pub(crate) fn socket(&self, home: &Home) -> Result<WebSocket> {
        socket(&self.address(home)?)
    }

    /// Has `agent` keep its handoffs in the gateway's log, if one was given or the home has joined one.
    pub(crate) fn carry(&self, home: &Home, agent: Agent) -> Result<Agent> {
        if !self.is_known(home)? {
            return Ok(agent);
        }
        let carried = agent.clone().through(self.socket(home)?);
        match carried
            .client()
            .filter(|_| self.is_of_run)
            .map(Client::is_at_own_gateway)
            .transpose()?
        {
            // What an agent does for a partner's task is its own organisation's business.
            Some(false) => {
                Self { gateway: None, certificates: Certificates { ca: None }, is_of_run: false }
                    .carry(home, agent)
            }
            _ => Ok(carried),
        }
    }

    /// Logs a step where `carry` would. Returns whether it is new, and the record with the names that it has here.
    pub(crate) fn record(&self, home: &Home, token: &str) -> Result<(bool, Record)> {
        let record = home.as_known(&Record::from_token(token).map_err(Error::from)?)?;
        if !self.is_known(home)? {
            return Ok((home.record(&record)?, record));
        }
        let party = [&record.body().counterparty, &record.body().author]
            .into_iter()
            .find(|it| home.has_key(it));
        let party = party.context("only one of its two agents can hand it to the gateway, and this home has neither's key")?;
        let agent = self.carry(home, home.agent(party.as_str())?)?;
        Ok((agent.record(&record)?, record))
    }

    pub(crate) fn is_known(&self, home: &Home) -> Result<bool> {
        Ok(self.is_given() || home.gateway()?.is_some())
    }

    /// The variables by which another process, in any folder, finds the same gateway.
    pub(crate) fn variables(&self, home: &Home) -> Result<Vec<(&'static str, OsString)>> {
        let GatewayAddress { url, ca } = self.address(home)?;
        let (ca, gateway) = (ca.map(path::absolute).transpose()?, ("HANDSEAL_GATEWAY", url.into()));
        Ok(ca.map(|ca| ("HANDSEAL_CA", ca.into())).into_iter().chain([gateway]).collect())
    }
}

pub(crate) fn socket(address: &GatewayAddress) -> Result<WebSocket> {
    Ok(WebSocket::with_ca(&address.url, address.ca.as_deref())?)
}

/// Keeps a joined home in step with its gateway, or partners fresh, for as long as a command runs.
pub(crate) struct Following(Option<Polling>);

impl Following {
    pub(crate) fn start(home: &Home) -> Result<Self> {
        let Some(address) = home.gateway()? else { return Ok(Self(None)) };
        Ok(Self(home.poll(socket(&address)?)?))
    }

    /// The same for a client, which sees to that itself unless it dials another gateway.
    pub(crate) fn beside(home: &Home, dialled: &WebSocket) -> Result<Self> {
        if home.follows(dialled) { Ok(Self(None)) } else { Self::start(home) }
    }

    pub(crate) fn witnesses(home: &Home, certificates: &Certificates) -> Result<Self> {
        certificates.reach_witnesses(home);
        Ok(Self(Some(home.poll_witnesses()?)))
    }

    pub(crate) fn partners(home: &Home, certificates: &Certificates) -> Result<Self> {
        Ok(Self(Some(home.poll_partners(certificates.fetcher()?)?)))
    }
}

/// A short command would otherwise never finish a poll, and leave the next one old keys.
impl Drop for Following {
    fn drop(&mut self) {
        self.0.iter().for_each(|polling| polling.stop(Duration::from_secs(1)));
    }
}

/// The session given, or else that of the run which this command is in.
pub(crate) fn sender(from: Option<String>) -> Result<String> {
    from.or_else(|| env::var(SESSION).ok()).context("name the sender with --from")
}

/// The handoff of the run that this command is in, if `agent` is the one that took it on.
pub(crate) fn parent(agent: &Agent) -> Option<HandoffId> {
    // An MCP client passes its server only the variables that its config names.
    let runner = env::var(SESSION).ok().map(|session| SessionKey::named_agent(&session));
    let is_own = runner.is_none_or(|runner| runner.as_ref() == Some(agent.id()));
    env::var(HANDOFF).ok().filter(|_| is_own)?.parse().ok()
}

/// Continues the chain of the run that this command is in, if it is in one.
pub(crate) fn in_run(client: Client) -> Client {
    env::var(CHAIN).into_iter().fold(client, Client::in_chain)
}

/// Makes a refusal of the sender's key an answer, so that a script gets its JSON.
pub(crate) fn answered(outcome: Result<Answer, Error>) -> Result<Answer> {
    let Err(error) = outcome else { return Ok(outcome?) };
    match error.code() {
        Code::Refused(code) => Ok(Answer::new(Status::Rejected, "", vec![Cause::new(code, error)])),
        _ => Err(error.into()),
    }
}

pub(crate) fn exit(answer: &Answer) -> Exit {
    match answer.status {
        Status::Ok | Status::Accepted if answer.reasons.is_empty() => Exit::Done,
        Status::Ok | Status::Accepted => Exit::Warned,
        Status::Rejected | Status::Timeout | Status::Error => Exit::Failed,
    }
}

/// Tells a person what went wrong, on standard error.
pub(crate) fn explain(answer: &Answer) {
    let status = answer.status.to_string();
    let heading = if exit(answer) == Exit::Warned { "warning" } else { &status };
    for Cause { code, message } in &answer.reasons {
        let heading = if heading == code { String::new() } else { format!("{heading}: ") };
        output::remark(format_args!("{heading}{code}: {message}"));
        if answer.status == Status::Rejected {
            output::hint(code);
        }
    }
}

pub(crate) fn seconds(text: &str) -> Result<Duration> {
    let span = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    span.context("give a number of seconds, 0 or more")
}

/// Catches SIGTERM and SIGINT from now on. The future completes at the first.
pub(crate) fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
